// Node's `ws` as a client.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import { test } from "node:test";

import { WebSocket } from "ws";

import { PATIENCE, startServer } from "./support/index.js";

const RECORD_SEPARATOR = "\x1e";

/**
 * @param {string} url
 * @param {string[]} [protocols]
 * @param {import("ws").ClientOptions} [options]
 */
async function connect(url, protocols, options) {
  const socket = new WebSocket(url, protocols, options);
  const messages = on(socket, "message", { close: ["close"] });
  /** @type {Promise<number>} */
  const closeCode = new Promise((resolve) => socket.once("close", resolve));
  await once(socket, "open");

  /** @returns {Promise<string | Buffer>} A string for a text message, and bytes for a binary one. */
  async function receive() {
    const { done, value } = await messages.next();
    if (done) assert.fail(`closed with ${await closeCode} while a message was expected`);
    const [data, isBinary] = value;
    return isBinary ? data : data.toString();
  }

  async function receiveText() {
    const message = await receive();
    assert.ok(typeof message === "string", "expected a text message");
    return message;
  }

  async function receiveJson() {
    return JSON.parse(await receiveText());
  }

  let lastId = 0;
  /**
   * Sends a command, and requires the next message to be its acknowledgement.
   * @param {object} fields
   */
  async function command(fields) {
    const id = ++lastId;
    socket.send(JSON.stringify({ id, ...fields }));
    assert.deepEqual(await receiveJson(), { id });
  }

  return { socket, closeCode, receive, receiveText, receiveJson, command };
}

test("ws subscribes, publishes and unsubscribes on /ws", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const ann = await connect(`${url}/ws?client=ann`);
  const bob = await connect(`${url}/ws`);
  await bob.command({ sub: "chat.*" });
  await bob.command({ sub: "news" });

  await ann.command({ pub: "chat.a", b: { text: "héllo 🎺" } });
  assert.deepEqual(await bob.receiveJson(), { t: "chat.a", from: "ann", b: { text: "héllo 🎺" } });

  await bob.command({ unsub: "chat.*" });
  await ann.command({ pub: "chat.a", b: "unwanted" });
  await ann.command({ pub: "news", b: "wanted" });
  assert.deepEqual(await bob.receiveJson(), { t: "news", from: "ann", b: "wanted" });
});

test("ws exchanges text and binary in a room, and hears itself only with echo", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const ann = await connect(`${url}/room/r`);
  const bob = await connect(`${url}/room/r?echo=1`);

  // One size for each form of a frame's length. The bytes are valid UTF-8, yet must stay binary.
  for (const size of [0, 125, 126, 65_535, 65_536]) {
    for (const message of ["".padEnd(size, "text"), Buffer.alloc(size, "bytes")]) {
      ann.socket.send(message);
      assert.deepEqual(await bob.receive(), message);
    }
  }

  bob.socket.send("from bob");
  assert.equal(await ann.receive(), "from bob");
  assert.equal(await bob.receive(), "from bob");
});

test("ws passes messages between a room and /ws", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const member = await connect(`${url}/room/r`);
  const client = await connect(`${url}/ws`);
  await client.command({ sub: "r" });

  member.socket.send('{"n":1}');
  member.socket.send(Buffer.from([0xff, 0x00]));
  assert.deepEqual(await client.receiveJson(), { t: "r", b: { n: 1 } });
  assert.deepEqual(await client.receiveJson(), { t: "r", b64: "/wA=" });

  await client.command({ pub: "r", b: 'a "string"' });
  assert.equal(await member.receive(), 'a "string"');
});

