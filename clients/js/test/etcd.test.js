// Membership from an etcd whose every answer a test chooses.

import assert from "node:assert/strict";
import { EventEmitter, on } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { Producer } from "../producer/index.js";
import { followMembership } from "../producer/membership/index.js";
import { Listing } from "../producer/membership/listing.js";
import { PATIENCE, serveHttp } from "./support.js";

/** @import { Member } from "../producer/membership/member.js" */

/** @param {number} id */
const entry = (id) => ({
  key: `${id}`,
  value: btoa(JSON.stringify({ id: `${id}`, address: "127.0.0.1:0", roles: [] })),
});

/** @param {Member[]} members */
const ids = (members) => members.map(({ id }) => Number(id));

test("a missing member is kept only after an outage, and only once", () => {
  const listing = new Listing();
  listing.replace([1, 2, 3].map(entry), 0);
  assert.deepEqual(ids(listing.report(0).members), [1, 2, 3]);
  listing.record({ key: "3" });
  assert.deepEqual(ids(listing.report(0).members), [1, 2]);

  listing.noteOutage();
  listing.replace([], 0);
  assert.deepEqual(ids(listing.report(0).members), [1, 2]);
  listing.noteOutage();
  listing.replace([2, 4].map(entry), 2000);
  assert.deepEqual(ids(listing.report(3999).members), [1, 2, 4]);
  assert.deepEqual(ids(listing.report(4000).members), [2, 4]);
});

test("an etcd that comes back empty delists nobody until the grace ends", PATIENCE, async (t) => {
  let lists = 0;
  const address = await serveHttp(t, ({ url }, response) => {
    if (url === "/v3/watch") return lists === 1 ? response.destroy() : response.flushHeaders();
    response.end(JSON.stringify({ header: { revision: "1" }, kvs: lists++ ? [] : [entry(1)] }));
  });
  const reporter = new EventEmitter();
  const reports = on(reporter, "report");
  const settings = { node: "1", keys: [] };
  const report = (/** @type {Member[]} */ members) => reporter.emit("report", ids(members));
  t.after(await followMembership(`etcd://${address}`, settings, report));
  const next = async () => (await reports.next()).value[0];
  assert.deepEqual([await next(), await next()], [[1], [1]]);
  while ((await next()).length > 0) assert.ok(lists <= 3, "the grace does not end");
});

test("a password is its file's first line that is not blank, trimmed", PATIENCE, async (t) => {
  const address = await serveHttp(t, async (request, response) => {
    const { password } = Object(await json(request));
    response.writeHead(401).end(JSON.stringify({ message: JSON.stringify(password) }));
  });
  const folder = mkdtempSync(join(tmpdir(), "fanfare-password-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const file = join(folder, "password");
  const url = `etcd://ann@${address}?password-file=${encodeURI(file)}`;
  const text = "\uFEFF\r\n \t\n  a b \r\nsecond\n";
  const wide = () => Buffer.from(text, "utf16le");
  for (const content of ["a b", text, wide(), wide().swap16()]) {
    writeFileSync(file, content);
    await assert.rejects(Producer.connect(url), { message: /: "a b"$/ });
  }
  writeFileSync(file, " \n");
  await assert.rejects(Producer.connect(url), { message: /password-file: it is empty/ });
});
