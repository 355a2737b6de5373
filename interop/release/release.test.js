// The released programs and JavaScript against today's, in both directions. `make compat` runs this.

import assert from "node:assert/strict";
import { EventEmitter, on } from "node:events";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

import { callApi } from "../support/access.js";
import { startCable } from "../support/cable.js";
import { Inbox } from "../support/client.js";
import { FANFARE, PATIENCE, Program } from "../support/index.js";
import { publishAll } from "../support/kept.js";
import { HOST, startRedis } from "../support/redis.js";

/** @import { TestContext } from "node:test" */
/** @import { Client } from "../../clients/js/client.js" */
/** @typedef {Awaited<ReturnType<typeof load>>} Version */

const ROOT = resolve(import.meta.dirname, "../..");
const RELEASE_FOLDER = resolve(FANFARE, "../../compat");
const CLUSTER_KEY = "a cluster key";
const KEY_FLAGS = ["--cluster-key", CLUSTER_KEY];
const KEEP_FLAGS = ["--keep", ">=1h"];
const SECRET_FLAGS = ["--token-secret", "the secret that signs the tokens of these checks"];

/**
 * @param {string} name
 * @param {string} program
 * @param {string} source
 */
async function load(name, program, source) {
  /** @param {string} path */
  const module = (path) => import(pathToFileURL(join(source, "clients/js", path)).href);
  /** @type {typeof import("../../clients/js/node/index.js")} */
  const { connect } = await module("node/index.js");
  /** @type {typeof import("../../clients/js/producer/index.js")} */
  const { Producer } = await module("producer/index.js");
  return { name, program, connect, Producer };
}

const TODAY = await load("today's", FANFARE, ROOT);
const RELEASED = await load(
  "the released",
  join(RELEASE_FOLDER, "target/debug/fanfare"),
  join(RELEASE_FOLDER, "source"),
);

/**
 * @param {TestContext} t
 * @param {Version} version
 * @param {string[]} args
 */
async function listen(t, version, args) {
  const program = new Program(t, version.program, [...args, "--listen", "127.0.0.1:0"]);
  const [, address] = await program.printed("stderr", /listening address=(\S+)\s/);
  return { program, address, url: `ws://${address}` };
}

/**
 * @param {TestContext} t
 * @param {Version} version
 * @param {string[]} flags
 */
function startServer(t, version, flags) {
  return listen(t, version, ["serve", "--cores", "2", "--no-pin", ...flags]);
}

/**
 * Starts a master, and returns its URL and the flags that join it.
 * @param {TestContext} t
 * @param {Version} version
 */
async function startMaster(t, version) {
  const url = `master://${(await listen(t, version, ["master", ...KEY_FLAGS])).address}`;
  return { url, flags: ["--cluster", url, ...KEY_FLAGS] };
}

/**
 * Waits until each worker has a link to every other, one from it, and one from each producer.
 * @param {{ address: string, program: Program }[]} workers
 */
async function linked(workers, producers = 0) {
  const others = workers.length - 1;
  const wanted = [`fanfare_links{direction="in"} ${others + producers}\n`, `fanfare_links{direction="out"} ${others}\n`];
  for (const { address, program } of workers) {
    for (;;) {
      program.assertRunning();
      const page = await (await fetch(`http://${address}/metrics`)).text();
      if (wanted.every((line) => page.includes(line))) break;
      await sleep(20);
    }
  }
}

/**
 * @param {TestContext} t
 * @param {Version} version
 * @param {Parameters<Version["connect"]>} args
 */
async function connect(t, version, ...args) {
  const client = await version.connect(...args);
  t.after(() => client.close());
  return client;
}

/** Returns a handler, and a function that gives what the handler was next called with. */
function inbox() {
  const events = new EventEmitter();
  const calls = on(events, "call");
  return {
    /** @type {(body: unknown, details: { from?: string }) => void} */
    handler: (body, { from }) => void events.emit("call", body, from),
    next: async () => (await calls.next()).value,
  };
}

