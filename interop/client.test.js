// The JavaScript client in Node, against a real server.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { FanfareError, connect } from "../clients/js/node/index.js";
import { API_KEY, AUTH, certify } from "./support/access.js";
import { Inbox, join, sign, startRestartable } from "./support/client.js";
import { startKeyedCluster } from "./support/cluster.js";
import { freePorts } from "./support/etcd.js";
import { PATIENCE, Program, startServer } from "./support/index.js";

/** @import { TestContext } from "node:test" */

const ignore = () => {};

/**
 * A server, and ann, who hears her own publishes.
 * @param {TestContext} t
 * @param {string[]} [flags]
 */
async function setUp(t, flags) {
  const server = await startRestartable(t, flags);
  return { server, ...(await join(t, server.url, { name: "ann", echo: true })) };
}

// Side by side, since many of them only wait for a timer.
describe("the client", { concurrency: 4 }, () => {
  test("takes each form of URL, and says why it cannot connect", PATIENCE, async (t) => {
    const { url, address } = await startServer(t);
    for (const form of [url, `${url}/ws`, `http://${address}/`, `http://${address}/ws/#a`]) {
      assert.deepEqual((await join(t, form)).urls, [`${url}/ws?pack=1`]);
    }
    await assert.rejects(connect(address), { code: "bad_request", message: /such as ws:/ });
    await assert.rejects(connect(`${url}/other`), { code: "unreachable", message: /HTTP 404/ });
    const [port] = await freePorts(1);
    const refused = { code: "unreachable", message: /ECONNREFUSED/ };
    await assert.rejects(connect(`ws://127.0.0.1:${port}`), refused);
  });

  test("speaks TLS, and checks the certificate", PATIENCE, async (t) => {
    const { cert, flags } = await certify(t);
    const url = `https://${(await startServer(t, flags)).address}`;
    await assert.rejects(connect(url), { code: "unreachable" });
    const library = new URL("../clients/js/node/index.js", import.meta.url);
    const script = `import("${library}").then(async (m) => (await m.connect("${url}")).close())`;
    const command = [`NODE_EXTRA_CA_CERTS=${cert}`, process.execPath, "-e", script];
    await new Program(t, "env", command).succeeded();
  });

  test("gives each matching subscription a message once", PATIENCE, async (t) => {
    const { client } = await setUp(t);
    const topics = ["a", "a.b", "a.b.c", "a*", "x.b", "a."];
    const expected = {
      "a.b": ["a.b"],
      "a.*": ["a.b", "a."],
      "a.>": ["a.b", "a.b.c", "a."],
      "*.b": ["a.b", "x.b"],
      "a*": ["a*"],
      ">": topics,
    };
    /** @type {Record<string, string[]>} */
    const got = {};
    for (const pattern of Object.keys(expected)) {
      await client.subscribe(pattern, (_, { topic }) => (got[pattern] ??= []).push(topic));
    }
    const end = new Inbox();
    await client.subscribe("x.b.end", end.add);
    await Promise.all([...topics, "x.b.end"].map((topic) => client.publish(topic, 1)));
    await end.next();
    assert.deepEqual(got, { ...expected, ">": [...topics, "x.b.end"] });
  });

  test("carries bodies of every size and kind", PATIENCE, async (t) => {
    const { server, client } = await setUp(t);
    const inbox = new Inbox();
    await client.subscribe("a", (body, { from }) => inbox.add([body, from]));
    for (const body of [null, 0, "\x1e🎺", { a: [1] }, "é".repeat(200), "é".repeat(400_000)]) {
      await client.publish("a", body);
      assert.deepEqual(await inbox.next(), [body, "ann"]);
    }
    const bytes = Uint8Array.of(0xff, 0, 0x80);
    await fetch(`http://${server.address}/api/publish/a`, { method: "POST", body: bytes });
    assert.deepEqual(await inbox.next(), [bytes, undefined]);

    for (const body of [bytes, 1n]) {
      await assert.rejects(client.publish("a", body), { code: "bad_request" });
    }
    await assert.rejects(client.publish("a.*", 1), FanfareError);
    await assert.rejects(client.subscribe(">.a", ignore), { code: "bad_request" });
  });

  test("shares a pattern or an equal view among handlers", PATIENCE, async (t) => {
    const { client, sent } = await setUp(t);
    const views = [{ where: { a: 1, b: 2 } }, { where: { b: 2, a: { $eq: 1 } } }];
    for (const [first, second] of [[{}, {}], views]) {
      const [gone, kept] = [new Inbox(), new Inbox()];
      const leaving = await client.subscribe("t", gone.add, first);
      // Neither call is answered yet, and the delivery comes on the heels of the answer.
      const [staying] = await Promise.all([
        client.subscribe("t", kept.add, second),
        leaving.unsubscribe(),
        client.publish("t", { a: 1, b: 2 }),
      ]);
      await client.publish("t", { a: 1, b: 2, c: 3 });
      assert.deepEqual(await kept.next(), { a: 1, b: 2 });
      assert.equal((await kept.next()).c, 3);
      assert.deepEqual(gone.values, []);
      await staying.unsubscribe();
      await staying.unsubscribe();
      assert.equal(sent.values.splice(0).filter(({ unsub }) => unsub).length, 1);
    }
  });

  test("makes requests and one-ways", PATIENCE, async (t) => {
    const { server, client, errors } = await setUp(t);
    const { client: bob } = await join(t, server.url, { name: "bob & co" });
    const ask = (options = {}) => client.request("bob & co", 1, options);
    await assert.rejects(ask(), { code: "remote", message: /no handler/ });
    bob.onRequest(async (body, { from }) => [body, from]);
    assert.deepEqual(await ask(), [1, "ann"]);
    bob.onRequest(ignore);
    assert.equal(await ask(), null);
    bob.onRequest(() => assert.fail("no such file"));
    await assert.rejects(ask(), { code: "remote", data: { message: "no such file" } });
    bob.onRequest(() => 1n);
    await assert.rejects(ask(), { code: "remote", message: /not a JSON value/ });
    bob.onRequest(() => new Promise(ignore));
    await assert.rejects(ask({ timeoutMs: 0.5 }), { code: "timeout" });
    await assert.rejects(client.request("nobody"), { code: "no_route" });

    const inbox = new Inbox();
    bob.onMessage((body, { from }) => inbox.add([body, from]));
    await client.send("bob & co", "hi");
    assert.deepEqual(await inbox.next(), ["hi", "ann"]);
    await client.send("nobody", "hi");
    assert.equal((await errors.next()).code, "no_route");
  });

  test("is unharmed by callbacks that throw", PATIENCE, async (t) => {
    const { url } = await startServer(t);
    const fail = () => assert.fail("oops");
    const { client, errors } = await join(t, url, { echo: true, onState: fail });
    const inbox = new Inbox();
    for (const handler of [fail, async () => fail(), inbox.add])
      await client.subscribe("a", handler);
    await client.publish("a", 1);
    assert.equal(await inbox.next(), 1);
    for (let count = 0; count < 3; count++) {
      const { code, cause } = await errors.next();
      assert.deepEqual([code, cause.message], ["callback", "oops"]);
    }
  });

  test("closes after the confirms, and fails all else", PATIENCE, async (t) => {
    const { client, states } = await setUp(t);
    client.onRequest(() => new Promise(ignore));
    const open = assert.rejects(client.request("ann"), { code: "closed" });
    await Promise.all([open, client.publish("a", 1), client.close(), client.close()]);
    await assert.rejects(client.publish("a", 1), { code: "closed" });
    await assert.rejects(client.subscribe("a", ignore), { code: "closed" });
    assert.deepEqual(states.values, [{ state: "closed", detail: undefined }]);
  });

  test("subscribes again after a restart, and then resyncs", PATIENCE, async (t) => {
    const { server, client, states, resyncs, sent } = await setUp(t);
    const [plain, view, late] = [new Inbox(), new Inbox(), new Inbox()];
    // It takes the first number, so that the next view has another one after the restart.
    const dropped = await client.subscribe("a", assert.fail, { select: ["x"] });
    await client.subscribe("a", view.add, { select: ["n"] });
    await client.subscribe("a", plain.add);
    await server.kill();
    assert.equal((await states.next()).state, "reconnecting");
    await assert.rejects(client.publish("a", "lost"), {
      code: "disconnected",
      message: /not sent/,
    });
    await dropped.unsubscribe();
    const subscribing = client.subscribe("*", late.add);
    assert.equal((await states.next()).detail.code, "unreachable");

    sent.values.length = 0;
    await server.start();
    await resyncs.next();
    assert.equal(client.state, "connected");
    assert.deepEqual(sent.values.map(({ sub }) => sub).slice(1), ["a", "a", "*"]);
    await Promise.all([subscribing, client.publish("a", { n: 1, x: 2 })]);
    assert.deepEqual(await view.next(), { n: 1 });
    assert.deepEqual(await plain.next(), { n: 1, x: 2 });
    assert.deepEqual(await late.next(), { n: 1, x: 2 });
  });

  test("reports a subscription that is refused on reconnecting", PATIENCE, async (t) => {
    const { server, client, errors, resyncs } = await setUp(t);
    await Promise.all(["a", "b"].map((pattern) => client.subscribe(pattern, ignore)));
    await server.kill();
    await server.start(["--max-subscriptions", "1"]);
    const { code, pattern } = await errors.next();
    assert.deepEqual([code, pattern], ["limit", "b"]);
    await resyncs.next();
  });

  test("does not repeat a subscribe that closed the connection", PATIENCE, async (t) => {
    const { client, resyncs } = await setUp(t, ["--max-message", "2KiB"]);
    await assert.rejects(client.subscribe("a".repeat(3000), ignore), { closeCode: 1009 });
    await resyncs.next();
  });

  test("keeps a subscribe that only followed what closed the connection", PATIENCE, async (t) => {
    const { client } = await setUp(t, ["--max-message", "2KiB"]);
    const refused = assert.rejects(client.publish("a", "a".repeat(3000)), { closeCode: 1009 });
    await Promise.all([refused, client.subscribe("innocent", ignore)]);
  });

  test("refuses what JSON would quietly change", PATIENCE, async (t) => {
    const { client } = await setUp(t);
    for (const value of [new Map(), new Blob([]), ignore, NaN]) {
      await assert.rejects(client.publish("a", value), { code: "bad_request" });
    }
    for (const user of [undefined, { $in: [NaN] }, /^a/]) {
      await assert.rejects(client.subscribe("a", ignore, { where: { user } }), { code: "bad_request" });
    }
  });

  test("notices a frozen server, and sends nothing twice", PATIENCE, async (t) => {
    const server = await startRestartable(t);
    const { client, resyncs, sent } = await join(t, server.url, { pingIntervalMs: 200 });
    server.signal("SIGSTOP");
    // The signal takes a moment to reach every thread, so the first few may be confirmed.
    let count = 0;
    const publishUntilFailure = async () => {
      for (;;) await client.publish("a", ++count);
    };
    await assert.rejects(publishUntilFailure, { code: "disconnected", message: /ping/ });
    server.signal("SIGCONT");
    await resyncs.next();
    assert.equal(sent.values.filter(({ pub }) => pub).length, count);
  });

  test("answers the server's pings", PATIENCE, async (t) => {
    const { client, states } = await setUp(t, ["--ping-interval", "100ms", "--ping-timeout", "1s"]);
    client.onRequest(() => new Promise(ignore));
    await assert.rejects(client.request("ann", 1, { timeoutMs: 1500 }), { code: "timeout" });
    assert.deepEqual(states.values, []);
  });

  test("resyncs on a lapse", PATIENCE, async (t) => {
    const [near, far] = (await startKeyedCluster(t, [[], []])).workers;
    const { client, resyncs, states } = await join(t, near.url);
    const inbox = new Inbox();
    await client.subscribe("a", inbox.add);
    const { client: publisher } = await join(t, far.url);
    while (inbox.values.length === 0) await publisher.publish("a", 1);
    resyncs.values.length = 0;
    await far.program.kill();
    await resyncs.next();
    assert.deepEqual(states.values, []);
  });

  test("signs in by its first message, or says why it cannot", PATIENCE, async (t) => {
    const { url } = await startServer(t, AUTH);
    const token = sign();
    const { sent, urls } = await join(t, url, { getToken: () => token });
    assert.deepEqual([urls, sent.values], [[`${url}/ws?pack=1`], [{ id: 1, token }]]);
    await assert.rejects(connect(url), { code: "unauthorized", message: /getToken/ });
    const expired = { getToken: () => sign({ seconds: -100 }) };
    await assert.rejects(connect(url, expired), { code: "unauthorized", message: /expired/ });
    const failing = { getToken: () => assert.fail("logged out") };
    await assert.rejects(connect(url, failing), { code: "unauthorized", message: /logged out/ });
  });

  test("renews its token despite a failure, and reports what that ends", PATIENCE, async (t) => {
    const { url } = await startServer(t, AUTH);
    const tokens = [
      // It claims a life of a second, so the renewal is soon and yet races with no expiry.
      () => sign({ iat: Date.now() / 1000 + 3600 }),
      () => assert.fail("try later"),
      () => sign({ subscribe: ["a"], seconds: 1e9 }),
    ];
    const subscribed = new Inbox();
    const getToken = async () => {
      if (tokens.length === 1) await subscribed.next();
      return (tokens.shift() ?? assert.fail("a long life overflowed the timer"))();
    };
    const { client, errors, states } = await join(t, url, { getToken, echo: true });
    const inbox = new Inbox();
    await client.subscribe("a", inbox.add);
    await client.subscribe("b", ignore, { select: ["x"] });
    subscribed.add();
    assert.match((await errors.next()).message, /cannot renew.*try later/);
    const { code, pattern } = await errors.next();
    assert.deepEqual([code, pattern], ["forbidden", "b"]);
    await client.publish("a", 1);
    assert.equal(await inbox.next(), 1);
    assert.deepEqual([states.values, errors.values], [[], []]);
  });

  test("gets a fresh token after 4001", PATIENCE, async (t) => {
    const { url } = await startServer(t, AUTH);
    let token = sign({ seconds: 2 });
    const { states, resyncs } = await join(t, url, { getToken: () => token });
    // First the expiry, and then an attempt with the same token.
    for (let count = 0; count < 2; count++)
      assert.equal((await states.next()).detail.closeCode, 4001);
    token = sign();
    await resyncs.next();
  });

  test("stays closed after 4002", PATIENCE, async (t) => {
    const { url, address } = await startServer(t, AUTH);
    const { client, states } = await join(t, url, { getToken: sign });
    const headers = { Authorization: `Bearer ${API_KEY}` };
    await fetch(`http://${address}/api/disconnect/ann`, { method: "POST", headers });
    const { state, detail } = await states.next();
    assert.deepEqual([state, detail.closeCode], ["closed", 4002]);
    await assert.rejects(client.publish("a", 1), { code: "closed" });
  });
});

test("the client bounds what waits for the server", PATIENCE, async (t) => {
  const server = await startRestartable(t);
  const large = await connect(server.url);
  const small = await connect(server.url);
  t.after(() => Promise.all([large.close(), small.close()]));
  server.signal("SIGSTOP");
  const body = "x".repeat(1_000_000);
  const floods = [
    Array.from({ length: 40 }, () => large.publish("a", body)),
    Array.from({ length: 65_537 }, () => small.publish("a", 1)),
  ];
  const settled = Promise.allSettled(floods.flat());
  for (const flood of floods) await assert.rejects(flood[flood.length - 1], { code: "overloaded" });
  await server.kill();
  const codes = (await settled).flatMap((outcome) =>
    "reason" in outcome ? outcome.reason.code : [],
  );
  assert.deepEqual(new Set(codes), new Set(["disconnected", "overloaded"]));
});
