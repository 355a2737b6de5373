// Fanfare's Redis door, Redis's own programs, and a connection that shows the protocol's bytes.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { connect, createServer } from "node:net";
import { join } from "node:path";

import { Program, TOOLS, startServer } from "./index.js";

/** @import { AddressInfo } from "node:net" */
/** @import { TestContext } from "node:test" */

export const HOST = "127.0.0.1";

/** The folder with `redis-server`, `redis-cli`, and a `python` that has redis-py. */
export const REDIS_TOOLS = join(TOOLS, "redis/bin");

/** Only turns a reply that never comes into a failure that can show what did come. */
const SILENCE_MS = 20_000;

/**
 * Starts Fanfare with its Redis door on a free loopback port.
 * @param {TestContext} t
 * @param {string[]} [flags]
 */
export async function startServerWithRedisDoor(t, flags = []) {
  const server = await startServer(t, ["--redis-listen", `${HOST}:0`, ...flags]);
  const announcement = /listening for Redis clients address=127\.0\.0\.1:(\d+)\s/;
  const [, port] = await server.program.printed("stderr", announcement);
  return { ...server, port: Number(port) };
}

/**
 * Starts a real Redis, which saves nothing, on a free loopback port.
 * @param {TestContext} t
 * @param {string[]} [flags]
 */
export async function startRedis(t, flags = []) {
  for (;;) {
    // Port 0 turns Redis's listener off, so a port is found first, which another may then take.
    const probe = createServer();
    await once(probe.listen(0, HOST), "listening");
    const { port } = /** @type {AddressInfo} */ (probe.address());
    await once(probe.close(), "close");

    const args = ["--bind", HOST, "--port", `${port}`, "--save", "", "--appendonly", "no"];
    args.push(...flags);
    const program = new Program(t, join(REDIS_TOOLS, "redis-server"), args, { cwd: REDIS_TOOLS });
    const [, ready] = await program.printed("stdout", /(Ready to accept)|Address already in use/);
    if (ready) return { program, port };
  }
}

/**
 * @param {TestContext} t
 * @param {number} port
 * @param {string[]} args
 * @param {string | Buffer} [input]
 */
export function redisCli(t, port, args, input) {
  const address = ["-h", HOST, "-p", `${port}`];
  return new Program(t, join(REDIS_TOOLS, "redis-cli"), [...address, ...args], { input });
}

/** @param {string} bytes */
export const bulk = (bytes) => `$${bytes.length}\r\n${bytes}\r\n`;

/** @param {string[]} words */
export const multibulk = (words) => `*${words.length}\r\n${words.map(bulk).join("")}`;

/**
 * A connection whose strings hold one byte in each character. What arrives is cut into tokens: a
 * line, or a bulk string with its header. They are not nested, because Redis's answer to `EXEC` can
 * have more elements than it announces.
 */
export class RawConnection {
  /** @type {string[]} */
  #tokens = [];
  #unfinished = "";
  #isClosed = false;
  #changes = new EventEmitter();
  #socket;

  /**
   * @param {TestContext} t
   * @param {number} port
   */
  constructor(t, port) {
    this.#socket = connect({ host: HOST, port, noDelay: true }).setEncoding("latin1");
    this.#socket.on("data", (bytes) => this.#take(`${bytes}`));
    this.#socket.on("error", (error) => this.#tokens.push(`(${error.message})`));
    this.#socket.on("close", () => {
      this.#isClosed = true;
      this.#changes.emit("change");
    });
    t.after(() => void this.#socket.destroy());
  }

  /** @param {string} bytes */
  #take(bytes) {
    let rest = this.#unfinished + bytes;
    for (let header; (header = /^(?:[$=](\d+)|[^\r]*)\r\n/.exec(rest)); ) {
      const length = header[0].length + (header[1] ? Number(header[1]) + 2 : 0);
      if (length > rest.length) break;
      this.#tokens.push(rest.slice(0, length));
      rest = rest.slice(length);
    }
    this.#unfinished = rest;
    this.#changes.emit("change");
  }

  /** @param {string} bytes */
  send(bytes) {
    return new Promise((resolve) => this.#socket.write(bytes, "latin1", resolve));
  }

  /**
   * Waits until the tokens satisfy `isComplete` or the server closes, and takes them. Anything but
   * completion adds a last token in brackets.
   * @param {(tokens: string[]) => boolean} isComplete
   */
  async receive(isComplete) {
    while (!isComplete(this.#tokens)) {
      if (this.#isClosed) return [...this.#tokens.splice(0), `${this.#unfinished}(closed)`];
      try {
        await once(this.#changes, "change", { signal: AbortSignal.timeout(SILENCE_MS) });
      } catch {
        return [...this.#tokens.splice(0), `${this.#unfinished}(silence)`];
      }
    }
    return this.#tokens.splice(0);
  }

  /** Asks for the number by which the server knows this connection, as a token. */
  async id() {
    await this.send(multibulk(["CLIENT", "ID"]));
    const [id] = await this.receive((tokens) => tokens.length > 0);
    assert.match(id, /^:\d+\r\n$/);
    return id;
  }
}
