// Makes what several Redis clients send, from a seed. A string holds one byte in each character.

import { multibulk } from "../support/redis.js";

export const CONNECTIONS = 5;

/**
 * Unsubscribing from a channel that it never joined changes nothing for a client, and is answered
 * even if it is a RESP2 subscriber or has turned replies off. These channels mark its replies.
 */
export const MARKS = { unordered: "~unordered", id: "~id", end: "~end", step: "~step" };

/**
 * One connection's turn, which is answered in full before the next begins.
 * @typedef {object} Step
 * @property {number} connection
 * @property {string[]} writes
 * @property {number | "close"} until How many replies follow the one to `MARKS.step`.
 */

/** @typedef {string[]} Command */

const CHANNELS = [
  ...["a", "b", "ab", "news.a", "news.b", "news.a.b", "News.a", "a..b", "news.*", "news.>", "$sys"],
  ...["", " ", "*", "[a]", "a\\", "-", "]", "^", "a\r\nb", "\0", "\xff\xfe", "caf\xc3\xa9", "\"'"],
  "x".repeat(1024),
];
const GLOBS = [
  ...["*", "**", "", "?", "??", "a*", "*b", "*.*", "news.*", "news.?", "news.>", "[nN]ews.[ab]"],
  ...["[^a]", "[b-a]", "[a-]", "[]", "[^]", "[", "[a", "[\\]]", "\\*", "\\", "a\\", "*\xfe", "x*x"],
];
const GLOB_PIECES = [..."**??[[]]^-\\ab.\0\xff", "news"];
const PAYLOADS = ["", "hi", '{"n": 1}', '"quoted"', "a\r\n+OK\r\n", "\0\xff\x80", "\xf0\x9f\x8e\xba"];
const NAMES = ["ann", "", "two words", "a\nb", "caf\xc3\xa9", "!~"];
/** Never a wrong user: Redis drops that error whenever other replies are waiting to be written. */
const CREDENTIALS = ["default", "word"];
const NUMBERS = ["0", "1", "15", "16", "-1", "01", "+1", "-0", "1.0", "", "x", "9".repeat(20)];
const WRONG_COMMANDS = [
  ...["PUBLISH", "PUBLISH a", "PUBLISH a b c", "SPUBLISH a", "SUBSCRIBE", "PSUBSCRIBE"],
  ...["SSUBSCRIBE", "PING a b", "ECHO", "ECHO a b", "SELECT", "SELECT 1 2", "AUTH", "AUTH a b c"],
  ...["PUBSUB", "PUBSUB NOPE", "PUBSUB NUMPAT a", "PUBSUB CHANNELS a b", "PUBSUB HELP a"],
  ...["PUBSUB SHARDCHANNELS a b", "CLIENT", "CLIENT NOPE", "CLIENT ID 1", "CLIENT SETNAME"],
  ...["CLIENT GETNAME a", "CLIENT SETINFO lib-name", "CLIENT REPLY", "COMMAND NOPE", "MULTI a"],
  ...["DISCARD a", "RESET a", "NOPE", "NOPE a b", "pubsub|numpat", "COMMAND COUNT a"],
].map((line) => line.split(" "));
const NO_COMMANDS = ["\r\n", "\n", " \t \r\n", "*0\r\n", "*-1\r\n"];
const MALFORMED = [
  ...["*x\r\n", "*\r\n", "*99999999999\r\n", "*1\r\n+PING\r\n", "*1\r\n$-1\r\n", "*1\r\n$x\r\n"],
  ...["*1\r\n$99999999999\r\n", 'ECHO "a\r\n', "ECHO 'a\r\n", 'ECHO "a"b\r\n'],
];

/** @param {string} channel */
const mark = (channel) => ["UNSUBSCRIBE", channel];

export class Script {
  #state;
  /** The connections that were left inside a transaction. */
  #held = new Set();
  /** The connections that may have turned replies off. */
  #muted = new Set();
  #channels;

  /** @param {number} seed */
  constructor(seed) {
    this.#state = seed;
    // A few for each seed, so that publishers and subscribers often meet.
    this.#channels = this.#some(6, 6, () => this.#pick(CHANNELS));
  }

