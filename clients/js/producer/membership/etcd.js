import { readFile } from "node:fs/promises";

import { quoted, reasonOf } from "../errors.js";
import { Timeout, call, stream } from "./gateway.js";
import { readMember } from "./member.js";

/** @import { Endpoint } from "./gateway.js" */
/** @import { Follow } from "./index.js" */
/** @import { Member } from "./member.js" */
/** @import { EtcdUrl } from "./url.js" */

const CALL_MS = 3000;
/** A watch on a frozen member looks like one on a quiet cluster. Listing again tells them apart. */
const WATCH_MS = 5000;

/** @typedef {{ key: string, value?: string }} Entry Both are in base64. */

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
  return async (address, onMembers, signal) => {
    /** @type {Endpoint} */
    const endpoint = { address, isTls: url.isTls, ca, signal };
    // When the token expires, a call fails and all this begins again.
    if (url.user) endpoint.token = await signIn(endpoint, url);
    while (!signal.aborted) await listAndWatch(endpoint, { key, range_end }, onMembers);
  };
}

/**
 * @param {Endpoint} endpoint
 * @param {EtcdUrl} url
 * @returns {Promise<string | undefined>}
 */
async function signIn(endpoint, { user, password, passwordFile }) {
  if (passwordFile) {
    const text = await readFile(passwordFile, "utf8").catch((error) => {
      throw new Error(`cannot read the password-file: ${reasonOf(error)}`);
    });
    password = text.replace(/^\uFEFF|[\r\n]+$/g, "");
  }
  try {
    return (await call(endpoint, "/v3/auth/authenticate", { name: user, password }, CALL_MS)).token;
  } catch (error) {
    if (reasonOf(error).includes("authentication is not enabled")) return undefined;
    throw error;
  }
}

/**
 * A watch is never resumed, because one that starts at a compaction loses deletes.
 * @param {Endpoint} endpoint
 * @param {{ key: string, range_end: string }} range
 * @param {(members: Member[]) => void} onMembers
 */
async function listAndWatch(endpoint, range, onMembers) {
  const { header, kvs = [] } = await call(endpoint, "/v3/kv/range", range, CALL_MS);
  if (!/^\d+$/.test(header?.revision)) throw new Error("its answer has no revision; is this etcd?");
  /** @type {Map<string, Member>} */
  const members = new Map();
  for (const entry of kvs) record(members, entry);
  onMembers([...members.values()]);

  // Not from the next revision, which might be compacted first. Hearing this one again is harmless.
  const create_request = { ...range, start_revision: header.revision };
  try {
    for await (const { result } of stream(endpoint, "/v3/watch", { create_request }, WATCH_MS)) {
      // A cancelled watch stays open.
      if (result.canceled) throw new Error(`watch cancelled: ${quoted(`${result.cancel_reason}`)}`);
      if (!result.events) continue;
      for (const { kv } of result.events) record(members, kv);
      onMembers([...members.values()]);
    }
  } catch (error) {
    if (error instanceof Timeout) return;
    throw error;
  }
  throw new Error("the watch ended");
}

/**
 * @param {Map<string, Member>} members
 * @param {Entry} entry
 */
function record(members, { key, value = "" }) {
  try {
    members.set(key, readMember(JSON.parse(Buffer.from(value, "base64").toString())));
  } catch {
    // A deleted key has no value. Nor must one stray key hide the workers.
    members.delete(key);
  }
}
