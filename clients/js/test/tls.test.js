// Which links have TLS, and which certificates they accept.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";

import { readMember } from "../producer/membership/member.js";
import { Command } from "../producer/wire/frame.js";
import { PATIENCE, assertFailsNaming, connect, listen } from "./support.js";

/** @import { TLSSocket } from "node:tls" */

/**
 * Returns a key followed by its self-signed certificate, which also serves as `tlsCa`.
 * @param {string} name
 */
function certify(name) {
  const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"];
  const names = ["-subj", "/CN=worker", "-addext", `subjectAltName=${name}`];
  return `${execFileSync("openssl", ["req", "-x509", ...key, ...names], { stdio: "pipe" })}`;
}

const BY_ADDRESS = certify("IP:127.0.0.1");
const BY_NAME = certify("DNS:localhost");

test("each worker is dialed as the list says, and under its host", PATIENCE, async (t) => {
  const pems = [undefined, BY_ADDRESS, BY_NAME];
  const workers = await Promise.all(pems.map((pem) => listen(t, undefined, pem)));
  workers[2].member.address = workers[2].member.address.replace("127.0.0.1", "localhost");
  const { producer } = await connect(t, workers, { tlsCa: BY_ADDRESS + BY_NAME });
  const publishing = producer.publish("a", 1);
  const names = [];
  for (const worker of workers) {
    const link = await (await worker.accept()).open(["a"]);
    assert.equal(await link.nextBody(), "1");
    link.send(Command.CONFIRM, 1);
    names.push(/** @type {TLSSocket} */ (link.socket).servername);
  }
  await publishing;
  assert.deepEqual(names, [undefined, false, "localhost"]);
});

test("requireTls overrules the list, and a link ends with its GOODBYE", PATIENCE, async (t) => {
  const worker = await listen(t, undefined, BY_ADDRESS);
  worker.member.tls = false;
  const { producer } = await connect(t, [worker], { tlsCa: BY_ADDRESS, requireTls: true });
  const publishing = producer.publish("unwanted", 1);
  const link = await (await worker.accept()).open([]);
  await publishing;
  await producer.close();
  assert.equal(await link.nextBody(Command.GOODBYE), "");
});

for (const [name, pem, tlsCa, why] of /** @type {const} */ ([
  ["no public authority", BY_ADDRESS, undefined, /not trusted \(self.signed.*tlsCa/],
  ["another authority", BY_ADDRESS, BY_NAME, /not trusted \(self.signed.*tlsCa/],
  ["another name", BY_NAME, BY_NAME, /not trusted \(.*127\.0\.0\.1 is not in/],
])) {
  test(`a certificate of ${name} fails the publish`, PATIENCE, async (t) => {
    const worker = await listen(t, undefined, pem);
    const { producer } = await connect(t, [worker], { tlsCa });
    await assertFailsNaming(producer.publish("a", 1), worker, why);
  });
}

for (const [name, answer, why] of /** @type {const} */ ([
  ["answers in plaintext", "this is no TLS record", /does not speak TLS/],
  ["hangs up", "", /does it speak TLS\?/],
])) {
  test(`with requireTls, a worker that ${name} fails the publish`, PATIENCE, async (t) => {
    const worker = await listen(t);
    const { producer } = await connect(t, [worker], { requireTls: true });
    const failing = assertFailsNaming(producer.publish("a", 1), worker, why);
    const { socket } = await worker.accept();
    await Promise.all([once(socket.end(answer), "close"), failing]);
  });
}

test("a member's tls is true, false or absent", () => {
  const member = { id: "1", address: "h:1", roles: [] };
  assert.equal(readMember(member).isTls, false);
  assert.throws(() => readMember({ ...member, tls: "true" }), /tls is not true or false/);
});
