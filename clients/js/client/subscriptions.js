import { FanfareError, closedError, ignore } from "./errors.js";
import { CLOSE_TOO_LARGE, bodyOf } from "./wire.js";

/** @import { Connection } from "./connection.js" */
/** @import { Item } from "./wire.js" */

const MOST_SUBSCRIPTIONS = 65_536;

/**
 * @typedef {object} Delivery
 * @property {string} topic
 * @property {string} [from] The publisher's name, if it has one.
 * @property {number} [ts] A log entry's time, in seconds.
 */

/**
 * @typedef {object} Subscription
 * @property {() => Promise<void>} unsubscribe Stops the handler at once. It never rejects.
 */

/**
 * One call of `subscribe`.
 * @typedef {object} Entry
 * @property {{ sub: string }} command
 * @property {(body: any, delivery: Delivery) => void} handler
 * @property {{ resolve: () => void, reject: (error: FanfareError) => void }} [caller] Until the first answer.
 * @property {Promise<void>} [asking] While a `sub` is unanswered.
 * @property {boolean} isActive Whether the present connection has acknowledged it.
 * @property {number} [view] Its number on that connection.
 */

/**
 * What the user has subscribed to. The server keeps one subscription for each pattern and view, and
 * names only the topic in a delivery, so sharing and matching are done here.
 */
export class Subscriptions {
  /** @type {Map<string, Set<Entry>>} */
  #byPattern = new Map();
  /** @type {Map<string, string[]>} The segments of the patterns that have wildcards. */
  #wildcards = new Map();
  #count = 0;
  /** @type {Connection | undefined} */
  #connection;
  #report;

  /** @param {(error: FanfareError) => void} report */
  constructor(report) {
    this.#report = report;
  }

  /**
   * @param {Entry["command"]} command
   * @param {Entry["handler"]} handler
   * @returns {Promise<Subscription>}
   */
  add(command, handler) {
    if (this.#count >= MOST_SUBSCRIPTIONS) {
      throw new FanfareError("limit", `the client has ${MOST_SUBSCRIPTIONS} subscriptions already`);
    }
    /** @type {Entry} */
    const entry = { command, handler, isActive: false };
    const pattern = command.sub;
    const segments = pattern.split(".");
    if (segments.includes("*") || segments.includes(">")) this.#wildcards.set(pattern, segments);
    this.#byPattern.set(pattern, (this.#byPattern.get(pattern) ?? new Set()).add(entry));
    this.#count++;
    return new Promise((resolve, reject) => {
      const unsubscribe = () => this.#unsubscribe(entry);
      entry.caller = { resolve: () => resolve({ unsubscribe }), reject };
      if (this.#connection?.isReady) this.#ask(entry, this.#connection);
    });
  }

  /**
   * Asks a new connection for all of them, and resolves when each is answered or it ends.
   * @param {Connection} connection
   */
  async attach(connection) {
    this.#connection = connection;
    await Promise.all(this.#all().map((entry) => this.#ask(entry, connection)));
  }

  clear() {
    for (const entry of this.#all()) {
      this.#remove(entry);
      entry.caller?.reject(closedError());
    }
  }

  /**
   * @param {string} topic
   * @param {Item} item
   */
  deliver(topic, item) {
    const body = bodyOf(item);
    const delivery = { topic, from: item.from, ts: item.ts };
    /** @param {string} pattern */
    const deliverTo = (pattern) => {
      for (const entry of this.#byPattern.get(pattern) ?? []) {
        if (entry.isActive && entry.view === item.view) entry.handler(body, delivery);
      }
    };
    // A Redis channel may be spelled like a pattern, which must not get the message twice.
    if (!this.#wildcards.has(topic)) deliverTo(topic);
    if (this.#wildcards.size === 0) return;
    const segments = topic.split(".");
    for (const [pattern, wanted] of this.#wildcards) {
      if (matches(wanted, segments)) deliverTo(pattern);
    }
  }

  /** @param {Item} event An `unsub`. */
  revoke({ pattern = "", view }) {
    for (const entry of this.#holders(pattern, view)) {
      this.#end(entry, new FanfareError("forbidden", "the renewed token does not grant it"));
    }
  }

  /**
   * @param {Entry} entry
   * @param {Connection} connection
   */
  #ask(entry, connection) {
    entry.isActive = false;
    entry.asking = new Promise((resolve) => {
      // Not through a promise, since a delivery may be the very next item of the pack.
      connection.command(entry.command, (error, answer) => {
        entry.asking = undefined;
        resolve();
        // The next connection is asked again, unless this may be what closed the last.
        const isLongest = connection.longest.sub === entry.command.sub;
        const isSuspect = entry.caller && isLongest && error?.closeCode === CLOSE_TOO_LARGE;
        if (connection.failure && !isSuspect) return;
        if (error) return this.#end(entry, error);
        entry.view = answer?.view;
        entry.isActive = this.#byPattern.get(entry.command.sub)?.has(entry) ?? false;
        if (!entry.isActive) this.#release(entry, connection);
        entry.caller?.resolve();
        entry.caller = undefined;
      });
    });
    return entry.asking;
  }

  /** @param {Entry} entry */
  async #unsubscribe(entry) {
    const wasActive = entry.isActive;
    this.#remove(entry);
    if (wasActive && this.#connection) await this.#release(entry, this.#connection);
  }

  /**
   * Ends the server's subscription, unless another entry shares it.
   * @param {Entry} entry
   * @param {Connection} connection
   */
  async #release({ command: { sub: pattern }, view }, connection) {
    // Only the server knows which views are equal, so any unanswered one may turn out to share it.
    for (let other; (other = this.#entries(pattern).find(({ asking }) => asking));) {
      await other.asking;
    }
    if (this.#holders(pattern, view).length > 0) return;
    await connection.ask({ unsub: pattern, view }).catch(ignore);
  }

  /**
   * @param {Entry} entry
   * @param {FanfareError} error The server's refusal.
   */
  #end(entry, error) {
    if (!this.#remove(entry)) return;
    if (entry.caller) return entry.caller.reject(error);
    const pattern = entry.command.sub;
    const message = `the subscription to "${pattern}" has ended: ${error.message}`;
    this.#report(new FanfareError(error.code, message, { pattern }));
  }

  /** @param {Entry} entry */
  #remove(entry) {
    const pattern = entry.command.sub;
    const entries = this.#byPattern.get(pattern);
    if (!entries?.delete(entry)) return false;
    entry.isActive = false;
    this.#count--;
    if (entries.size === 0) {
      this.#byPattern.delete(pattern);
      this.#wildcards.delete(pattern);
    }
    return true;
  }

  #all() {
    return [...this.#byPattern.values()].flatMap((entries) => [...entries]);
  }

  /** @param {string} pattern */
  #entries(pattern) {
    return [...(this.#byPattern.get(pattern) ?? [])];
  }

  /**
   * @param {string} pattern
   * @param {number | undefined} view
   */
  #holders(pattern, view) {
    return this.#entries(pattern).filter((entry) => entry.isActive && entry.view === view);
  }
}

/**
 * @param {string[]} pattern
 * @param {string[]} topic
 */
function matches(pattern, topic) {
  const hasTail = pattern.at(-1) === ">";
  if (hasTail ? topic.length < pattern.length : topic.length !== pattern.length) return false;
  return pattern.every(
    (wanted, index) => wanted === topic[index] || wanted === "*" || wanted === ">",
  );
}
