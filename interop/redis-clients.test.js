// Redis's clients, unchanged, as publishers and as subscribers.

import assert from "node:assert/strict";
import { EventEmitter, on, once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";

import { Redis } from "ioredis";
import { createClient } from "redis";

import { PATIENCE, Program } from "./support/index.js";
import {
  HOST,
  REDIS_TOOLS,
  multibulk,
  redisCli,
  startServerWithRedisDoor,
} from "./support/redis.js";

const TEXT = "héllo 🎺";
const BYTES = Buffer.from([0, 0xff, 13, 10]);
const NUMBERS = Array.from({ length: 500 }, (_, number) => `${number}`);

/** A listener, and the means to check the arguments of its calls in order. */
function inbox() {
  const calls = new EventEmitter();
  const queue = on(calls, "call");
  return {
    /** @param {...(string | Buffer)} args */
    listener: (...args) => void calls.emit("call", ...args),
    /** @param {...(string | Buffer)} args */
    async expect(...args) {
      const bytes = (/** @type {string | Buffer} */ arg) => Buffer.from(arg);
      assert.deepEqual((await queue.next()).value.map(bytes), args.map(bytes));
    },
  };
}

for (const protocol of /** @type {const} */ ([2, 3])) {
  test(`redis-cli publishes and subscribes in RESP${protocol}`, PATIENCE, async (t) => {
    const { port } = await startServerWithRedisDoor(t);
    /** @type {(args: string[], input?: Buffer) => Program} */
    const cli = (args, input) => redisCli(t, port, [`-${protocol}`, ...args], input);
    const subscriber = cli(["--csv", "subscribe", "news.a"]);
    const watcher = cli(["psubscribe", "news.*"]);
    await subscriber.printed("stdout", /"subscribe","news\.a",1\n/);
    await watcher.printed("stdout", /psubscribe\nnews\.\*\n1\n/);

    assert.equal(await cli(["publish", "news.b", TEXT]).succeeded(), "1\n");
    assert.equal(await cli(["-x", "publish", "news.a"], BYTES).succeeded(), "2\n");

    const [, watched] = await watcher.printed("stdout", /pmessage\n(.*\n.*\n.*)\n/);
    assert.equal(watched, `news.*\nnews.b\n${TEXT}`);
    const [, received] = await subscriber.printed("stdout", /"message",(.*)\n/);
    assert.equal(received, String.raw`"news.a","\x00\xff\r\n"`);
  });

  test(`redis-py publishes, pipelines and subscribes in RESP${protocol}`, PATIENCE, async (t) => {
    const { port } = await startServerWithRedisDoor(t);
    const args = ["-I", join(import.meta.dirname, "redis/redis_py.py"), `${port}`, `${protocol}`];
    const python = new Program(t, join(REDIS_TOOLS, "python"), args);
    assert.equal(await python.succeeded(), "finished\n");
  });

  test(`ioredis publishes, pipelines and subscribes in RESP${protocol}`, PATIENCE, async (t) => {
    /** @type {Redis[]} */
    const clients = [];
    // Hooks run in order, and a client that outlived the server would try to connect again.
    t.after(() => clients.forEach((client) => client.disconnect()));
    const { port } = await startServerWithRedisDoor(t);
    const options = { host: HOST, port, protocol, connectionName: "ann", db: 3 };
    clients.push(new Redis(options), new Redis(options));
    await Promise.all(clients.map((client) => once(client, "ready")));
    const [publisher, subscriber] = clients;
    const { listener, expect } = inbox();
    for (const kind of ["message", "pmessage", "smessage"]) subscriber.on(`${kind}Buffer`, listener);
    assert.equal(await subscriber.subscribe("news.a"), 1);
    assert.equal(await subscriber.psubscribe("logs.*"), 2);
    await subscriber.ssubscribe("shard");

    assert.equal(await publisher.publish("news.a", TEXT), 1);
    await expect("news.a", TEXT);
    assert.equal(await publisher.publish("logs.a", BYTES), 1);
    await expect("logs.*", "logs.a", BYTES);
    assert.equal(await publisher.spublish("shard", "s"), 1);
    await expect("shard", "s");

    for (const batch of [publisher.pipeline(), publisher.multi()]) {
      for (const number of NUMBERS) batch.publish("news.a", number);
      assert.deepEqual(await batch.exec(), NUMBERS.map(() => [null, 1]));
      for (const number of NUMBERS) await expect("news.a", number);
    }

    await subscriber.unsubscribe("news.a");
    assert.equal(await publisher.publish("news.a", "late"), 0);
    assert.equal(await publisher.quit(), "OK");
  });

  test(`node-redis publishes, pipelines and subscribes in RESP${protocol}`, PATIENCE, async (t) => {
    /** @type {{ destroy(): void }[]} */
    const clients = [];
    t.after(() => clients.forEach((client) => client.destroy()));
    const { port } = await startServerWithRedisDoor(t);
    const publisher = createClient({ url: `redis://${HOST}:${port}/3`, RESP: protocol, name: "ann" });
    const subscriber = publisher.duplicate();
    clients.push(await publisher.connect(), await subscriber.connect());
    const { listener, expect } = inbox();
    await subscriber.subscribe("news.a", listener, true);
    await subscriber.pSubscribe("logs.*", listener, true);
    await subscriber.sSubscribe("shard", listener, true);

    assert.equal(await publisher.publish("news.a", TEXT), 1);
    await expect(TEXT, "news.a");
    assert.equal(await publisher.publish("logs.a", BYTES), 1);
    await expect(BYTES, "logs.a");
    assert.equal(await publisher.sPublish("shard", "s"), 1);
    await expect("s", "shard");

    for (const run of /** @type {const} */ (["execAsPipeline", "exec"])) {
      const batch = publisher.multi();
      for (const number of NUMBERS) batch.publish("news.a", number);
      assert.deepEqual(await batch[run](), NUMBERS.map(() => 1));
      for (const number of NUMBERS) await expect(number, "news.a");
    }

    await subscriber.unsubscribe("news.a");
    assert.equal(await publisher.publish("news.a", "late"), 0);
  });
}

test("redis-cli --pipe publishes in bulk and in order", PATIENCE, async (t) => {
  const { port } = await startServerWithRedisDoor(t);
  const subscriber = redisCli(t, port, ["subscribe", "bulk"]);
  await subscriber.printed("stdout", /^subscribe\nbulk\n1\n/);

  const payloads = [...Array.from({ length: 9999 }, (_, number) => `${number}`), "last"];
  const commands = payloads.map((payload, i) =>
    i % 2 ? multibulk(["PUBLISH", "bulk", payload]) : `PUBLISH bulk ${payload}\n`,
  );
  const report = await redisCli(t, port, ["--pipe"], commands.join("")).succeeded();
  assert.match(report, /errors: 0, replies: 10000\n/);

  await subscriber.printed("stdout", /last\n/);
  const messages = payloads.map((payload) => `message\nbulk\n${payload}\n`);
  assert.equal(subscriber.stdout, `subscribe\nbulk\n1\n${messages.join("")}`);
});
