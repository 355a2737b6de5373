/** Bytes that have arrived and are not yet parsed. Pieces are joined only when that is of use. */
export class Input {
  length = 0;
  /** @type {Buffer[]} */
  #pieces = [];

  /** @param {Buffer} piece */
  push(piece) {
    this.#pieces.push(piece);
    this.length += piece.length;
  }

  /**
   * The first `count` bytes, or all if there are fewer.
   * @param {number} count
   */
  peek(count) {
    if (this.length === 0) return Buffer.alloc(0);
    if (this.#pieces[0].length < count) this.#pieces = [Buffer.concat(this.#pieces)];
    return this.#pieces[0].subarray(0, count);
  }

  /**
   * Removes the first `count` bytes, if they are all there.
   * @param {number} count
   */
  take(count) {
    if (this.length < count) return undefined;
    const bytes = this.peek(count);
    this.#pieces[0] = this.#pieces[0].subarray(count);
    if (this.#pieces[0].length === 0) this.#pieces.shift();
    this.length -= count;
    return bytes;
  }
}

export const CUT_SHORT = "a frame's parts do not add up to its length";

/** Takes big-endian fields off the front of bytes that should hold them. */
export class Cursor {
  #bytes;
  #offset = 0;

  /** @param {Buffer} bytes */
  constructor(bytes) {
    this.#bytes = bytes;
  }

  get isAtEnd() {
    return this.#offset === this.#bytes.length;
  }

  /** @param {number} count */
  bytes(count) {
    return this.#bytes.subarray(this.#advance(count), this.#offset);
  }

  /** @param {1 | 2 | 4} size */
  number(size) {
    return this.#bytes.readUIntBE(this.#advance(size), size);
  }

  bigint() {
    return this.#bytes.readBigUInt64BE(this.#advance(8));
  }

  /**
   * Bytes that follow their own length.
   * @param {2 | 4} lengthSize
   */
  counted(lengthSize) {
    return this.bytes(this.number(lengthSize));
  }

  /** @param {number} count */
  #advance(count) {
    const start = this.#offset;
    if (start + count > this.#bytes.length) throw new Error(CUT_SHORT);
    this.#offset += count;
    return start;
  }
}
