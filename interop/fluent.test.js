// Fluent's own client libraries, unchanged, as senders.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import { test } from "node:test";

import { EventTime, FluentClient, FluentSocketEvent } from "@fluent-org/logger";
import { WebSocket } from "ws";

import { certify } from "./support/access.js";
import { PATIENCE, python, startServer } from "./support/index.js";
import { HOST } from "./support/redis.js";

/** @import { TestContext } from "node:test" */

const TEXT = "héllo 🎺";
const SECONDS = 1_700_000_000;
const KEY = "a shared key";
const MODES = /** @type {const} */ ([
  "Message",
  "Forward",
  "PackedForward",
  "CompressedPackedForward",
]);

/**
 * Starts a server with its Fluent door, and a subscriber to all logs.
 * @param {TestContext} t
 * @param {string[]} flags
 */
async function start(t, flags) {
  const { program, url } = await startServer(t, ["--fluent-listen", `${HOST}:0`, ...flags]);
  const [, port] = await program.printed("stderr", /for Fluent senders address=\S+:(\d+)\s/);
  const socket = new WebSocket(`${url}/ws`);
  t.after(() => socket.terminate());
  const frames = on(socket, "message");
  const next = async () => JSON.parse((await frames.next()).value[0]);
  await once(socket, "open");
  socket.send(JSON.stringify({ id: 1, sub: "logs.>" }));
  assert.equal((await next()).id, 1);
  return { program, port: Number(port), next };
}

/**
 * One connection, which a slow machine does not time out, so that no retry hides a refusal.
 * @param {number} port
 */
const socketTo = (port) => ({ host: HOST, port, disableReconnect: true, timeout: -1 });

/** @param {string} sharedKey */
const security = (sharedKey) => ({ clientHostname: "shipper", sharedKey });

for (const hasKey of [false, true]) {
  const name = `@fluent-org/logger sends in each mode, ${hasKey ? "with" : "without"} a key`;
  test(name, PATIENCE, async (t) => {
    const { port, next } = await start(t, hasKey ? ["--fluent-key", KEY] : []);
    const records = Array.from({ length: 200 }, (_, n) => ({ n, text: TEXT, list: [1.5, null] }));
    for (const eventMode of MODES) {
      for (const ack of [undefined, { ackTimeout: PATIENCE.timeout }]) {
        const client = new FluentClient("logs", {
          eventMode,
          ack,
          security: hasKey ? security(KEY) : undefined,
          socket: socketTo(port),
        });
        await client.connect();
        const time = ack ? new EventTime(SECONDS, 250_000_000) : SECONDS * 1000;
        // With `ack`, each of these waits for the acknowledgement of its chunk.
        await Promise.all(records.map((record) => client.emit(eventMode, record, time)));
        for (const body of records) {
          const ts = ack ? SECONDS + 0.25 : SECONDS;
          assert.deepEqual(await next(), { t: `logs.${eventMode}`, ts, b: body });
        }
        await client.disconnect();
      }
    }
  });
}

test("@fluent-org/logger sends over TLS", PATIENCE, async (t) => {
  const { flags, ca } = await certify(t);
  const { port, next } = await start(t, ["--fluent-key", KEY, ...flags, "--tls-on", "fluent"]);
  const client = new FluentClient("logs", {
    ack: { ackTimeout: PATIENCE.timeout },
    security: security(KEY),
    socket: { ...socketTo(port), tls: { ca } },
  });
  await client.connect();
  await client.emit("tls", { text: TEXT }, SECONDS * 1000);
  assert.deepEqual(await next(), { t: "logs.tls", ts: SECONDS, b: { text: TEXT } });
  await client.disconnect();
});

test("@fluent-org/logger is told that its key is wrong", PATIENCE, async (t) => {
  const { program, port } = await start(t, ["--fluent-key", KEY]);
  const socket = socketTo(port);
  const client = new FluentClient("logs", { security: security("another"), socket });
  const refusal = new Promise((resolve) => client.socketOn(FluentSocketEvent.ERROR, resolve));
  await client.connect();
  assert.match((await refusal).message, /wrong shared key/);
  await program.printed("stderr", /its shared key is none of --fluent-key/);
});

test("fluent-logger sends from its senders and its log handler", PATIENCE, async (t) => {
  const { port, next } = await start(t, []);
  await python(t, "fluent/fluent_logger_py.py", [`${port}`]).succeeded();
  // Each came on a connection of its own, so they have no order.
  const deliveries = [await next(), await next(), await next(), await next()];
  const topic = "logs.python";
  assert.deepEqual(
    deliveries.sort((one, other) => one.b.n - other.b.n),
    [
      { t: topic, ts: SECONDS, b: { n: 0, text: TEXT } },
      { t: topic, ts: SECONDS + 0.5, b: { n: 1, text: TEXT } },
      { t: topic, ts: SECONDS + 0.5, b: { n: 2, text: TEXT } },
      { t: topic, ts: 7, b: { n: 3, level: "ERROR" } },
    ],
  );
});