/**
 * Has one client publish to the other, and call it in every way.
 * @param {Client} sender
 * @param {string} from The sender's name.
 * @param {Client} receiver
 * @param {string} to The receiver's name.
 */
async function exchange(sender, from, receiver, to) {
  const [messages, errors, oneWays] = [inbox(), inbox(), inbox()];
  await receiver.subscribe(`for.${to}.*`, messages.handler);
  await receiver.subscribe(`logs.${to}`, errors.handler, { where: { level: "error" }, select: ["text"] });
  receiver.onMessage(oneWays.handler);
  receiver.onRequest((body, { from: caller }) => {
    if (body === "fail") throw new Error("declined");
    return { body, caller };
  });

  const numbers = [...Array(200).keys()];
  await Promise.all(numbers.map((number) => sender.publish(`for.${to}.${number}`, { number })));
  for (const number of numbers) assert.deepEqual(await messages.next(), [{ number }, from]);
  await sender.publish(`logs.${to}`, { level: "info", text: "left out" });
  await sender.publish(`logs.${to}`, { level: "error", text: "kept" });
  assert.deepEqual(await errors.next(), [{ text: "kept" }, from]);

  await sender.send(to, "a one-way");
  assert.deepEqual(await oneWays.next(), ["a one-way", from]);
  assert.deepEqual(await sender.request(to, [1, 2]), { body: [1, 2], caller: from });
  await assert.rejects(sender.request(to, "fail"), { code: "remote", message: /declined/ });
  await assert.rejects(sender.request("nobody", null), { code: "no_route" });
}

for (const [one, other] of [
  [RELEASED, TODAY],
  [TODAY, RELEASED],
]) {
  test(`workers of both versions exchange messages and requests under ${one.name} master`, PATIENCE, async (t) => {
    const { flags } = await startMaster(t, one);
    const workers = await Promise.all([one, other].map((version) => startServer(t, version, flags)));
    await linked(workers);
    const ann = await connect(t, one, workers[0].url, { name: "ann" });
    const bob = await connect(t, other, workers[1].url, { name: "bob" });
    await exchange(ann, "ann", bob, "bob");
    await exchange(bob, "bob", ann, "ann");

    const listed = await new Program(t, other.program, ["nodes", ...flags]).succeeded();
    assert.equal(listed.trim().split("\n").length, 2);
  });

  test(`${one.name} router passes on the calls of ${other.name} gateways`, PATIENCE, async (t) => {
    const { flags } = await startMaster(t, one);
    const workers = await Promise.all([
      startServer(t, other, [...flags, "--role", "gateway"]),
      startServer(t, other, [...flags, "--role", "gateway"]),
      startServer(t, one, [...flags, "--role", "router"]),
    ]);
    await linked(workers);
    const ann = await connect(t, other, workers[0].url, { name: "ann" });
    const bob = await connect(t, other, workers[1].url, { name: "bob" });
    await exchange(ann, "ann", bob, "bob");
  });

  test(`${one.name} producers in Rust and Node.js publish to ${other.name} worker`, PATIENCE, async (t) => {
    const { url, flags } = await startMaster(t, other);
    const worker = await startServer(t, other, flags);
    const messages = inbox();
    await (await connect(t, other, worker.url)).subscribe("news.*", messages.handler);

    const input = '{"line":1}\nline two\n';
    await new Program(t, one.program, ["pub", "news.rust", ...flags], { input }).succeeded();
    const producer = await one.Producer.connect(url, { clusterKey: CLUSTER_KEY });
    t.after(() => producer.close());
    await producer.publish("unwanted", "nobody subscribes to this");
    await producer.publish("news.node", { line: 3 });
    await producer.publish("news.node", Uint8Array.of(0xff, 0));
    await assert.rejects(producer.publish("news.node", "x".repeat(2 << 20)), { code: "too_large" });

    for (const body of [{ line: 1 }, "line two", { line: 3 }, Uint8Array.of(0xff, 0)]) {
      assert.deepEqual(await messages.next(), [body, undefined]);
    }
  });

  test(`${one.name} JavaScript client and tokens work with ${other.name} server`, PATIENCE, async (t) => {
    const { url } = await startServer(t, other, SECRET_FLAGS);
    /** @param {string} name */
    const signIn = (name) => {
      const grants = ["--subscribe", ">", "--publish", "for.>", "--publish", "logs.>", "--send", ">"];
      const args = ["token", ...SECRET_FLAGS, "--client", name, ...grants];
      const getToken = async () => (await new Program(t, one.program, args).succeeded()).trim();
      return connect(t, one, url, { getToken });
    };
    const [ann, bob] = [await signIn("ann"), await signIn("bob")];
    await exchange(ann, "ann", bob, "bob");
    await assert.rejects(ann.publish("private", 1), { code: "forbidden" });
    await assert.rejects(one.connect(url, { getToken: () => "nonsense" }), { code: "unauthorized" });
  });
}

