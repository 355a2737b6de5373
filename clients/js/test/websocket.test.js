// Our own WebSocket, against framing that a proxy may produce and the server does not.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { NodeWebSocket } from "../node/websocket.js";
import { PATIENCE } from "./support.js";

/** @import { AddressInfo } from "node:net" */

const CLOSE = [0x88, 4, 0x0f, 0xa1, 0x6e, 0x6f];

for (const [name, bytes, expected] of /** @type {[string, number[], string[]][]} */ ([
  [
    "fragments, cut within a character and by a ping",
    [0x01, 1, 0xc3, 0x89, 0, 0x80, 126, 0, 1, 0xa9, 0x81, 0, ...CLOSE],
    ["é", "", "4001 no"],
  ],
  ["an endless length", [0x81, 127, ...Array(8).fill(0x7f)], ["1006 a message is too large"]],
  ["a binary frame", [0x82, 0], ["1006 the server sent a frame that is not text"]],
  ["a cut in a frame", [0x81, 5, 0x61], ["1006 "]],
])) {
  test(`the WebSocket copes with ${name}`, PATIENCE, async (t) => {
    const server = createServer().listen(0, "127.0.0.1");
    t.after(() => server.close());
    server.on("upgrade", async ({ headers }, socket) => {
      const key = `${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
      const accept = createHash("sha1").update(key).digest("base64");
      socket.on("error", () => {}).resume();
      socket.write("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n");
      socket.write(`Sec-WebSocket-Accept: ${accept}\r\n\r\n`);
      for (const byte of bytes) {
        socket.write(Buffer.of(byte));
        await new Promise(setImmediate);
      }
      socket.end();
    });
    await once(server, "listening");

    const { port } = /** @type {AddressInfo} */ (server.address());
    const socket = new NodeWebSocket(`ws://127.0.0.1:${port}`);
    /** @type {string[]} */
    const events = [];
    socket.onmessage = ({ data }) => events.push(data);
    await new Promise((resolve) => {
      socket.onclose = ({ code, reason }) => resolve(events.push(`${code} ${reason}`));
    });
    assert.deepEqual(events, expected);
  });
}
