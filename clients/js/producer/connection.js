import { randomBytes } from "node:crypto";

import { reasonOf } from "./errors.js";
import { dial } from "./socket.js";
import { Command, readFrame, writeFrame } from "./wire/frame.js";
import { Handshake } from "./wire/handshake.js";
import { Input } from "./wire/input.js";

/** @import { Address } from "./address.js" */
/** @import { Trust } from "./socket.js" */
/** @import { Frame } from "./wire/frame.js" */

/** How often deadlines are checked. */
export const TICK_MS = 250;
const HEARTBEAT_TICKS = 1000 / TICK_MS;
/** Far more than an INTEREST frame or a list of members needs. */
const MOST_FRAME_BYTES = 4 << 20;
/** Messages are bounded by the producer. This bounds the rest, if the other side stops reading. */
const MOST_UNSENT_CONTROL_BYTES = 4 << 20;
/** How long the other side has to read a GOODBYE and close. */
const LINGER_MS = 1000;

/**
 * @typedef {object} Identity
 * @property {string} node
 * @property {Uint8Array[]} keys
 */

/**
 * @typedef {object} Terms
 * @property {number} features
 * @property {number} mostSilenceMs
 * @property {string} [expectedNode]
 * @property {Trust} [trust] With it, the connection has TLS.
 */

/**
 * A handler that throws ends the connection, with the error as the reason.
 * @typedef {object} Handlers
 * @property {(maxMessage: number | undefined) => void} [onProved]
 * @property {(frame: Frame) => void} onFrame For all but heartbeats.
 * @property {() => void} onTick
 * @property {(reason: string) => void} onFault Called at most once, and never after `end`.
 */

/**
 * What a link and a connection to a master have in common: the handshake, frames, heartbeats, and
 * one write for each turn of the event loop.
 *
 * Time is counted in ticks and not read from a clock. After this process has been busy or stopped,
 * timers run before input is read, and a clock would blame the other side for the silence.
 */
export class Connection {
  /** How many bytes have been sent or are about to be, from the greeting on. */
  offset = 0;
  /** @type {Promise<void>} Resolves when the socket is closed. */
  closed;
  #socket;
  #handshake;
  #handlers;
  #ticker;
  #input = new Input();
  /** @type {Buffer[]} */
  #output = [];
  #controlBytesQueued = 0;
  #controlBytesWritten = 0;
  #ticks = 0;
  #silentMs = 0;
  #isProved = false;
  #hasEnded = false;

  /**
   * @param {Address} address
   * @param {Identity & Terms} options
   * @param {Handlers} handlers
   */
  constructor(address, { node, keys, features, expectedNode, mostSilenceMs, trust }, handlers) {
    this.#handlers = handlers;
    this.#handshake = new Handshake({ features, node, nonce: randomBytes(16) }, keys, expectedNode);
    this.#socket = dial(address, trust, (reason) => this.#fail(reason));
    this.#socket.on("data", (bytes) => this.#guard(() => this.#receive(bytes)));
    this.closed = new Promise((resolve) => this.#socket.on("close", () => resolve()));
    this.#ticker = setInterval(() => this.#guard(() => this.#tick(mostSilenceMs)), TICK_MS);
    this.sendControl(this.#handshake.greeting);
  }

  get hasSentProof() {
    return this.#handshake.hasSentProof;
  }

  /** @param {Buffer} bytes */
  send(bytes) {
    this.offset += bytes.length;
    if (this.#output.push(bytes) === 1) setImmediate(() => this.#guard(() => this.#flush()));
  }

  /** @param {Buffer} bytes */
  sendControl(bytes) {
    this.#controlBytesQueued += bytes.length;
    if (this.#controlBytesQueued - this.#controlBytesWritten > MOST_UNSENT_CONTROL_BYTES) {
      throw new Error("the other side does not read");
    }
    this.send(bytes);
  }

  /**
   * Says GOODBYE, and closes the socket within a bounded time.
   * @param {string} reason Empty if all that was to be sent has been.
   */
  end(reason) {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    clearInterval(this.#ticker);
    if (!this.hasSentProof || !this.#socket.writable) {
      this.#socket.destroy();
      return;
    }
    // Reading goes on, because closing with input unread sends a reset, which can lose the GOODBYE.
    this.#output.push(writeFrame(Command.GOODBYE, Buffer.from(reason)));
    this.#socket.end(Buffer.concat(this.#output.splice(0)));
    const linger = setTimeout(() => this.#socket.destroy(), LINGER_MS);
    this.#socket.on("close", () => clearTimeout(linger));
  }

  /** @param {() => void} work */
  #guard(work) {
    try {
      if (!this.#hasEnded) work();
    } catch (error) {
      this.#fail(reasonOf(error));
    }
  }

  /** @param {string} reason */
  #fail(reason) {
    if (this.#hasEnded) return;
    this.end(reason || "failed");
    this.#handlers.onFault(reason);
  }

  #flush() {
    const controlBytes = this.#controlBytesQueued;
    const pieces = this.#output.splice(0);
    this.#socket.write(pieces.length === 1 ? pieces[0] : Buffer.concat(pieces), () => {
      this.#controlBytesWritten = controlBytes;
    });
  }

  /** @param {Buffer} bytes */
  #receive(bytes) {
    this.#silentMs = 0;
    this.#input.push(bytes);
    if (!this.#isProved) {
      const proved = this.#handshake.feed(this.#input, (proof) => this.sendControl(proof));
      if (!proved) return;
      this.#isProved = true;
      this.#handlers.onProved?.(proved.maxMessage);
    }
    for (let frame; !this.#hasEnded && (frame = readFrame(this.#input, MOST_FRAME_BYTES));) {
      if (frame.command !== Command.HEARTBEAT) this.#handlers.onFrame(frame);
    }
  }

  /** @param {number} mostSilenceMs */
  #tick(mostSilenceMs) {
    this.#silentMs += TICK_MS;
    if (this.#silentMs > mostSilenceMs) throw new Error(`silent for ${mostSilenceMs} ms`);
    if (++this.#ticks % HEARTBEAT_TICKS === 0 && this.#isProved) {
      this.sendControl(writeFrame(Command.HEARTBEAT));
    }
    this.#handlers.onTick();
  }
}
