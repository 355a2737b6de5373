// The same bytes go to a real Redis and to Fanfare, and the same bytes must come back.
//
// SEED=N runs that seed alone, and SEEDS=N runs the first N.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { normalise } from "./redis/normalise.js";
import { CONNECTIONS, MARKS, Script } from "./redis/script.js";
import { PATIENCE } from "./support/index.js";
import {
  RawConnection,
  bulk,
  multibulk,
  startRedis,
  startServerWithRedisDoor,
} from "./support/redis.js";

/** @import { TestContext } from "node:test" */
/** @import { Step } from "./redis/script.js" */

const STEPS = 400;

const { SEED, SEEDS = "16" } = process.env;
assert.match(SEED ?? SEEDS, /^[1-9]\d*$/, "SEED and SEEDS are positive whole numbers");
const seeds = SEED ? [Number(SEED)] : Array.from({ length: Number(SEEDS) }, (_, i) => i + 1);

/**
 * Returns a function that plays a step to one server, and gives its normalised answer.
 * @param {TestContext} t
 * @param {{ port: number }} server
 */
function player(t, { port }) {
  /** @type {Map<number, { socket: RawConnection, id: string }>} */
  const open = new Map();
  return async (/** @type {Step} */ { connection, writes, until }) => {
    let client = open.get(connection);
    if (!client) {
      const socket = new RawConnection(t, port);
      open.set(connection, (client = { socket, id: await socket.id() }));
    }
    for (const [i, bytes] of writes.entries()) {
      // So that the server most likely reads the pieces apart. Nothing depends on it.
      if (i > 0) await sleep(1);
      await client.socket.send(bytes);
    }
    if (until === "close") open.delete(connection);
    const tokens = await client.socket.receive((tokens) => {
      const mark = tokens.indexOf(bulk(MARKS.step));
      return until !== "close" && mark >= 0 && tokens.length >= mark + 2 + until;
    });
    return normalise(tokens, client.id);
  };
}

/** @param {TestContext} t */
const startBoth = (t) => Promise.all([startRedis(t), startServerWithRedisDoor(t)]);

/** @param {string[]} pieces */
const show = (pieces) =>
  JSON.stringify(pieces.join("")).replace(/(.{1,5}?)\1{40,}/g, "$1$1$1…");

for (const seed of seeds) {
  test(`seed ${seed} is answered as Redis answers it`, PATIENCE, async (t) => {
    const servers = await startBoth(t);
    const players = servers.map((server) => player(t, server));
    const script = new Script(seed);
    const steps = Array.from({ length: STEPS }, () => script.next());
    for (let connection = 0; connection < CONNECTIONS; connection++) {
      steps.push({ connection, writes: ["RESET\r\nQUIT\r\n"], until: "close" });
    }

    const seen = new Set();
    for (const [number, step] of steps.entries()) {
      const [expected, actual] = await Promise.all(players.map((play) => play(step)));
      const isStuck = expected.at(-1)?.endsWith("(silence)");
      if (isStuck || actual.join("") !== expected.join("")) {
        const from = Math.max(0, expected.findIndex((token, i) => token !== actual[i]) - 8);
        assert.fail(
          [
            `step ${number}, on connection ${step.connection}, differs or has no end`,
            `sent:    ${show(step.writes)}`,
            `Redis:   ${show(expected.slice(from, from + 40))}`,
            `Fanfare: ${show(actual.slice(from, from + 40))}`,
            `replay:  SEED=${seed} make interop CHECKS=interop/redis-differential.test.js`,
            servers[1].program.stderr,
          ].join("\n"),
        );
      }
      expected.forEach((token) => seen.add(token));
    }
    for (const kind of ["message", "pmessage", "smessage"]) {
      assert.ok(seen.has(bulk(kind)), `the script led to no ${kind}`);
    }
  });
}

/** Corners that the scripts do not reach, or reach too seldom. Each has a new connection. */
const CORNERS = [
  "AUTH ann word\r\n",
  "HELLO 3 AUTH ann word\r\n",
  "SUBSCRIBE a\r\nEXEC\r\n",
  "CLIENT REPLY SKIP\r\n\r\nPING\r\n",
  "CLIENT REPLY SKIP\r\n*0\r\nPING\r\n",
  "MULTI\r\nCOMMAND NOPE\r\nEXEC\r\n",
  "MULTI\r\nCOMMAND COUNT a\r\nEXEC\r\n",
  "*01\r\n$4\r\nPING\r\n",
  "*1\r\n$04\r\nPING\r\n",
  "*-0\r\n",
  "\vPING\r\n",
  "ECHO a\f\r\n",
];

for (const bytes of CORNERS) {
  test(`${JSON.stringify(bytes)} is answered as Redis answers it`, PATIENCE, async (t) => {
    /** @type {Step} */
    const step = { connection: 0, writes: [`${bytes}QUIT\r\n`], until: "close" };
    const [redis, fanfare] = await startBoth(t);
    assert.deepEqual(await player(t, fanfare)(step), await player(t, redis)(step));
  });
}

const PASSWORD = "sesame";

