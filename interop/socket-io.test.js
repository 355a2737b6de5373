// Two Socket.IO servers, joined through Fanfare by their Redis adapter.

import assert from "node:assert/strict";
import { EventEmitter, on, once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { createAdapter, createShardedAdapter } from "@socket.io/redis-adapter";
import { Redis } from "ioredis";
import { createClient } from "redis";
import { Server } from "socket.io";
import { io } from "socket.io-client";

import { PATIENCE } from "./support/index.js";
import { HOST, startServerWithRedisDoor } from "./support/redis.js";

/** @import { AddressInfo } from "node:net" */
/** @import { Socket } from "socket.io" */

/** @typedef {{ ping(): Promise<unknown>, quit(): Promise<unknown> }} RedisClient */

/** @type {Record<string, (port: number) => Promise<RedisClient>>} */
const LIBRARIES = {
  ioredis: async (port) => new Redis({ host: HOST, port }),
  "node-redis": (port) => createClient({ socket: { host: HOST, port } }).connect(),
};
const ADAPTERS = { plain: createAdapter, sharded: createShardedAdapter };

/**
 * Starts a Socket.IO server with one client, who is in the room of its own name.
 * @param {string} name
 * @param {(typeof ADAPTERS)[keyof typeof ADAPTERS]} adapt
 * @param {() => Promise<RedisClient>} connect
 * @param {(() => Promise<unknown>)[]} closers
 */
async function startNode(name, adapt, connect, closers) {
  const [publisher, subscriber] = [await connect(), await connect()];
  const http = createServer();
  const server = new Server(http, { adapter: adapt(publisher, subscriber) });
  await once(http.listen(0, HOST), "listening");
  const { port } = /** @type {AddressInfo} */ (http.address());

  const client = io(`http://${HOST}:${port}`, { transports: ["websocket"], reconnection: false });
  closers.push(async () => {
    client.close();
    await server.close();
    await subscriber.ping();
    await Promise.all([publisher.quit(), subscriber.quit()]);
  });
  const events = new EventEmitter();
  const queue = on(events, "event");
  client.onAny((...event) => events.emit("event", ...event));

  /** @type {Socket} */
  const socket = await new Promise((resolve) => server.once("connection", resolve));
  socket.data = { name };
  await socket.join(name);
  // The adapter does not wait for its subscriptions, but this is answered after them.
  await subscriber.ping();
  return { server, receive: async () => (await queue.next()).value };
}

for (const [library, connect] of Object.entries(LIBRARIES)) {
  for (const [adapter, adapt] of Object.entries(ADAPTERS)) {
    test(`Socket.IO's ${adapter} adapter joins two servers with ${library}`, PATIENCE, async (t) => {
      /** @type {(() => Promise<unknown>)[]} */
      const closers = [];
      // Hooks run in order, and the adapters must leave while Fanfare is still there.
      t.after(() => Promise.all(closers.map((close) => close())));
      const { port } = await startServerWithRedisDoor(t);
      const ann = await startNode("ann", adapt, () => connect(port), closers);
      const bob = await startNode("bob", adapt, () => connect(port), closers);

      const body = { text: "héllo 🎺", bytes: Buffer.from([0, 0xff]) };
      for (const { server } of [ann, bob]) {
        server.emit("all", body);
        assert.deepEqual(await ann.receive(), ["all", body]);
        assert.deepEqual(await bob.receive(), ["all", body]);
      }

      ann.server.to("nobody").emit("room", "for nobody");
      ann.server.to("bob").emit("room", "for bob");
      assert.deepEqual(await bob.receive(), ["room", "for bob"]);
      bob.server.to("ann").emit("room", "for ann");
      assert.deepEqual(await ann.receive(), ["room", "for ann"]);

      for (const { server } of [ann, bob]) {
        const everyone = await server.fetchSockets();
        assert.deepEqual(everyone.map(({ data }) => data.name).sort(), ["ann", "bob"]);
        const inRoom = await server.in("bob").fetchSockets();
        assert.deepEqual(inRoom.map(({ data }) => data.name), ["bob"]);
      }
    });
  }
}
