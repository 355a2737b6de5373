import { Queue } from "./queue.js";

/** Counts unconfirmed bytes, and wakes those who wait for room, or for none to be left. */
export class Budget {
  #mostBytes;
  #bytes = 0;
  /** @type {Queue<() => void>} */
  #waiters = new Queue();
  #isWaking = false;
  /** @type {(() => void) | undefined} */
  #onEmpty;

  /** @param {number} mostBytes */
  constructor(mostBytes) {
    this.#mostBytes = mostBytes;
  }

  /** The last message may cross the bound, so that room does not depend on a message's size. */
  get isFull() {
    return this.#bytes >= this.#mostBytes;
  }

  /** @param {number} bytes */
  charge(bytes) {
    this.#bytes += bytes;
  }

  /** @param {number} bytes */
  release(bytes) {
    this.#bytes -= bytes;
    if (this.#bytes === 0) this.#onEmpty?.();
    this.#wake();
  }

  /** @returns {Promise<void>} */
  room() {
    return new Promise((resolve) => {
      this.#waiters.push(resolve);
      this.#wake();
    });
  }

  /**
   * For one caller only.
   * @param {number} mostMs
   * @returns {Promise<void>}
   */
  empty(mostMs) {
    return new Promise((resolve) => {
      if (this.#bytes === 0) return resolve();
      const timer = setTimeout(resolve, mostMs);
      this.#onEmpty = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }

  /** Wakes one waiter in each microtask, so that it has used its room before the next is woken. */
  #wake() {
    if (this.#isWaking || this.isFull || this.#waiters.length === 0) return;
    this.#isWaking = true;
    queueMicrotask(() => {
      this.#isWaking = false;
      if (!this.isFull) this.#waiters.shift()?.();
      this.#wake();
    });
  }
}
