// deploy/nginx.conf in front of a server with auth, with only its ports and paths changed.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { AS_BACKEND, AUTH, certify, makeToken, openClient } from "./support/access.js";
import { freePorts } from "./support/etcd.js";
import { PATIENCE, Program, TOOLS, curl, startServer } from "./support/index.js";

/** @import { TestContext } from "node:test" */

/** It is never looked up. A loopback name would prove nothing, being always allowed. */
const NAME = "fanfare.example";
const TWO = ["-H", "Content-Type: application/json", "--data", "2"];

/**
 * @param {TestContext} t
 * @param {string} upstream
 * @param {string} folder It has the certificate, and gets the logs.
 */
async function startNginx(t, upstream, folder) {
  const [port] = await freePorts(1);
  let recipe = readFileSync(join(import.meta.dirname, "../deploy/nginx.conf"), "utf8");
  for (const [from, to] of [
    ["listen 443", `listen 127.0.0.1:${port}`],
    ["127.0.0.1:6020", upstream],
    ["/etc/nginx/tls", folder],
    ["/var/log/nginx", folder],
  ]) {
    assert.ok(recipe.includes(from), `the recipe has no ${from}`);
    recipe = recipe.replaceAll(from, to);
  }
  const kinds = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"];
  const paths = kinds.map((kind) => `${kind}_temp_path ${kind};`).join(" ");
  // One process, so that killing it leaves none behind.
  const main = "daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {}";
  // Started by root, it looks for a group "nobody", which Debian lacks.
  const user = process.getuid?.() === 0 ? "user root;" : "";
  const http = `http { access_log off; ${paths}\n${recipe}}`;
  writeFileSync(join(folder, "nginx.conf"), [main, user, http].join("\n"));
  const args = ["-p", folder, "-c", "nginx.conf", "-e", "stderr"];
  // It says this once it is listening.
  await new Program(t, join(TOOLS, "nginx/sbin/nginx"), args).printed("stderr", /RLIMIT_NOFILE/);
  return port;
}

test("the nginx recipe", PATIENCE, async (t) => {
  const [server, { folder, cert, ca }, token] = await Promise.all([
    startServer(t, AUTH),
    certify(t, { names: `DNS:${NAME},IP:127.0.0.1` }),
    makeToken(t, ["--client", "ann", "--subscribe", "a", "--publish", "a"]),
  ]);
  const port = await startNginx(t, server.address, folder);
  const host = `${NAME}:${port}`;
  const origin = `https://${host}`;
  const reach = ["--cacert", cert, "--resolve", `${host}:127.0.0.1`];
  /** @type {(path: string, ...args: string[]) => Program} */
  const https = (path, ...args) => curl(t, [...reach, ...args, origin + path]);
  /** @type {(path: string, ...args: string[]) => Promise<string>} */
  const status = (path, ...args) =>
    https(path, "--output", "/dev/null", "--write-out", "%{http_code}", ...args).succeeded();
  /** @type {(t: TestContext, token: string, origin: string) => ReturnType<typeof openClient>} */
  const open = (t, token, origin) =>
    openClient(t, `wss://127.0.0.1:${port}/ws?token=${token}`, { ca, origin, headers: { host } });

  await t.test("carries WebSockets of the server's own origin, and no other's", async (t) => {
    const [one, two] = [await open(t, token, origin), await open(t, token, origin)];
    assert.deepEqual(await one.ask({ sub: "a" }), { id: 1 });
    assert.deepEqual(await two.ask({ pub: "a", b: 1 }), { id: 1 });
    assert.deepEqual(await one.next(), { t: "a", from: "ann", b: 1 });
    assert.equal((await (await open(t, "bad", origin)).next()).code, 4001);
    await assert.rejects(open(t, token, `https://${NAME}`), /403/);
  });

  await t.test("passes each event on while its stream is open", async () => {
    const follower = https(`/sse?topic=a&token=${token}`, "-N", "-H", `Origin: ${origin}`);
    await follower.printed("stdout", /^: subscribed\n\n/);
    assert.equal(await status("/api/publish/a", ...TWO), "401");
    assert.equal(await status("/api/publish/a", ...TWO, ...AS_BACKEND), "200");
    await follower.printed("stdout", /^data: {"t":"a","b":2}\n\n/m);
    await follower.kill();
  });

  await t.test("keeps /metrics to itself", async () => {
    assert.equal(await status("/metrics", ...AS_BACKEND), "404");
  });

  await t.test("logs no token, even with the server down", async () => {
    await server.program.kill();
    assert.equal(await status(`/sse?topic=a&token=${token}`), "502");
    const log = (/** @type {string} */ name) => `${readFileSync(`${folder}/fanfare.${name}.log`)}`;
    // A line is written only after its request has ended.
    while (!log("access").includes(" 502 ")) await sleep(10, undefined, { signal: t.signal });
    for (const line of [/"GET \/ws" 101/, /"GET \/sse" 200/]) assert.match(log("access"), line);
    for (const name of ["access", "error"]) assert.ok(!log(name).includes(token), log(name));
  });
});