test("a released worker keeps working beside presence and control, and is named in missing", PATIENCE, async (t) => {
  const { flags } = await startMaster(t, TODAY);
  const workers = await Promise.all([TODAY, TODAY, RELEASED].map((version) => startServer(t, version, flags)));
  await linked(workers);
  const [first, second, old] = workers;
  const missing = [(await old.program.printed("stderr", /links address=\S+ node=(\w+)\s/))[1]];
  const ann = await connect(t, TODAY, first.url, { name: "ann" });
  const bob = await connect(t, TODAY, second.url, { name: "bob" });
  const cy = await connect(t, TODAY, old.url, { name: "cy" });

  const changes = new Inbox();
  const room = await ann.presence("room.a", { enter: 1, onChange: changes.add });
  await bob.presence("room.a", { enter: 2 });
  while (room.count < 2) await changes.next();
  await assert.rejects(cy.presence("room.a", { enter: 3 }), { code: "bad_request" });
  const members = { ann: { b: 1 }, bob: { b: 2 } };
  assert.deepEqual(await callApi(first, "GET", "presence/room.a"), { count: 2, members, missing });

  const { clients } = await callApi(first, "GET", "clients");
  assert.deepEqual(clients.map((/** @type {{ name: string }} */ { name }) => name).sort(), ["ann", "bob"]);
  for (const list of ["clients", "topics", "closes", "nodes"]) {
    assert.deepEqual((await callApi(first, "GET", list)).missing, missing, list);
  }
  for (const command of ["unsubscribe/cy?pattern=%3E", "refresh/cy", "revoke/cy"]) {
    const answer = await callApi(first, "POST", command);
    assert.deepEqual([answer.connections, answer.missing], [0, missing], command);
  }
  const listing = new Program(t, TODAY.program, ["clients", "--url", first.url]);
  await listing.succeeded();
  assert.ok(listing.stderr.includes(missing[0]), listing.stderr);

  await exchange(ann, "ann", cy, "cy");
  await exchange(cy, "cy", bob, "bob");
  for (const { program } of workers) assert.doesNotMatch(program.stderr, /lapse:|link_fault/);
});

test("today's JavaScript client says what the released server cannot do", PATIENCE, async (t) => {
  const { url } = await startServer(t, RELEASED, []);
  const [messages, resyncs] = [new Inbox(), new Inbox()];
  const client = await connect(t, TODAY, url, { echo: true, onResync: resyncs.add });
  for (const options of [{ last: 1 }, { every: 100 }]) {
    await assert.rejects(client.subscribe("a", messages.add, options), { code: "bad_request" });
  }
  for (const options of [{ key: "k" }, { retry: true }]) {
    await assert.rejects(client.publish("a", 0, options), { code: "bad_request", message: /key/ });
  }
  const subscription = await client.subscribe("a", messages.add, { after: "0".repeat(24) });
  assert.deepEqual([subscription.resumed, subscription.pos, resyncs.values.length], [false, undefined, 1]);
  assert.deepEqual(await client.publish("a", 1), { pos: undefined });
  assert.equal(await messages.next(), 1);
});

