import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";

import { quoted, reasonOf } from "../errors.js";
import { Timeout, call, stream } from "./gateway.js";
import { Listing } from "./listing.js";

/** @import { Endpoint } from "./gateway.js" */
/** @import { Follow } from "./index.js" */
/** @import { EtcdUrl } from "./url.js" */

const CALL_MS = 3000;
/** A watch on a frozen member looks like one on a quiet cluster. Listing again tells them apart. */
const WATCH_MS = 5000;
const MOST_PASSWORD_BYTES = 4096;

/**
 * @param {EtcdUrl} url
 * @param {Buffer} [ca]
 * @returns {Follow}
 */
export function followEtcd(url, ca) {
  // '0' is the character after '/'.
  const [key, range_end] = ["/", "0"].map((last) =>
    Buffer.from(`fanfare/${url.name}/nodes${last}`).toString("base64"),
  );
  const listing = new Listing();
  return async (address, onMembers, signal) => {
    /** @type {Endpoint} */
    const endpoint = { address, isTls: url.isTls, ca, signal };
    /** @type {NodeJS.Timeout | undefined} */
    let timer;
    function report() {
      const now = performance.now();
      const { members, staleAt } = listing.report(now);
      clearTimeout(timer);
      if (staleAt < Infinity) timer = setTimeout(report, staleAt - now);
      onMembers(members);
    }
    try {
      // When the token expires, a call fails and all this begins again.
      if (url.user) endpoint.token = await signIn(endpoint, url);
      while (!signal.aborted) await listAndWatch(endpoint, { key, range_end }, listing, report);
    } finally {
      clearTimeout(timer);
      listing.noteOutage();
    }
  };
}

/**
 * @param {Endpoint} endpoint
 * @param {EtcdUrl} url
 * @returns {Promise<string | undefined>}
 */
async function signIn(endpoint, { user, password, passwordFile }) {
  if (passwordFile) {
    password = await readPassword(passwordFile).catch((error) => {
      throw new Error(`cannot read the password-file: ${reasonOf(error)}`);
    });
  }
  try {
    return (await call(endpoint, "/v3/auth/authenticate", { name: user, password }, CALL_MS)).token;
  } catch (error) {
    if (reasonOf(error).includes("authentication is not enabled")) return undefined;
    throw error;
  }
}

/**
 * Returns the first line that is not blank, trimmed. A byte order mark may say that it is UTF-16.
 * @param {string} path
 */
async function readPassword(path) {
  const bytes = await buffer(createReadStream(path, { end: MOST_PASSWORD_BYTES - 1 }));
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)];
  const [line] = new TextDecoder(encoding).decode(bytes).trim().split("\n");
  if (!line) throw new Error("it is empty");
  return line.trim();
}

/**
 * A watch is never resumed, because one that starts at a compaction loses deletes.
 * @param {Endpoint} endpoint
 * @param {{ key: string, range_end: string }} range
 * @param {Listing} listing
 * @param {() => void} onChange
 */
async function listAndWatch(endpoint, range, listing, onChange) {
  const { header, kvs = [] } = await call(endpoint, "/v3/kv/range", range, CALL_MS);
  if (!/^\d+$/.test(header?.revision)) throw new Error("its answer has no revision; is this etcd?");
  listing.replace(kvs, performance.now());
  onChange();

  // Not from the next revision, which might be compacted first. Hearing this one again is harmless.
  const create_request = { ...range, start_revision: header.revision };
  try {
    for await (const { result } of stream(endpoint, "/v3/watch", { create_request }, WATCH_MS)) {
      // A cancelled watch stays open.
      if (result.canceled) throw new Error(`watch cancelled: ${quoted(`${result.cancel_reason}`)}`);
      if (!result.events) continue;
      for (const { kv } of result.events) listing.record(kv);
      onChange();
    }
  } catch (error) {
    if (error instanceof Timeout) return;
    throw error;
  }
  throw new Error("the watch ended");
}
