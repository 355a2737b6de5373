import { isUint8Array } from "node:util/types";

import { ProducerError } from "./errors.js";

/** @import { ProducerOptions } from "./producer.js" */

const DEFAULT_UNCONFIRMED_BYTES = 16 << 20;
const DEFAULT_WRITE_TIMEOUT_MS = 15_000;
/** A timer that is set for longer fires at once. */
const MOST_TIMEOUT_MS = 2 ** 31 - 1;

/**
 * Checks options, and fills in the defaults.
 * @param {ProducerOptions} options
 */
export function readOptions(options) {
  if (typeof options !== "object" || options === null) refuse("the options must be an object");
  const {
    clusterKey = [],
    tlsCa,
    requireTls = false,
    maxUnconfirmedBytes = DEFAULT_UNCONFIRMED_BYTES,
    writeTimeoutMs = DEFAULT_WRITE_TIMEOUT_MS,
    ...others
  } = options;
  for (const name of Object.keys(others)) refuse(`unknown option ${JSON.stringify(name)}`);
  checkRange("maxUnconfirmedBytes", maxUnconfirmedBytes, Number.MAX_SAFE_INTEGER);
  checkRange("writeTimeoutMs", writeTimeoutMs, MOST_TIMEOUT_MS);
  if (typeof requireTls !== "boolean") refuse("requireTls must be true or false");
  const keys = [clusterKey].flat().map((key) => toBytes("clusterKey", key));
  const ca = tlsCa === undefined ? undefined : toBytes("tlsCa", tlsCa);
  if (ca && !ca.includes("-----BEGIN ")) refuse("tlsCa must be the content of a PEM file");
  return { keys, ca, requireTls, maxUnconfirmedBytes, writeTimeoutMs };
}

/**
 * @param {string} name
 * @param {unknown} value
 */
function toBytes(name, value) {
  if ((typeof value === "string" || isUint8Array(value)) && value.length > 0) {
    return Buffer.from(value);
  }
  return refuse(`${name} must be a string or a Uint8Array, and not empty`);
}

/**
 * @param {string} name
 * @param {unknown} value
 * @param {number} most
 */
function checkRange(name, value, most) {
  if (typeof value !== "number" || !(value >= 1 && value <= most)) {
    refuse(`${name} must be a number from 1 to ${most}`);
  }
}

/**
 * @param {string} message
 * @returns {never}
 */
function refuse(message) {
  throw new ProducerError("bad_request", message);
}
