// A real browser as a client, beside the command line.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { connectFrom, followFrom, startBrowser } from "./support/browser.js";
import { FANFARE, PATIENCE, Program, startServer } from "./support/index.js";
import { redisCli, startServerWithRedisDoor } from "./support/redis.js";

const browser = await startBrowser();
after(() => browser.close());

/**
 * A new page with a WebSocket.
 * @param {string} url
 */
async function connect(url) {
  return connectFrom(await browser.openPage(), url);
}

/**
 * @param {string} url
 * @param {string} pattern
 */
async function subscribe(url, pattern) {
  const page = await connect(url);
  await page.send(JSON.stringify({ id: 1, sub: pattern }));
  assert.deepEqual(await page.receiveJson(), { id: 1 });
  return page;
}

test("two pages exchange messages through /ws", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const ann = await subscribe(`${url}/ws?client=ann`, "chat.*");
  const bob = await subscribe(`${url}/ws?client=bob`, "chat.>");

  await ann.send(JSON.stringify({ pub: "chat.a", b: { text: "héllo 🎺" } }));
  assert.deepEqual(await bob.receiveJson(), { t: "chat.a", from: "ann", b: { text: "héllo 🎺" } });

  // Chromium sends a message of this size in fragments.
  const long = "🎺 fanfare ".repeat(40_000);
  await bob.send(JSON.stringify({ pub: "chat.b", b: long }));
  assert.deepEqual(await ann.receiveJson(), { t: "chat.b", from: "bob", b: long });
});

test("two pages exchange text and binary through a room", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const ann = await connect(`${url}/room/lobby`);
  const bob = await connect(`${url}/room/lobby`);

  await ann.send("héllo 🎺");
  assert.equal(await bob.receive(), "héllo 🎺");
  await bob.send([1, 2, 3]);
  assert.deepEqual(await ann.receive(), [1, 2, 3]);
});

test("fanfare pub reaches a page", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const page = await subscribe(`${url}/ws`, "news.*");

  await new Program(t, FANFARE, ["pub", "--url", url, "news.a", '{"n":1}']).succeeded();
  assert.deepEqual(await page.receiveJson(), { t: "news.a", b: { n: 1 } });

  const input = "plain text\n[2]\n";
  await new Program(t, FANFARE, ["pub", "--url", url, "news.b"], { input }).succeeded();
  assert.deepEqual(await page.receiveJson(), { t: "news.b", b: "plain text" });
  assert.deepEqual(await page.receiveJson(), { t: "news.b", b: [2] });
});

test("a page reaches fanfare sub", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const sub = new Program(t, FANFARE, ["sub", "--url", url, "--count", "1", "news.*"]);
  await sub.printed("stderr", /subscribed to news\.\*/);

  const page = await connect(`${url}/ws?client=ann`);
  await page.send(JSON.stringify({ pub: "news.a", b: { n: 1 } }, null, 2));

  const output = await sub.succeeded();
  assert.match(output, /^[^\n]+\n$/, "one line, though the body had several");
  assert.deepEqual(JSON.parse(output), { t: "news.a", from: "ann", b: { n: 1 } });
});

// A browser drops its connection at the first text message that is not UTF-8.
test("pages stay connected after byte 0xFF and a lone surrogate escape", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const subscriber = await subscribe(`${url}/ws`, "odd");
  const member = await connect(`${url}/room/odd`);
  const packedMember = await connect(`${url}/room/odd?pack=1`);
  const publishers = await browser.openPage();
  const roomPublisher = await connectFrom(publishers, `${url}/room/odd`);
  const jsonPublisher = await connectFrom(publishers, `${url}/ws`);

  /**
   * @param {object} delivery
   * @param {string | number[]} inRoom
   */
  async function assertReceived(delivery, inRoom) {
    assert.deepEqual(await subscriber.receiveJson(), { t: "odd", ...delivery });
    assert.deepEqual(await member.receive(), inRoom);
    assert.deepEqual(await packedMember.receive(), inRoom);
  }

  await roomPublisher.send([0xff]);
  await assertReceived({ b64: "/w==" }, [0xff]);
  await jsonPublisher.send(String.raw`{"pub":"odd","b":"a\ud800b"}`);
  await assertReceived({ b: "a\ud800b" }, "a\ufffdb");
  await jsonPublisher.send('{"pub":"odd","b":"still here"}');
  await assertReceived({ b: "still here" }, "still here");
});

test("redis-cli reaches an EventSource on a page of another origin", PATIENCE, async (t) => {
  const { address, port } = await startServerWithRedisDoor(t);
  const page = await browser.openPage();
  t.after(() => page.close());
  const url = `http://${address}/sse?topic=news.*`;
  assert.notEqual(new URL(page.url()).origin, new URL(url).origin);
  const receive = await followFrom(page, url);

  /** @param {string | Buffer} payload */
  async function publish(payload) {
    assert.equal(await redisCli(t, port, ["-x", "publish", "news.a"], payload).succeeded(), "1\n");
  }

  await publish('{\r\n  "text": "héllo 🎺"\n}');
  assert.deepEqual(await receive(), { t: "news.a", b: { text: "héllo 🎺" } });
  await publish("one\n\ndata: two");
  assert.deepEqual(await receive(), { t: "news.a", b: "one\n\ndata: two" });
  await publish(Buffer.from([0xff]));
  assert.deepEqual(await receive(), { t: "news.a", b64: "/w==" });
});