/** What is sent to a server with a password, each on a new connection. */
const SIGN_INS = [
  ["PING", "PUBLISH a b", "SUBSCRIBE a", "CLIENT ID", "INFO", "MULTI", "DISCARD"],
  ["EXEC"],
  ["NOPE", "PUBLISH a", "CLIENT NOPE", "AUTH", "AUTH a b c"],
  ["AUTH wrong", "PING", `AUTH ${PASSWORD}`, "PING", "AUTH wrong", "PUBLISH a b"],
  [`AUTH ann ${PASSWORD}`, "AUTH default wrong", "PING", `AUTH default ${PASSWORD}`, "PING"],
  [`AUTH DEFAULT ${PASSWORD}`, `AUTH ${PASSWORD.toUpperCase()}`, 'AUTH ""', "PING"],
  ["HELLO", "HELLO 2", "HELLO 3", "HELLO 4", "HELLO 3 SETNAME ann", "HELLO 3 AUTH default", "PING"],
  ["HELLO 3 AUTH default wrong", `HELLO 3 AUTH ann ${PASSWORD}`, "PING"],
  [`HELLO 4 AUTH default ${PASSWORD}`, "PING"],
  [`HELLO 2 AUTH default ${PASSWORD}`, "PING"],
  [`HELLO 3 AUTH default ${PASSWORD} SETNAME ann`, "CLIENT GETNAME", "SUBSCRIBE a", "PING"],
  ["HELLO 3 SETNAME ann AUTH default wrong", `AUTH ${PASSWORD}`, "CLIENT GETNAME"],
  [`AUTH ${PASSWORD}`, "HELLO 3", "HELLO 2 AUTH default wrong", "CLIENT GETNAME"],
  ["RESET", "PING", `AUTH ${PASSWORD}`, "SUBSCRIBE a", "RESET", "PING", `AUTH ${PASSWORD}`, "PING"],
  [`AUTH ${PASSWORD}`, "MULTI", "PING", "EXEC", "MULTI", "RESET", "PING"],
];

test("an API key is asked for as Redis asks for its password", PATIENCE, async (t) => {
  const servers = await Promise.all([
    startRedis(t, ["--requirepass", PASSWORD]),
    startServerWithRedisDoor(t, ["--api-key", PASSWORD]),
  ]);
  for (const lines of SIGN_INS) {
    await t.test(lines.join(", "), async (t) => {
      const answers = servers.map(async ({ port }) => {
        const socket = new RawConnection(t, port);
        const tokens = [];
        // One at a time, because Redis leaves out its WRONGPASS if another reply is waiting to be
        // written. The id can be asked for only after signing in, and so comes last.
        for (const line of [...lines, "RESET", `AUTH ${PASSWORD}`, "CLIENT ID"]) {
          await socket.send(`${line}\r\n`);
          tokens.push(...(await socket.receive((tokens) => tokens.length > 0)));
        }
        await socket.send("QUIT\r\n");
        tokens.push(...(await socket.receive(() => false)));
        const [id] = tokens.splice(-3, 1);
        return normalise(tokens, id);
      });
      const [expected, actual] = await Promise.all(answers);
      assert.deepEqual(actual, expected);
    });
  }
});

const LONG = "x".repeat(1025);
const PUB_SUB_ONLY = /^-ERR [^\r]*this is a pub\/sub server[^\r]*\r\n$/;

/**
 * The deliberate differences: what is sent, what Redis answers, and what Fanfare answers.
 * @type {Record<string, [string, RegExp, RegExp]>}
 */
const DIFFERENCES = {
  "HELLO names the server, its version and its modules": [
    "HELLO 3",
    /server\r\n\$5\r\nredis\r\n.*vectorset/s,
    /server\r\n\$7\r\nfanfare\r\n\$7\r\nversion\r\n\$5\r\n8\.0\.0\r\n.*modules\r\n\*0\r\n$/s,
  ],
  "INFO has a few fields": ["INFO", /used_memory:/, /^(?!.*used_memory:).*fanfare_version:/s],
  "COMMAND knows only its own": ["COMMAND INFO get", /^\*1\r\n\*10\r\n/, /^\*1\r\n\$-1\r\n$/],
  "PUBSUB HELP only lists names": ["PUBSUB HELP", /Return the/, /^\*6\r\n(\+PUBSUB \w+\r\n){6}$/],
  "a long channel cannot be published to": [`PUBLISH ${LONG} hi`, /^:0\r\n$/, /^-ERR .*\r\n$/],
  "a long channel cannot be subscribed to": [`SUBSCRIBE ${LONG}`, /:1\r\n$/, /^-ERR .*\r\n$/],
  "a long pattern cannot be subscribed to": [`PSUBSCRIBE ${LONG}`, /:1\r\n$/, /^-ERR .*\r\n$/],
  "a long client name is refused": [`CLIENT SETNAME ${LONG}`, /^\+OK\r\n$/, /^-ERR .*\r\n$/],
  "CLIENT REPLY is refused inside MULTI": [
    "MULTI\r\nCLIENT REPLY ON\r\nEXEC",
    /\*1\r\n\+OK\r\n$/,
    /\*1\r\n-ERR .*\r\n$/,
  ],
  "a byte order mark is ignored": ["\xef\xbb\xbfPING", /^-ERR .*\r\n$/, /^\+PONG\r\n$/],
  "there are no keys": ["SET a b", /^\+OK\r\n$/, PUB_SUB_ONLY],
  "CLIENT has few subcommands": ["CLIENT LIST", /^\$\d+\r\nid=/, PUB_SUB_ONLY],
};

for (const [name, [lines, ...patterns]] of Object.entries(DIFFERENCES)) {
  test(`unlike in Redis, ${name}`, PATIENCE, async (t) => {
    for (const [i, { port }] of (await startBoth(t)).entries()) {
      const socket = new RawConnection(t, port);
      await socket.send(`${lines}\r\n${multibulk(["QUIT"])}`);
      const tokens = await socket.receive(() => false);
      assert.deepEqual(tokens.splice(-2), ["+OK\r\n", "(closed)"]);
      assert.match(tokens.join(""), patterns[i]);
    }
  });
}
