// The console, in a real browser and as the server serves it.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { after, test } from "node:test";

import { API_KEY, AUTH, SECRET, makeToken, openClient } from "./support/access.js";
import { startBrowser } from "./support/browser.js";
import { FANFARE, PATIENCE, Program, startServer } from "./support/index.js";

/** @import { TestContext } from "node:test" */

const MAX_ROWS = 100;

const browser = await startBrowser();
after(() => browser.close());

/**
 * @param {TestContext} t
 * @param {string} address
 */
async function openConsole(t, address) {
  const page = await browser.openPage();
  t.after(() => page.close());
  /** @type {string[]} */
  const faults = [];
  /** @param {string} url */
  const checkUrl = (url) => {
    const { host, search } = new URL(url);
    if (host !== address || /token|key/.test(search)) faults.push(`a request for ${url}`);
  };
  page.on("request", (request) => checkUrl(request.url()));
  page.on("websocket", (socket) => checkUrl(socket.url()));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => {
    if (/Content.Security.Policy/i.test(line.text())) faults.push(line.text());
  });
  const response = await page.goto(`http://${address}/`);
  assert.match(response?.headers()["content-security-policy"] ?? "", /default-src 'self'/);

  /**
   * Waits until an element is visible and has the text.
   * @param {string} selector
   * @param {string | RegExp} hasText
   */
  const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  /**
   * Fills in fields by their ids, and presses a button.
   * @param {string} name
   * @param {Record<string, string>} [fields]
   */
  async function press(name, fields = {}) {
    for (const [id, value] of Object.entries(fields)) await page.fill(`#${id}`, value);
    await page.getByRole("button", { name, exact: true }).click();
  }
  /** @param {Record<string, string>} [fields] */
  async function subscribe(fields) {
    await press("Subscribe", fields);
    await shows("#subscribe-result", /^Subscribed/);
  }
  return { page, faults, shows, press, subscribe };
}

test("figures appear, and the defaults deliver a message in two clicks", PATIENCE, async (t) => {
  const { address, program } = await startServer(t, ["--memory-limit", "256MiB"]);
  const { faults, shows, press, subscribe } = await openConsole(t, address);

  await subscribe();
  await press("Publish");
  await shows("#feed .body", "Hello, Fanfare");
  await press("Request");
  await shows("#request-result", '{"echo": "ping"}');

  await shows("#connections", /1 subscription\b/);
  await shows("#deliveries strong", /\d/);
  await shows("#batching strong", /\d/);
  await shows("#cores-summary", "on 2 cores");
  await shows("#memory-summary", "of 256 MiB");
  await shows("#nodes-summary", "Single node");

  await program.kill();
  await shows("#server-notice", "unreachable");
  await shows("#client-state", "Reconnecting");
  assert.deepEqual(faults, []);
});

test("it filters, publishes and requests, and shows errors in place", PATIENCE, async (t) => {
  const { address, url } = await startServer(t);
  const { page, faults, shows, press, subscribe } = await openConsole(t, address);

  await press("Subscribe", { where: "{" });
  await shows("#subscribe-result", "Where is not JSON");
  await press("Subscribe", { where: '{"n":{"$near":1}}' });
  await shows("#subscribe-result", "bad_request");
  await subscribe({ where: '{"n":{"$gt":1}}', select: "n, kept" });
  await press("Publish", { message: '{"n":1}' });
  await press("Publish", { message: '{"n":2,"kept":true,"other":0}' });
  await shows("#feed .body", "kept");
  assert.deepEqual(await page.locator("#feed .body").allTextContents(), ['{"n": 2, "kept": true}']);
  await press("Publish", { topic: "demo.*" });
  await shows("#publish-result", "bad_request");

  await press("Request", { callee: "bob", question: "not {JSON" });
  await shows("#request-result", "no_route");
  const bob = await openClient(t, `${url}/ws?client=bob`);
  await bob.ask({ ping: true });
  await press("Request");
  const { oid, b } = await bob.next();
  assert.equal(b, "not {JSON");
  bob.ask({ id: undefined, oid, b: [42] });
  await shows("#request-result", "[42]");
  assert.deepEqual(faults, []);
});

test("markup stays text, and rows stay bounded in a burst", PATIENCE, async (t) => {
  const { address, url } = await startServer(t);
  const { page, faults, shows, press, subscribe } = await openConsole(t, address);
  await subscribe();
  await subscribe({ pattern: "demo.*" });

  const markup = "<img src=x onerror=alert(1)><b>bold</b>";
  const sender = await openClient(t, `${url}/ws?client=${encodeURIComponent(markup)}`);
  await sender.ask({ pub: `demo.${markup}`, b: markup + "x".repeat(100_000) });
  for (const part of ["topic", "from", "body"]) await shows(`#feed .${part}`, markup);
  assert.equal(await page.locator("main :is(img, b)").count(), 0);
  assert.match(`${await page.textContent("#feed .body")}`, /^.{400}…$/);

  await press("Pause");
  const input = Array.from({ length: 20_000 }, (_, index) => `${index + 1}\n`).join("");
  await new Program(t, FANFARE, ["pub", "--url", url, "demo.burst"], { input }).succeeded();
  await shows("#feed-count", "20,001 received, 20,000 not shown");
  assert.equal(await page.locator("#feed li").count(), 1);
  await press("Resume");
  await shows("#feed-count", "20,001 received, 19,900 not shown");
  const newest = Array.from({ length: MAX_ROWS }, (_, index) => `${20_000 - index}`);
  assert.deepEqual(await page.locator("#feed .body").allTextContents(), newest);

  await press("Clear");
  await shows(".empty", "No messages yet");
  assert.deepEqual(faults, []);
});

/** `fanfare token` makes none that is past its time. */
function expiredToken() {
  const parts = [{ alg: "HS256" }, { exp: 1 }].map((part) => Buffer.from(JSON.stringify(part)));
  const signed = parts.map((part) => part.toString("base64url")).join(".");
  return `${signed}.${createHmac("sha256", SECRET).update(signed).digest("base64url")}`;
}

test("with auth on, a token opens the panel and a key the figures", PATIENCE, async (t) => {
  const { address } = await startServer(t, AUTH);
  const { page, faults, shows, press, subscribe } = await openConsole(t, address);
  const token = await makeToken(t, ["--client", "ann", "--subscribe", "demo.>"]);

  await press("Use key", { key: "wrong" });
  await shows("#key-result", "does not accept");
  await press("Use key", { key: API_KEY });
  await shows("#nodes-summary", "Single node");
  await press("Sign out");
  await shows("#server-state", "Needs a key");

  await press("Use token", { token: `${token.slice(0, token.lastIndexOf("."))}.AAAA` });
  await shows("#token-result", "Not accepted");
  await press("Use token", { token: expiredToken() });
  await shows("#token-result", "has expired");
  await press("Use token", { token });
  await subscribe();
  await press("Publish");
  await shows("#publish-result", "forbidden");

  await page.reload();
  await shows("#client-state", "Connected as ann");
  assert.equal(await page.isVisible("#overview"), false);
  assert.deepEqual(await page.evaluate("[localStorage.length, document.cookie]"), [0, ""]);
  assert.deepEqual(faults, []);
});
