import { InterestKind } from "./wire/interest.js";

/** @import { Change } from "./wire/interest.js" */

/** Topics, prefixes and segments of patterns together, for one worker. */
const MOST_ENTRIES = 8_000_000;

/** A node of the wildcard tree. `*` and `>` are children like any other segment. */
class Branch {
  /** @type {Map<string, Branch>} */
  children = new Map();
  isWanted = false;

  /**
   * The topic has no wildcards, so no branch is visited twice.
   * @param {string[]} segments
   * @param {number} depth
   * @returns {boolean}
   */
  matches(segments, depth) {
    if (depth === segments.length) return this.isWanted;
    const { children } = this;
    return Boolean(
      children.has(">") ||
      children.get(segments[depth])?.matches(segments, depth + 1) ||
      children.get("*")?.matches(segments, depth + 1),
    );
  }
}

/** The topics that one worker wants. */
export class Interests {
  /** @type {Set<string>} */
  #topics = new Set();
  #patterns = new Branch();
  /** @type {Map<number, Set<string>>} By length, so that a match takes one look-up for each. */
  #prefixes = new Map();
  #size = 0;

  get size() {
    return this.#size;
  }

  /** @param {Change} change */
  apply({ isWanted, kind, text }) {
    if (kind === InterestKind.TOPIC) this.#change(this.#topics, text, isWanted);
    else if (kind === InterestKind.PREFIX) this.#changePrefix(text, isWanted);
    else this.#changePattern(this.#patterns, text.split("."), 0, isWanted);
    if (this.#size > MOST_ENTRIES) throw new Error(`its interest has over ${MOST_ENTRIES} entries`);
  }

  /** @param {string} topic */
  matches(topic) {
    if (this.#topics.has(topic)) return true;
    for (const [length, prefixes] of this.#prefixes) {
      if (prefixes.has(topic.slice(0, length))) return true;
    }
    return this.#patterns.children.size > 0 && this.#patterns.matches(topic.split("."), 0);
  }

  /**
   * @param {Set<string>} texts
   * @param {string} text
   * @param {boolean} isWanted
   */
  #change(texts, text, isWanted) {
    const before = texts.size;
    if (isWanted) texts.add(text);
    else texts.delete(text);
    this.#size += texts.size - before;
  }

  /**
   * @param {string} prefix
   * @param {boolean} isWanted
   */
  #changePrefix(prefix, isWanted) {
    const prefixes = this.#prefixes.get(prefix.length) ?? new Set();
    this.#change(prefixes, prefix, isWanted);
    if (prefixes.size > 0) this.#prefixes.set(prefix.length, prefixes);
    else this.#prefixes.delete(prefix.length);
  }

  /**
   * Leaves no branch that leads to nothing wanted.
   * @param {Branch} branch
   * @param {string[]} segments
   * @param {number} depth
   * @param {boolean} isWanted
   */
  #changePattern(branch, segments, depth, isWanted) {
    if (depth === segments.length) {
      branch.isWanted = isWanted;
      return;
    }
    const { children } = branch;
    const before = children.size;
    const child = children.get(segments[depth]) ?? new Branch();
    this.#changePattern(child, segments, depth + 1, isWanted);
    if (child.isWanted || child.children.size > 0) children.set(segments[depth], child);
    else children.delete(segments[depth]);
    this.#size += children.size - before;
  }
}
