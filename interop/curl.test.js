// curl publishes over HTTP, and `curl -N` follows what it published.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { PATIENCE, curl as runCurl, startServer } from "./support/index.js";

/** @import { TestContext } from "node:test" */
/** @import { Program } from "./support/index.js" */

const JSON_TYPE = ["-H", "Content-Type: application/json; charset=utf-8"];
const FROM_INPUT = ["--data-binary", "@-"];

/**
 * Starts a server, and a `curl -N` that follows `news.*` on it.
 * @param {TestContext} t
 * @param {string[]} [flags]
 */
async function start(t, flags) {
  const { address } = await startServer(t, flags);
  /** @type {(path: string, args?: string[], input?: string | Buffer) => Program} */
  const curl = (path, args = [], input) => runCurl(t, [...args, `http://${address}${path}`], input);
  const follower = curl("/sse?topic=news.*", ["-N"]);
  await follower.printed("stdout", /^: subscribed\n\n/);

  /** Everything that has been published. A last message shows that nothing more is on its way. */
  async function deliveries() {
    await assertPublished(curl("/api/publish/news.end", ["-d", "end"]));
    await follower.printed("stdout", /"news\.end".*\n\n/);
    const events = follower.stdout.split("\n\n").filter((event) => event.startsWith("data: "));
    return events.slice(0, -1).map((event) => {
      assert.doesNotMatch(event, /[\r\n]/);
      return JSON.parse(event.slice("data: ".length));
    });
  }
  return { curl, deliveries };
}

/** @param {Program} curl */
async function assertPublished(curl, published = 1) {
  assert.deepEqual(JSON.parse(await curl.succeeded()), { published });
}

test("curl publishes JSON, text and bytes", PATIENCE, async (t) => {
  const { curl, deliveries } = await start(t);
  const text = ["-H", "Content-Type: text/plain", ...FROM_INPUT];
  const bytes = ["-H", "Content-Type: application/octet-stream", ...FROM_INPUT];

  await assertPublished(curl("/api/publish/news.a", [...JSON_TYPE, "-d", '{\r\n  "n": 1\n}\n']));
  await assertPublished(curl("/api/publish/news.a", [...JSON_TYPE, "-d", "42"]));
  await assertPublished(curl("/api/publish/news.b", text, "42"));
  await assertPublished(curl("/api/publish/news.caf%C3%A9", text, "héllo\n\ndata: 🎺"));
  await assertPublished(curl("/api/publish/news.c", ["-d", '{"type":"unnamed"}']));
  await assertPublished(curl("/api/publish/other", ["-d", "not followed"]));
  await assertPublished(curl("/api/publish/news.d", bytes, Buffer.from([0, 0xff, 10])));

  assert.deepEqual(await deliveries(), [
    { t: "news.a", b: { n: 1 } },
    { t: "news.a", b: 42 },
    { t: "news.b", b: "42" },
    { t: "news.café", b: "héllo\n\ndata: 🎺" },
    { t: "news.c", b: { type: "unnamed" } },
    { t: "news.d", b64: "AP8K" },
  ]);
});

test("curl uploads in chunks", PATIENCE, async (t) => {
  const { curl, deliveries } = await start(t);
  const body = "🎺 fanfare ".repeat(20_000);
  const upload = curl("/api/publish/news.a", ["-v", "-X", "POST", "-T", "-"], body);
  await assertPublished(upload);
  assert.match(upload.stderr, /^> Transfer-Encoding: chunked/m);
  assert.deepEqual(await deliveries(), [{ t: "news.a", b: body }]);
});

test("curl is told to continue with a large body, unless it is too large", PATIENCE, async (t) => {
  const { curl, deliveries } = await start(t, ["--max-message", "2MiB"]);
  // Left to itself, curl would send the body anyway after a second.
  const args = ["-v", "--expect100-timeout", "600", ...FROM_INPUT];
  const body = "fanfare ".repeat(200_000);

  const accepted = curl("/api/publish/news.a", args, body);
  await assertPublished(accepted);
  assert.match(accepted.stderr, /^> Expect: 100-continue.*^< HTTP\/1\.1 100 /ms);

  const refused = curl("/api/publish/news.b", args, body + body);
  await refused.succeeded();
  assert.deepEqual(refused.stderr.match(/^< HTTP\/1\.1 \d+/gm), ["< HTTP/1.1 413"]);
  assert.deepEqual(await deliveries(), [{ t: "news.a", b: body }]);
});

test("curl publishes a JSON Lines file as Windows saves it, all or none", PATIENCE, async (t) => {
  const { curl, deliveries } = await start(t);
  const folder = mkdtempSync(join(tmpdir(), "fanfare-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const file = join(folder, "batch.jsonl");
  const lines = '\ufeff{"pub":"news.a","b":1}\r\n\r\n{"pub":"news.b","from":"ann","b":"é"}';

  writeFileSync(file, lines);
  await assertPublished(curl("/api/publish", ["--data-binary", `@${file}`]), 2);

  writeFileSync(file, `${lines}\r\n{"pub":"news.c","b":}\r\n`);
  const refused = curl("/api/publish", ["--include", "--data-binary", `@${file}`]);
  assert.match(await refused.succeeded(), /^HTTP\/1\.1 400 .*line 4\b/s);

  assert.deepEqual(await deliveries(), [
    { t: "news.a", b: 1 },
    { t: "news.b", from: "ann", b: "é" },
  ]);
});

test("curl checks health twice on one connection", PATIENCE, async (t) => {
  const { curl } = await start(t);
  const report = "%{stderr}%{http_code} %{num_connects}\n";
  const probes = curl("/healthz?probe=[1-2]", ["--write-out", report]);
  await probes.succeeded();
  assert.equal(probes.stderr, "200 1\n200 0\n");
});
