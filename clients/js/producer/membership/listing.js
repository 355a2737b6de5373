import { readMember } from "./member.js";

/** @import { Member } from "./member.js" */

/** An outage can cost every worker its lease. This is long enough for all to register again. */
const GRACE_MS = 4000;

/** @typedef {{ key: string, value?: string }} Entry Both are in base64. */

/** The members that etcd's keys describe. */
export class Listing {
  /** @type {Map<string, Member>} By their keys. */
  #registered = new Map();
  /**
   * What was last reported, by id. A member that is only given grace has the time at which that ends.
   * @type {Map<string, { member: Member, until?: number }>}
   */
  #reported = new Map();
  #graceUntil = -Infinity;
  #hadOutage = false;

  /** For a while after the next list, members that go missing are still reported. */
  noteOutage() {
    this.#hadOutage = true;
  }

  /**
   * @param {Entry[]} entries
   * @param {number} now
   */
  replace(entries, now) {
    this.#registered.clear();
    for (const entry of entries) this.record(entry);
    if (this.#hadOutage) this.#graceUntil = now + GRACE_MS;
    this.#hadOutage = false;
  }

  /** @param {Entry} entry */
  record({ key, value = "" }) {
    try {
      this.#registered.set(key, readMember(JSON.parse(Buffer.from(value, "base64").toString())));
    } catch {
      // A deleted key has no value. Nor must one stray key hide the workers.
      this.#registered.delete(key);
    }
  }

  /**
   * Returns the members, and when the first grace among them ends, which may be `Infinity`.
   * @param {number} now
   */
  report(now) {
    for (const [id, entry] of this.#reported) {
      // A member's grace is never extended, or an etcd that keeps failing would keep it for ever.
      entry.until ??= this.#graceUntil;
      if (now >= entry.until) this.#reported.delete(id);
    }
    for (const member of this.#registered.values()) this.#reported.set(member.id, { member });
    const entries = [...this.#reported.values()];
    return {
      members: entries.map(({ member }) => member),
      staleAt: entries.reduce((first, { until = Infinity }) => Math.min(first, until), Infinity),
    };
  }
}
