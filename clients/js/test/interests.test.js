import assert from "node:assert/strict";
import { test } from "node:test";

import { Interests } from "../producer/interests.js";
import { InterestKind } from "../producer/wire/interest.js";

/** @import { Change } from "../producer/wire/interest.js" */

/**
 * @param {Change} interest
 * @param {string} topic
 */
function matches({ kind, text }, topic) {
  if (kind === InterestKind.TOPIC) return topic === text;
  if (kind === InterestKind.PREFIX) return topic.startsWith(text);
  const segments = text.split(".").map((s) => (s === "*" ? "[^.]*" : s === ">" ? ".*" : s));
  return new RegExp(`^${segments.join("\\.")}$`).test(topic);
}

test("interests match as a plain list of them would, and leave nothing behind", () => {
  for (let seed = 1; seed <= 200; seed++) {
    let state = seed;
    /** @param {number} bound */
    const random = (bound) => (state = (state * 48271) % 2147483647) % bound;
    /** @param {string[]} words */
    const name = (words) =>
      Array.from({ length: 1 + random(3) }, () => words[random(words.length)]).join(".");

    const interests = new Interests();
    /** @type {Change[]} */
    let wanted = [];
    for (let step = 0; step < 100; step++) {
      const kind = random(3);
      const text = name(["a", "ab", "", "*"]) + (random(4) === 0 ? ".>" : "");
      const isRemoval = random(2) === 0 && wanted.length > 0;
      const change = isRemoval
        ? { ...wanted[random(wanted.length)], isWanted: false }
        : { kind, text, isWanted: random(8) > 0 };
      interests.apply(change);
      wanted = wanted.filter((other) => other.kind !== change.kind || other.text !== change.text);
      if (change.isWanted) wanted.push(change);

      const topic = name(["a", "ab", "", "c"]);
      const expected = wanted.some((interest) => matches(interest, topic));
      assert.equal(interests.matches(topic), expected, `seed ${seed}, step ${step}, ${topic}`);
    }
    for (const interest of wanted) interests.apply({ ...interest, isWanted: false });
    assert.equal(interests.size, 0, `seed ${seed}`);
  }
});
