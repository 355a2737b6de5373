// Removes from replies what two correct servers need not agree on, and nothing else.

import { bulk } from "../support/redis.js";
import { MARKS } from "./script.js";

/** A mark's reply, like any other to `UNSUBSCRIBE`, is a header, a verb, a channel and a count. */
const ACKNOWLEDGEMENT_TOKENS = 4;
const PMESSAGE_TOKENS = 5;

/**
 * @param {string[]} received
 * @param {string} id The token that answers `CLIENT ID` on this connection.
 */
export function normalise(received, id) {
  const tokens = received.map((token) => token.replace(/^(-[A-Z]+) [^\r\n]+/, "$1"));
  for (let at = 0; at < tokens.length; at++) {
    const token = tokens[at];
    if (token === bulk("server")) maskHello(tokens, at, id);
    else if (token === bulk("pmessage")) sortPatterns(tokens, at);
    else if (token === bulk(MARKS.unordered)) sortNames(tokens, at + 2);
    else if (token === bulk(MARKS.id) && tokens[at + 2] === id) tokens[at + 2] = "(id)";
  }
  return tokens;
}

/**
 * @param {string[]} tokens
 * @param {number} at Where the first key is.
 * @param {string} id
 */
function maskHello(tokens, at, id) {
  tokens[at + 1] = "(server)";
  tokens[at + 3] = "(version)";
  if (tokens[at + 7] === id) tokens[at + 7] = "(id)";
  const modules = at + 13;
  let end = modules;
  for (let left = 1; left > 0 && end < tokens.length; left--) {
    const [, type, count] = /^([*%])(\d+)/.exec(tokens[end++]) ?? [];
    if (type) left += Number(count) * (type === "%" ? 2 : 1);
  }
  tokens.splice(modules, end - modules, "(modules)");
}

/**
 * Orders the deliveries of one message to several patterns.
 * @param {string[]} tokens
 * @param {number} verb
 */
function sortPatterns(tokens, verb) {
  /** @type {number[]} */
  const places = [];
  for (let at = verb; [0, 2, 3].every((i) => tokens[at + i] === tokens[verb + i]); ) {
    places.push(at + 1);
    at += PMESSAGE_TOKENS;
    if (at >= tokens.length) break;
  }
  sortAt(tokens, places);
}

/**
 * Orders the names in a list of channels, or in a run of acknowledgements, whose counts stay put.
 * @param {string[]} tokens
 * @param {number} start
 */
function sortNames(tokens, start) {
  const end = tokens.indexOf(bulk(MARKS.end), start) - 2;
  const isList = !tokens[start + 1]?.endsWith("unsubscribe\r\n");
  const [first, stride] = isList ? [1, 1] : [2, ACKNOWLEDGEMENT_TOKENS];
  const places = [];
  for (let at = start + first; at < end; at += stride) places.push(at);
  sortAt(tokens, places);
}

/**
 * @param {string[]} tokens
 * @param {number[]} places
 */
function sortAt(tokens, places) {
  const sorted = places.map((at) => tokens[at]).sort();
  places.forEach((at, i) => (tokens[at] = sorted[i]));
}