test("today's JavaScript client keeps its subscriptions when the server is rolled back", PATIENCE, async (t) => {
  const [today, released] = [await startServer(t, TODAY, KEEP_FLAGS), await startServer(t, RELEASED, [])];
  const cable = await startCable(t, today.address);
  const [messages, resyncs, errors] = [new Inbox(), new Inbox(), new Inbox()];
  const client = await connect(t, TODAY, cable.url, { onResync: resyncs.add, onError: errors.add });
  const plain = await client.subscribe("a", messages.add);
  await client.subscribe("a", messages.add, { last: 1 });
  assert.ok(plain.pos);
  cable.cut();
  cable.mend({ to: released.address });
  await resyncs.next();
  await publishAll(released, "a", [1]);
  assert.deepEqual([await messages.next(), await messages.next()], [1, 1]);
  assert.deepEqual([plain.pos, errors.values], [undefined, []]);
});

test("the released JavaScript client and `sub` work on kept topics", PATIENCE, async (t) => {
  const { url } = await startServer(t, TODAY, KEEP_FLAGS);
  const sub = new Program(t, RELEASED.program, ["sub", "for.bob.7", "--count", "1", "--url", url]);
  await sub.printed("stderr", /subscribed/);
  const ann = await connect(t, RELEASED, url, { name: "ann" });
  const bob = await connect(t, RELEASED, url, { name: "bob" });
  await exchange(ann, "ann", bob, "bob");
  assert.deepEqual(JSON.parse(await sub.succeeded()).b, { number: 7 });
});

/**
 * Starts a master, a Redis, and one of today's workers that keeps `chat.>` there.
 * @param {TestContext} t
 */
async function startKeepingCluster(t) {
  const [{ url, flags }, { port }] = [await startMaster(t, TODAY), await startRedis(t)];
  const worker = await startServer(t, TODAY, [...flags, "--keep", "chat.>=1h", "--store", `redis://${HOST}:${port}`]);
  while (!(await fetch(`http://${worker.address}/readyz`)).ok) await sleep(20);
  return { url, flags, worker };
}

test("a released producer's kept publish fails with the reason", PATIENCE, async (t) => {
  const { url, flags, worker } = await startKeepingCluster(t);
  const messages = inbox();
  await (await connect(t, TODAY, worker.url)).subscribe("chat.a", messages.handler);

  const pub = new Program(t, RELEASED.program, ["pub", "chat.a", "1", ...flags]);
  await pub.printed("stderr", /too old to publish to it/);
  const producer = await RELEASED.Producer.connect(url, { clusterKey: CLUSTER_KEY });
  t.after(() => producer.close());
  await assert.rejects(producer.publish("chat.a", 2), { code: "unconfirmed", message: /too old to publish to it/ });

  await new Program(t, TODAY.program, ["pub", "chat.a", "3", ...flags]).succeeded();
  assert.deepEqual(await messages.next(), [3, undefined]);
});

test("kept publishes are refused while a released worker is in the cluster", PATIENCE, async (t) => {
  const { url, flags, worker } = await startKeepingCluster(t);
  const producer = await TODAY.Producer.connect(url, { clusterKey: CLUSTER_KEY });
  t.after(() => producer.close());
  assert.ok((await producer.publish("chat.a", 1, {}))?.pos);

  const released = await startServer(t, RELEASED, flags);
  await linked([worker, released], 1);
  const messages = inbox();
  await (await connect(t, RELEASED, released.url)).subscribe(">", messages.handler);
  await assert.rejects(producer.publish("chat.a", 2), { code: "not_stored", message: /does not use the store/ });
  const client = await connect(t, TODAY, worker.url);
  await assert.rejects(client.publish("chat.a", 3), { code: "unavailable" });
  await producer.publish("news", 4);
  assert.deepEqual(await messages.next(), [4, undefined]);
});
