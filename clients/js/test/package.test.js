// The tarball, as a user gets it.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";

import { Command } from "../producer/wire/frame.js";
import { PATIENCE, listen } from "./support.js";

const PACKAGE = resolve(import.meta.dirname, "..");
const TSC = resolve(PACKAGE, "../../interop/node_modules/.bin/tsc");

const PROGRAM = `
import { Producer, ProducerError, type ProducerOptions } from "fanfare/producer";

const options: ProducerOptions = { writeTimeoutMs: 5000, requireTls: false };
const producer = await Producer.connect("master://ADDRESS", options);
await producer.ready();
await producer.publish("a", { b: 1 });
// @ts-expect-error: a topic is a string
await producer.publish(1, 1).catch((error: unknown) => {
  if (error instanceof ProducerError) console.log(error.code, error.workers.map(({ id }) => id));
});
await producer.close();
`;

test("the package type-checks and runs in an empty project", PATIENCE, async (t) => {
  const project = await mkdtemp(join(tmpdir(), "fanfare-package-"));
  t.after(() => rm(project, { recursive: true }));
  /** @type {(command: string, args: string[], cwd?: string) => Promise<string>} */
  const run = (command, args, cwd = project) =>
    promisify(execFile)(command, args, { cwd, signal: t.signal }).then(
      ({ stdout }) => stdout,
      (error) => assert.fail(`${error.message}\n${error.stdout}`),
    );
  const master = await listen(t);
  await writeFile(join(project, "package.json"), '{"type":"module"}');
  await writeFile(join(project, "main.ts"), PROGRAM.replace("ADDRESS", master.member.address));

  const packed = await run("npm", ["pack", "--pack-destination", project], PACKAGE);
  const tarball = packed.trim().split("\n").at(-1);
  await run("npm", ["install", "--offline", "--no-audit", `./${tarball}`]);
  await run(TSC, ["--strict", "--module", "nodenext", "--target", "es2022", "main.ts"]);

  const output = run(process.execPath, ["main.js"]);
  (await (await master.accept()).prove()).send(Command.MEMBERS, "[]");
  assert.equal(await output, "bad_request []\n");
});
