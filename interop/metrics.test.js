// Prometheus's own parser reads the metrics of a worker that has had traffic.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { AS_BACKEND, AUTH, makeToken, openClient } from "./support/access.js";
import { startKeyedCluster } from "./support/cluster.js";
import { PATIENCE, curl, python } from "./support/index.js";

/** @typedef {{ name: string, labels: Record<string, string>, value: number }} Sample */
/** @typedef {{ name: string, type: string, help: string, samples: Sample[] }} Family */

const MESSAGES = 5;

test("Prometheus reads /metrics, and the manual names all of it", PATIENCE, async (t) => {
  const [{ address, url }, other] = (await startKeyedCluster(t, [AUTH, AUTH])).workers;
  const grants = ["--subscribe", "a", "--publish", "a", "--send", "bob"];
  const token = await makeToken(t, ["--client", "ann", ...grants]);
  const subscriber = await openClient(t, `${url}/ws?token=${token}`);
  const publisher = await openClient(t, `${other.url}/ws?token=${token}`);
  assert.deepEqual(await subscriber.ask({ sub: "a" }), { id: 1 });
  for (let b = 0; b < MESSAGES; b++) {
    await publisher.ask({ pub: "a", b });
    assert.equal((await subscriber.next()).b, b);
  }
  assert.equal((await subscriber.ask({ to: "bob", b: 0 })).error.code, "no_route");
  assert.equal((await (await openClient(t, `${url}/ws?token=bad`)).next()).code, 4001);

  const page = await curl(t, ["--fail", ...AS_BACKEND, `http://${address}/metrics`]).succeeded();
  /** @type {Family[]} */
  const families = JSON.parse(await python(t, "metrics/parse.py", [], page).succeeded());
  const samples = families.flatMap((family) => family.samples);
  const series = samples.map(({ name, labels }) => [name, ...Object.values(labels)].join(" "));
  const values = new Map(series.map((key, index) => [key, samples[index].value]));
  assert.equal(values.size, samples.length, "a series is repeated");
  for (const [key, value] of Object.entries({
    fanfare_ready: 1,
    fanfare_subscriptions: 1,
    fanfare_link_messages_total: MESSAGES,
    "fanfare_requests_total no_route": 1,
    "fanfare_closes_total unauthorized": 1,
    [`fanfare_worker_linked ${other.member.id} ${other.member.address} gateway,router`]: 1,
  })) {
    assert.equal(values.get(key), value, `${key}, in\n${page}`);
  }

  const manual = readFileSync(join(import.meta.dirname, "../docs/operations.md"), "utf8");
  for (const { name, type, help, samples } of families) {
    // The parser takes a stray sample for a family of its own, which has neither.
    assert.ok(type !== "unknown" && help, `${name} has no TYPE or no HELP`);
    if (type === "histogram") checkHistogram(samples);
    const term = name.replace(/^fanfare_/, "") + (type === "counter" ? "_total" : "");
    assert.match(manual, new RegExp(`\`${term}[\`{]`), `docs/operations.md lacks ${term}`);
  }
  for (const { reason } of samples.map(({ labels }) => labels).filter(({ reason }) => reason)) {
    assert.ok(manual.includes(`| \`${reason}\` |`), `docs/operations.md lacks ${reason}`);
  }
});

/** @param {Sample[]} samples */
function checkHistogram(samples) {
  const buckets = samples.filter(({ name }) => name.endsWith("_bucket"));
  const count = samples.find(({ name }) => name.endsWith("_count"))?.value;
  assert.ok(count, `${samples[0].name} has counted nothing`);
  assert.deepEqual([buckets.at(-1)?.labels.le, buckets.at(-1)?.value], ["+Inf", count]);
  assert.ok(buckets.every(({ value }, index) => value >= (buckets[index - 1]?.value ?? 0)));
}
