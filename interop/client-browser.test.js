// The JavaScript client in Chromium, as the server itself serves it.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { AUTH } from "./support/access.js";
import { startBrowser } from "./support/browser.js";
import { Inbox, sign, startRestartable } from "./support/client.js";
import { PATIENCE, startServer } from "./support/index.js";

/** @import { TestContext } from "node:test" */
/** @import * as Fanfare from "../clients/js/client.js" */

const browser = await startBrowser();
after(() => browser.close());

/**
 * Opens a page whose client is subscribed to `chat.*`.
 * @param {TestContext} t
 * @param {string} address
 * @param {{ name?: string, getToken?: () => string | Promise<string>, isOwnPage?: boolean }} options
 *   `isOwnPage` takes a page from the server's own origin, with relative URLs.
 */
async function openPage(t, address, { name, getToken, isOwnPage }) {
  const page = await browser.openPage();
  t.after(() => page.close());
  if (isOwnPage) await page.goto(`http://${address}/healthz`);
  const events = new Inbox();
  await page.exposeFunction("record", events.add);
  if (getToken) await page.exposeFunction("getToken", getToken);
  const client = await page.evaluateHandle(
    async ({ base, name }) => {
      const { record, getToken } = /** @type {any} */ (globalThis);
      /** @type {typeof Fanfare} */
      const { connect } = await import(`${base}fanfare.js`);
      const client = await connect(base, {
        name,
        getToken,
        onResync: () => record("resync"),
        onError: ({ code, pattern }) => record({ code, pattern }),
      });
      await client.subscribe("chat.*", (body, { topic, from }) => record({ topic, from, body }));
      return client;
    },
    { base: isOwnPage ? "/" : `http://${address}/`, name },
  );
  /** @param {string} body */
  const say = (body) => client.evaluate((client, body) => client.publish("chat.a", body), body);
  return { events, say };
}

test("/fanfare.js stands alone, and exports only the public names", PATIENCE, async (t) => {
  const { address } = await startServer(t);
  const page = await browser.openPage();
  t.after(() => page.close());
  const names = await page.evaluate(async (url) => {
    // Nothing relative can be imported from a blob.
    const copy = URL.createObjectURL(await (await fetch(url)).blob());
    return Object.keys(await import(copy));
  }, `http://${address}/fanfare.js`);
  assert.deepEqual(names, ["Client", "FanfareError", "GiveUpError", "connect", "follow", "rawJson"]);
});

test("two pages exchange messages, before and after a restart", PATIENCE, async (t) => {
  const server = await startRestartable(t);
  const [ann, bob] = await Promise.all([
    openPage(t, server.address, { name: "ann" }),
    openPage(t, server.address, { name: "bob", isOwnPage: true }),
  ]);
  async function exchange() {
    await ann.say("héllo 🎺");
    assert.deepEqual(await bob.events.next(), { topic: "chat.a", from: "ann", body: "héllo 🎺" });
    await bob.say("hi");
    assert.deepEqual(await ann.events.next(), { topic: "chat.a", from: "bob", body: "hi" });
  }
  await exchange();
  await server.kill();
  await server.start();
  for (const { events } of [ann, bob]) assert.equal(await events.next(), "resync");
  await exchange();
});

test("a page renews its token on the same connection", PATIENCE, async (t) => {
  const { address } = await startServer(t, AUTH);
  // The first claims a life of a second. The next grants less, which shows that it was taken.
  const tokens = new Inbox();
  tokens.add(sign({ iat: Date.now() / 1000 + 3600 }));
  const { events, say } = await openPage(t, address, { getToken: () => tokens.next() });
  tokens.add(sign({ subscribe: [] }));
  assert.deepEqual(await events.next(), { code: "forbidden", pattern: "chat.*" });
  await say("still here");
  assert.deepEqual(events.values, []);
});

/**
 * Opens a page whose client never pings by itself, and whose timers run only when the test says.
 * @param {TestContext} t
 * @param {string} address
 */
async function openPausedPage(t, address) {
  const page = await browser.openPage();
  t.after(() => page.close());
  const states = new Inbox();
  await page.exposeFunction("record", states.add);
  await page.clock.install({ time: 0 });
  await page.clock.pauseAt(3_600_000);
  const client = await page.evaluateHandle(async (base) => {
    const { record } = /** @type {any} */ (globalThis);
    /** @type {typeof Fanfare} */
    const { connect } = await import(`${base}fanfare.js`);
    return connect(base, {
      pingIntervalMs: 3_600_000,
      onState: (state, detail) => record(detail ? `${state}: ${detail.code}` : state),
    });
  }, `http://${address}/`);
  assert.equal(await states.next(), "connected");
  /** @param {string} name */
  const announce = (name) =>
    page.evaluate((name) => globalThis.document.dispatchEvent(new Event(name, { bubbles: true })), name);
  return { page, client, states, announce };
}

test("a page reports that it is offline, and returns, with no timer", PATIENCE, async (t) => {
  const { page, states } = await openPausedPage(t, (await startServer(t)).address);
  const session = await page.context().newCDPSession(page);
  // Without a latency, Chromium would go by the machine's own network, and there may be none.
  const conditions = { latency: 1, downloadThroughput: -1, uploadThroughput: -1 };
  /** @param {boolean} offline */
  const setOffline = (offline) => session.send("Network.emulateNetworkConditions", { offline, ...conditions });
  await setOffline(false);
  await setOffline(true);
  assert.equal(await states.next(), "reconnecting: offline");
  await setOffline(false);
  assert.equal(await states.next(), "connected");
});

for (const event of ["online", "visibilitychange"]) {
  test(`on ${event}, a page keeps a live connection and replaces a dead one`, PATIENCE, async (t) => {
    const server = await startRestartable(t);
    const { page, client, states, announce } = await openPausedPage(t, server.address);
    await announce(event);
    // Answers keep their order, so this confirm follows the answer to the probe.
    await client.evaluate((client) => client.publish("a", 1));
    await page.clock.runFor(60_000);
    assert.equal(await client.evaluate((client) => client.state), "connected");

    server.signal("SIGSTOP");
    // The signal takes a moment to reach every thread, so the first probes may be answered.
    while ((await client.evaluate((client) => client.state)) === "connected") {
      await announce(event);
      await page.clock.runFor(3_000);
    }
    assert.equal(await states.next(), "reconnecting: disconnected");
    server.signal("SIGCONT");
    await announce(event);
    assert.equal(await states.next(), "connected");

    await client.evaluate((client) => client.close());
    await announce("offline");
    await announce(event);
    assert.deepEqual([await states.next(), states.values], ["closed", []]);
  });
}