test("ws receives a burst whole and in order with pack=1", PATIENCE, async (t) => {
  const { url } = await startServer(t);
  const publisher = await connect(`${url}/room/r`);
  const member = await connect(`${url}/room/r?pack=1`);
  const client = await connect(`${url}/ws?pack=1`);

  /** @param {number} count */
  async function receiveItems(count) {
    const items = [];
    while (items.length < count) {
      const [before, ...packed] = (await client.receiveText()).split(RECORD_SEPARATOR);
      assert.equal(before, "", "each item is preceded by 0x1E");
      items.push(...packed.map((item) => JSON.parse(item)));
    }
    return items;
  }
  client.socket.send('{"id":1,"sub":"r"}');
  assert.deepEqual(await receiveItems(1), [{ id: 1 }]);

  const bodies = Array.from({ length: 1000 }, (_, n) => `message ${n};`);
  for (const body of bodies) publisher.socket.send(body);

  assert.deepEqual(await receiveItems(bodies.length), bodies.map((b) => ({ t: "r", b })));
  const expected = bodies.join("");
  let joined = "";
  while (joined.length < expected.length) joined += await member.receiveText();
  assert.equal(joined, expected);
});

for (const path of ["/ws", "/room/r"]) {
  const isRoom = path !== "/ws";

  /**
   * What to send on `path` so that the members of room `r` get `text`.
   * @param {string} text
   */
  const publishing = (text) => (isRoom ? text : JSON.stringify({ pub: "r", b: text }));

  test(`ws sends fragments on ${path}, with a ping inside a character`, PATIENCE, async (t) => {
    const { url } = await startServer(t);
    const member = await connect(`${url}/room/r`);
    const { socket } = await connect(url + path);
    const bytes = Buffer.from(publishing("a 🎺 sounds"));
    const split = bytes.indexOf("🎺") + 2;

    socket.send(bytes.subarray(0, split), { binary: false, fin: false });
    socket.ping("are you there?");
    const [pong] = await once(socket, "pong");
    assert.equal(pong.toString(), "are you there?");
    socket.send(bytes.subarray(split), { binary: false, fin: true });

    assert.equal(await member.receive(), "a 🎺 sounds");
  });

  test(`ws gets the fanfare subprotocol on ${path}, and no other`, PATIENCE, async (t) => {
    const { url } = await startServer(t);
    assert.equal((await connect(url + path, ["chat", "fanfare"])).socket.protocol, "fanfare");
    assert.equal((await connect(url + path)).socket.protocol, "");
    await assert.rejects(connect(url + path, ["chat"]), /Server sent no subprotocol/);
  });

  test(`ws offers permessage-deflate on ${path} and goes on without it`, PATIENCE, async (t) => {
    const { url } = await startServer(t);
    const member = await connect(`${url}/room/r`);
    const { socket } = await connect(url + path, [], { perMessageDeflate: { threshold: 0 } });
    assert.equal(socket.extensions, "");

    const text = "compressible ".repeat(1000);
    socket.send(publishing(text));
    assert.equal(await member.receive(), text);
  });

  test(`ws has its last message delivered and its close code echoed on ${path}`, PATIENCE, async (t) => {
    const { url } = await startServer(t);
    const member = await connect(`${url}/room/r`);
    const leaver = await connect(url + path);

    leaver.socket.send(publishing("goodbye"));
    leaver.socket.close(4321, "done");
    assert.equal(await leaver.closeCode, 4321);
    assert.equal(await member.receive(), "goodbye");
  });

  test(`ws is told 1009 for a message over the limit on ${path}`, PATIENCE, async (t) => {
    const { url } = await startServer(t, ["--max-message", "1KiB"]);
    const { socket, closeCode } = await connect(url + path);

    // Large enough to be still arriving when the server closes, where a reset would lose the code.
    socket.send(publishing("x".repeat(1 << 20)));
    assert.equal(await closeCode, 1009);
  });
}

test("ws answers the server's pings", PATIENCE, async (t) => {
  const { url } = await startServer(t, ["--ping-interval", "100ms"]);
  const client = await connect(`${url}/ws`);

  // The second ping is sent only if the first one's pong was understood.
  await once(client.socket, "ping");
  await once(client.socket, "ping");
  await client.command({ ping: true });
});