  /** @returns {Step} */
  next() {
    const connection = this.#below(CONNECTIONS);
    const commands = this.#held.delete(connection) ? this.#endTransaction() : [];
    commands.push(...this.#some(1, 5, () => this.#episode()).flat());
    if (commands.some(([, , mode]) => /^(off|skip)$/i.test(mode))) this.#muted.add(connection);
    // Redis closes after writing its last reply, so without one it leaves the connection open.
    const unmute = () => (this.#muted.delete(connection) ? [["RESET"]] : []);

    /** @type {(ending: Command[], until: Step["until"], tail?: string) => Step} */
    const step = (ending, until, tail = "") => {
      const writes = this.#split([...commands, ...ending].map((c) => this.#encode(c)).join(""));
      return { connection, writes: tail ? [...writes, tail] : writes, until };
    };
    return this.#weighted([
      [40, () => step([mark(MARKS.step)], 0)],
      [1, () => step(unmute(), "close", this.#pick(["QUIT\r\n", multibulk(["quit", "now"])]))],
      [1, () => step(unmute(), "close", this.#pick(MALFORMED))],
      [2, () => {
        // Others will publish to it while its transaction is open.
        this.#held.add(connection);
        const setUp = [["RESET"], ["HELLO", "3"], ["SUBSCRIBE", this.#channel()], mark(MARKS.step)];
        const opening = [["MULTI"], ...this.#some(0, 3, () => this.#publish())];
        return step([...setUp, ...opening], opening.length);
      }],
    ]);
  }

  /** @returns {Command[]} Commands that leave no transaction open. */
  #episode() {
    return this.#weighted([
      [30, () => this.#queueable()],
      [4, () => this.#transaction()],
      [2, () => [["HELLO", "3"]]],
      [2, () => [["CLIENT", "REPLY", this.#pick(["ON", "on", "ON", "OFF", "SKIP", "skip", "x"])]]],
      [1, () => [this.#pick([["RESET"], ["RESET"], ["EXEC"], ["DISCARD"]])]],
    ]);
  }

  #transaction() {
    const queued = this.#some(0, 5, () => this.#queueable()).flat();
    return [["MULTI"], ...queued, ...this.#endTransaction()];
  }

  /** @returns {Command[]} */
  #endTransaction() {
    return this.#weighted([
      [12, () => [["EXEC"]]],
      [1, () => [["MULTI"], ["EXEC"]]],
      [3, () => [this.#pick([["DISCARD"], ["RESET"], ["EXEC", "a"]])]],
    ]);
  }

  /** @returns {Command[]} */
  #queueable() {
    const channels = (least = 1) => this.#some(least, 3, () => this.#channel());
    const globs = () => this.#some(1, 3, () => this.#glob());
    /** @type {(channel: string, command: Command) => Command[]} */
    const marked = (channel, command) => [mark(channel), command, mark(MARKS.end)];
    const shard = () => this.#pick(["", "", "S"]);
    const listing = () => this.#pick(["CHANNELS", "SHARDCHANNELS"]);
    return this.#weighted([
      [24, () => [this.#publish()]],
      [8, () => [[`${shard()}SUBSCRIBE`, ...channels()]]],
      [5, () => [["PSUBSCRIBE", ...globs()]]],
      [3, () => [[`${shard()}UNSUBSCRIBE`, ...channels()]]],
      [2, () => [["PUNSUBSCRIBE", ...globs()]]],
      [4, () => marked(MARKS.unordered, [`${this.#pick(["", "P", "S"])}UNSUBSCRIBE`])],
      [4, () => marked(MARKS.unordered, ["PUBSUB", listing(), ...globs().slice(0, this.#below(2))])],
      [3, () => [["PUBSUB", this.#pick(["NUMSUB", "SHARDNUMSUB"]), ...channels(0)]]],
      [2, () => [["PUBSUB", "NUMPAT"]]],
      [1, () => marked(MARKS.id, ["CLIENT", "ID"])],
      [3, () => [this.#hello()]],
      [8, () => [this.#housekeeping()]],
      [3, () => [this.#pick(WRONG_COMMANDS)]],
    ]);
  }

  #publish() {
    const payload = this.#below(40) ? this.#pick(PAYLOADS) : "long ".repeat(this.#below(4000));
    return [this.#pick(["PUBLISH", "PUBLISH", "SPUBLISH"]), this.#channel(), payload];
  }

  #hello() {
    if (!this.#below(6)) return ["HELLO"];
    const option = () => this.#pick([["SETNAME", this.#pick(NAMES)], ["auth", ...CREDENTIALS]]);
    const options = this.#some(0, 2, option).flat();
    if (!this.#below(6)) options.push(this.#pick(["NOPE", "SETNAME", "AUTH"]));
    return ["HELLO", this.#pick(["2", "2", "3", "3", "3", "1", "4", "x"]), ...options];
  }

  #housekeeping() {
    return this.#pick([
      ["PING"],
      ["PING", this.#pick(PAYLOADS)],
      ["ECHO", this.#pick(PAYLOADS)],
      ["SELECT", this.#pick(NUMBERS)],
      ["AUTH", ...this.#pick([["word"], CREDENTIALS])],
      ["CLIENT", "SETNAME", this.#pick(NAMES)],
      ["client", "getname"],
      ["CLIENT", "SETINFO", this.#pick(["LIB-NAME", "lib-ver", "nope"]), this.#pick(NAMES)],
      // The forms of these two whose answers do not describe the server.
      this.#pick([["INFO", "nope"], ["COMMAND", "INFO", "nope"], ["COMMAND", "DOCS", "nope"]]),
    ]);
  }

  #channel() {
    return this.#pick(this.#below(8) ? this.#channels : CHANNELS);
  }

  /** @returns {string} */
  #glob() {
    if (this.#below(3)) return this.#pick(GLOBS);
    const glob = this.#some(1, 6, () => this.#pick(GLOB_PIECES)).join("");
    // Redis compares a range's ends as C's `char`, whose sign depends on the processor.
    return /-\xff|\xff-/.test(glob) ? this.#glob() : glob;
  }

  /** @param {Command} command */
  #encode([name, ...rest]) {
    const words = [this.#below(4) ? name : name.toLowerCase(), ...rest];
    const before = this.#below(30) ? "" : this.#pick(NO_COMMANDS);
    if (this.#below(4)) return before + multibulk(words);
    const line = words.map((word) => this.#quote(word)).join(this.#pick([" ", " ", "  ", "\t"]));
    return before + line + this.#pick(["\r\n", "\n", " \r\n"]);
  }

  /** @param {string} word */
  #quote(word) {
    if (/^[!-~]+$/.test(word) && !/["']/.test(word) && this.#below(4)) return word;
    if (/^[ -[\]-~]*$/.test(word) && this.#below(2)) return `'${word.replaceAll("'", "\\'")}'`;
    const escaped = word.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n");
    const hex = (/** @type {string} */ byte) => Buffer.from(byte, "latin1").toString("hex");
    return `"${escaped.replace(/[^ -~]/g, (byte) => `\\x${hex(byte)}`)}"`;
  }

  /** @param {string} bytes */
  #split(bytes) {
    const cuts = this.#below(3) ? [] : this.#some(1, 4, () => this.#below(bytes.length));
    return [0, ...cuts.sort((a, b) => a - b)].map((start, i) => bytes.slice(start, cuts[i]));
  }

  /**
   * Mulberry32.
   * @param {number} bound
   */
  #below(bound) {
    let bits = (this.#state = (this.#state + 0x6d2b79f5) | 0);
    bits = Math.imul(bits ^ (bits >>> 15), bits | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) % bound;
  }

  /**
   * @template T
   * @param {T[]} choices
   */
  #pick(choices) {
    return choices[this.#below(choices.length)];
  }

  /**
   * @template T
   * @param {number} least
   * @param {number} most
   * @param {() => T} make
   */
  #some(least, most, make) {
    return Array.from({ length: least + this.#below(most - least + 1) }, make);
  }

  /**
   * @template T
   * @param {[number, () => T][]} choices
   */
  #weighted(choices) {
    const lots = choices.flatMap(([length, make]) => Array.from({ length }, () => make));
    return this.#pick(lots)();
  }
}
