// The Node.js producer against real workers, a real master and a real etcd.

import assert from "node:assert/strict";
import * as diagnostics from "node:diagnostics_channel";
import { on, once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { WebSocket } from "ws";

import { Producer } from "../clients/js/producer/index.js";
import { assertFailsNaming } from "../clients/js/test/support.js";
import { LOGIN, freePorts, startEtcd } from "./support/etcd.js";
import { FANFARE, PATIENCE, Program, startServer } from "./support/index.js";
import { RawConnection, multibulk } from "./support/redis.js";

/** @import { Socket } from "node:net" */
/** @import { TestContext } from "node:test" */
/** @import { ProducerOptions } from "../clients/js/producer/index.js" */

const LAPSE = { event: "lapse" };

/** No other test takes it, even while its program is down. */
const ownAddress = async () => `127.0.0.1:${(await freePorts(1))[0]}`;

/**
 * @param {TestContext} t
 * @param {string[]} [flags]
 * @param {string} [listen]
 */
async function startMaster(t, flags = [], listen) {
  listen ??= await ownAddress();
  const program = new Program(t, FANFARE, ["master", "--listen", listen, ...flags]);
  const [, address] = await program.printed("stderr", /listening address=(\S+)\s/);
  return { program, address, url: `master://${address}` };
}

/**
 * Starts a worker, and waits until it is ready.
 * @param {TestContext} t
 * @param {string} cluster
 * @param {string[]} [flags]
 * @param {string} [listen]
 */
async function startWorker(t, cluster, flags = [], listen) {
  const { program, url } = await startServer(t, [
    ...["--redis-listen", "127.0.0.1:0", "--cluster", cluster],
    ...["--cluster-listen", listen ?? (await ownAddress()), ...flags],
  ]);
  const [, address, id] = await program.printed("stderr", /links address=(\S+) node=(\w+)\s/);
  const [, redisPort] = await program.printed("stderr", /Redis clients address=\S+:(\d+)\s/);
  const member = { id, address, roles: [] };
  return { program, url, member, redisPort: Number(redisPort) };
}

/** @typedef {Awaited<ReturnType<typeof startWorker>>} Worker */

/**
 * @param {TestContext} t
 * @param {string} url
 * @param {ProducerOptions} [options]
 */
async function connect(t, url, options) {
  const producer = await Producer.connect(url, options);
  t.after(() => producer.close());
  return producer;
}

/**
 * Starts a master, two workers and a producer.
 * @param {TestContext} t
 * @param {ProducerOptions} [options]
 */
async function startCluster(t, options) {
  const master = await startMaster(t);
  const [one, two] = await Promise.all([startWorker(t, master.url), startWorker(t, master.url)]);
  return { master, one, two, producer: await connect(t, master.url, options) };
}

/**
 * @param {TestContext} t
 * @param {Worker} worker
 * @param {string[]} patterns
 */
async function subscribe(t, worker, ...patterns) {
  const socket = new WebSocket(`${worker.url}/ws`);
  t.after(() => socket.terminate());
  const messages = on(socket, "message", { close: ["close"] });
  await once(socket, "open");
  const next = async () => JSON.parse((await messages.next()).value?.[0] ?? '"closed"');
  /** @param {string} pattern */
  async function add(pattern) {
    socket.send(JSON.stringify({ id: 1, sub: pattern }));
    assert.deepEqual(await next(), { id: 1 });
  }
  /** The next delivery's body, for tests in which lapses are due. */
  async function nextBody() {
    for (;;) {
      const message = await next();
      if (message.event !== LAPSE.event) return message.b;
    }
  }
  for (const pattern of patterns) await add(pattern);
  return { add, next, nextBody };
}

/**
 * Returns a function that lists the sockets which this process has since opened to a worker's links.
 * @param {TestContext} t
 */
function watchLinks(t) {
  /** @type {{ socket: Socket, address: string }[]} */
  const opened = [];
  /** @param {any} event */
  const note = ({ socket }) =>
    socket.on("connect", () => opened.push({ socket, address: `127.0.0.1:${socket.remotePort}` }));
  diagnostics.subscribe("net.client.socket", note);
  t.after(() => diagnostics.unsubscribe("net.client.socket", note));
  return (/** @type {Worker} */ { member }) =>
    opened.filter(({ address }) => address === member.address).map(({ socket }) => socket);
}

/**
 * @param {TestContext} t
 * @param {() => boolean | Promise<boolean>} isDone
 */
async function until(t, isDone) {
  while (!(await isDone())) await sleep(20, undefined, { signal: t.signal });
}

/**
 * A signal takes effect only when its process next runs, and until then other threads go on.
 * @param {TestContext} t
 * @param {Worker} worker
 */
async function freeze(t, { program }) {
  program.signal("SIGSTOP");
  await until(t, () => readFileSync(`/proc/${program.pid}/stat`, "latin1").includes(") T "));
}

/** @param {Promise<void>} publishing */
const isConfirmed = (publishing) =>
  publishing.then(
    () => true,
    (error) => (assert.equal(error.code, "unconfirmed"), false),
  );

/**
 * Starts a worker, and requires the producer to link to it unprompted and to reach its subscriber.
 * @param {TestContext} t
 * @param {Producer} producer
 * @param {Parameters<typeof startWorker> extends [any, ...infer Rest] ? Rest : never} args
 */
async function assertFindsNewWorker(t, producer, ...args) {
  const linksTo = watchLinks(t);
  const worker = await startWorker(t, ...args);
  await until(t, () => linksTo(worker).length > 0);
  await until(t, () => isConfirmed(producer.publish("probe", null)));
  const subscriber = await subscribe(t, worker, "new");
  await producer.publish("new", worker.member.id);
  assert.equal(await subscriber.nextBody(), worker.member.id);
  return worker;
}

/**
 * Publishes numbers to `stream`, and requires each to arrive once and in order. Returns a function
 * that stops it, and rejects if one did not.
 * @param {Producer} producer
 * @param {Awaited<ReturnType<typeof subscribe>>} subscriber
 */
function startStream(producer, subscriber) {
  let isStopping = false;
  async function run() {
    for (let first = 0; !isStopping; first += 20) {
      const numbers = Array.from({ length: 20 }, (_, index) => first + index);
      await Promise.all(numbers.map((number) => producer.publish("stream", number)));
      for (const number of numbers) assert.equal(await subscriber.nextBody(), number);
      await sleep(10);
    }
  }
  const running = run();
  return () => {
    isStopping = true;
    return running;
  };
}

// Side by side, since most of their time goes on waiting. The longest come first.
describe("the Node.js producer", { concurrency: 3 }, () => {
  test("etcd may compact, freeze or lose a member, and ends a lease", PATIENCE, async (t) => {
    const etcd = await startEtcd(t, { size: 3 });
    const [first, second] = etcd.members;
    const producer = await connect(t, etcd.url);
    await producer.publish("nobody is listed", null);
    const worker = await assertFindsNewWorker(t, producer, etcd.url);
    const stopStream = startStream(producer, await subscribe(t, worker, "stream"));

    const { header } = JSON.parse(await etcd.etcdctl("put", "other", "key", "--write-out", "json"));
    await etcd.etcdctl("compact", `${header.revision}`);
    first.signal("SIGSTOP");
    await assertFindsNewWorker(t, producer, etcd.url);
    first.signal("SIGCONT");
    await second.kill();
    await assertFindsNewWorker(t, producer, etcd.url);
    await stopStream();

    await worker.program.kill();
    await until(t, async () => !(await isConfirmed(producer.publish("a", 1))));
    await assertFailsNaming(producer.publish("a", 1), worker, /no link/);
    await until(t, () => isConfirmed(producer.publish("a", 1)));
  });

  test("etcd with TLS and a login, which is renewed after a restart", PATIENCE, async (t) => {
    const etcd = await startEtcd(t, { auth: true, tls: true });
    const [member] = etcd.members;
    const tlsCa = readFileSync(etcd.ca);
    const file = join(etcd.folder, "pass word");
    const url = `etcds://${LOGIN.user}@${member.address}/test?password-file=${encodeURI(file)}`;
    /** @type {(url: string, options: ProducerOptions, message: RegExp) => Promise<void>} */
    const assertRefused = (url, options, message) =>
      assert.rejects(Producer.connect(url, options), { code: "unreachable", message });
    await assertRefused(etcd.url, {}, /certificate/);
    await assertRefused(`etcds://${member.address}/test`, { tlsCa }, /user name/);
    await assertRefused(url, { tlsCa }, /cannot read the password-file/);
    writeFileSync(file, "wrong");
    await assertRefused(url, { tlsCa }, /authentication failed/);

    writeFileSync(file, `\uFEFF${LOGIN.password}\r\n`);
    const options = { tlsCa, clusterKey: "right" };
    const producer = await connect(t, url, options);
    await producer.publish("nobody is listed", null);
    await member.kill();
    await member.start();
    const flags = ["--tls-ca", etcd.ca, "--cluster-key", options.clusterKey];
    const worker = await assertFindsNewWorker(t, producer, etcd.url, flags);

    // etcd knows nothing of the cluster key, so it is the worker that refuses.
    const stranger = await connect(t, etcd.url, { tlsCa, clusterKey: "wrong" });
    await assertFailsNaming(stranger.publish("a", 1), worker, /wrong cluster key/);
  });

  test("messages go by topic, pattern and Redis glob, and nowhere else", PATIENCE, async (t) => {
    const linksTo = watchLinks(t);
    const { one, two, producer } = await startCluster(t);
    const json = await subscribe(t, one, "exact", "chat.*", "logs.>", "prix.€");
    const redis = new RawConnection(t, two.redisPort);
    await redis.send(multibulk(["PSUBSCRIBE", "news:?[ab]"]));
    await redis.receive((tokens) => tokens.includes(":1\r\n"));

    // The first of these are held while the links open.
    const large = "x".repeat(100_000);
    const wanted = ["exact", "chat.a", "logs.a.b", "prix.€"];
    const topics = ["exact.not", "chat", "chat.a.b", "logs", "news", ...wanted];
    for (let round = 1; round <= 2; round++) {
      await Promise.all(topics.map((topic) => producer.publish(topic, large)));
      for (const topic of wanted) assert.deepEqual(await json.next(), { t: topic, b: large });
      assert.ok(linksTo(one)[0].bytesWritten < (round * wanted.length + 1) * large.length);
      assert.ok(linksTo(two)[0].bytesWritten < large.length);
    }

    await producer.publish("news:1c", "only the prefix matches");
    await producer.publish("news:1a", Uint8Array.of(0, 255));
    const tokens = await redis.receive((tokens) => tokens.length >= 5);
    assert.equal(tokens.join(""), multibulk(["pmessage", "news:?[ab]", "news:1a", "\0\xff"]));
    await producer.publish("exact", Uint8Array.of(0, 255));
    assert.deepEqual(await json.next(), { t: "exact", b64: "AP8=" });
  });

  test("what is published right after a subscribe arrives, 1,000 times", PATIENCE, async (t) => {
    const { one, two, producer } = await startCluster(t);
    const subscribers = [await subscribe(t, one), await subscribe(t, two)];
    for (let index = 0; index < 1000; index++) {
      const subscriber = subscribers[index % 2];
      await subscriber.add(index % 3 ? `t${index}.a` : `t${index}.*`);
      await producer.publish(`t${index}.a`, index);
      assert.deepEqual(await subscriber.next(), { t: `t${index}.a`, b: index });
    }
  });

  test("2,000 concurrent publishes share one link per worker, in order", PATIENCE, async (t) => {
    const linksTo = watchLinks(t);
    const { one, two, producer } = await startCluster(t);
    const subscribers = [await subscribe(t, one, "t.*"), await subscribe(t, two, "t.>")];
    // Together they are more than a worker's first credit.
    const bodies = Array.from({ length: 2000 }, (_, index) => `${index}`.padEnd(3000));
    await Promise.all(bodies.map((body, index) => producer.publish(`t.${index % 7}`, body)));
    const oversized = producer.publish("t.a.b", new Uint8Array((1 << 20) + 1));
    await assertFailsNaming(oversized, two, /max-message, 1048576/, "too_large");
    await producer.publish("t.a", "end");
    for (const subscriber of subscribers) {
      for (const body of [...bodies, "end"]) assert.equal((await subscriber.next()).b, body);
    }
    assert.deepEqual([linksTo(one).length, linksTo(two).length], [1, 1]);
  });

  test("a killed worker is named, and its replacement is found", PATIENCE, async (t) => {
    const { master, one, two, producer } = await startCluster(t);
    const survivor = await subscribe(t, one, "a");
    await subscribe(t, two, "a");
    await producer.publish("a", 1);

    await freeze(t, two);
    const failed = assertFailsNaming(producer.publish("a", 2), two, /may be lost/);
    await two.program.kill();
    await failed;
    await assertFindsNewWorker(t, producer, master.url, [], two.member.address);
    await producer.publish("a", 3);
    for (const body of [1, 2, 3]) assert.equal(await survivor.nextBody(), body);
  });

  test("a frozen worker fails publishes, and hears of the lapse later", PATIENCE, async (t) => {
    const linksTo = watchLinks(t);
    const { one, two, producer } = await startCluster(t, { writeTimeoutMs: 2000 });
    const [survivor, frozen] = [await subscribe(t, one, "a"), await subscribe(t, two, "a")];
    await producer.publish("a", 1);
    assert.equal((await frozen.next()).b, 1);

    await freeze(t, two);
    await assertFailsNaming(producer.publish("a", 2), two, /nothing was confirmed|silent/);
    await assertFailsNaming(producer.publish("a", 3), two, /no link/);
    two.program.signal("SIGCONT");
    await until(t, () => linksTo(two).some((socket, index) => index > 0 && socket.bytesRead > 0));
    await until(t, () => isConfirmed(producer.publish("probe", null)));
    await producer.publish("a", 4);

    for (const body of [1, 2, 3, 4]) assert.equal(await survivor.nextBody(), body);
    const seen = [];
    for (let message; (message = await frozen.next()).b !== 4;) {
      seen.push(message.event ?? message.b);
    }
    assert.ok(seen.includes("lapse") && !seen.includes(3), `${seen}`);
    assert.equal(linksTo(one).length, 1);
  });

  test("a worker that stops in order fails nothing", PATIENCE, async (t) => {
    const { one, two, producer } = await startCluster(t);
    const survivor = await subscribe(t, one, "a");
    await producer.publish("a", 0);
    two.program.signal("SIGTERM");
    let hasStopped = false;
    const stopping = two.program.succeeded().finally(() => (hasStopped = true));
    let count = 1;
    while (!hasStopped) await producer.publish("a", count++);
    await stopping;
    await producer.publish("a", count++);
    for (let b = 0; b < count; b++) assert.deepEqual(await survivor.next(), { t: "a", b });
  });

  test("links go on while the master restarts", PATIENCE, async (t) => {
    const linksTo = watchLinks(t);
    const { master, one, producer } = await startCluster(t);
    const subscriber = await subscribe(t, one, "a");
    await producer.publish("a", 1);

    await master.program.kill();
    await producer.publish("a", 2);
    await assert.rejects(Producer.connect(master.url), { code: "unreachable", message: /REFUSED/ });
    await startMaster(t, [], master.address);
    await assertFindsNewWorker(t, producer, master.url);
    await producer.publish("a", 3);
    for (const b of [1, 2, 3]) assert.deepEqual(await subscriber.next(), { t: "a", b });
    assert.equal(linksTo(one).length, 1);
  });

  test("only the right cluster key is let in", PATIENCE, async (t) => {
    const flags = ["--cluster-key", "right"];
    const master = await startMaster(t, flags);
    const subscriber = await subscribe(t, await startWorker(t, master.url, flags), "a");
    for (const clusterKey of ["wrong", undefined]) {
      const connecting = Producer.connect(master.url, { clusterKey });
      await assert.rejects(connecting, { code: "unreachable", message: /cluster key/ });
    }
    await (await connect(t, master.url, { clusterKey: ["wrong", "right"] })).publish("a", 1);
    assert.deepEqual(await subscriber.next(), { t: "a", b: 1 });
  });

  test("closing a producer causes no lapse, and killing it does", PATIENCE, async (t) => {
    const { master, one, producer } = await startCluster(t);
    const subscriber = await subscribe(t, one, "a");
    await producer.publish("unwanted", null);
    /** @param {string} statements */
    function run(statements) {
      const library = new URL("../clients/js/producer/index.js", import.meta.url);
      const script = `import { Producer } from "${library}";
        const producer = await Producer.connect("${master.url}"); ${statements}`;
      return new Program(t, process.execPath, ["--input-type=module", "--eval", script]);
    }
    await run('producer.publish("a", 1); await producer.close();').succeeded();
    await producer.publish("a", 2);
    const doomed = run('await producer.publish("a", 3);');
    for (const b of [1, 2, 3]) assert.deepEqual(await subscriber.next(), { t: "a", b });
    await doomed.kill();
    assert.deepEqual(await subscriber.next(), LAPSE);
  });
});
