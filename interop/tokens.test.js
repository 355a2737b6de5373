// Tokens that PyJWT signs with keys from openssl, and one of ours that it reads.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { SECRET, makeToken, openClient } from "./support/access.js";
import { FANFARE, PATIENCE, Program, python } from "./support/index.js";
import { startServer, temporaryFolder } from "./support/index.js";

/** @import { TestContext } from "node:test" */

const rsa = (/** @type {number} */ bits) => ["RSA", "-pkeyopt", `rsa_keygen_bits:${bits}`];
const ec = (/** @type {string} */ curve) => ["EC", "-pkeyopt", `ec_paramgen_curve:${curve}`];
const KEY_KINDS = { RS256: rsa(2048), ES256: ec("P-256"), EdDSA: ["Ed25519"] };

const CLAIMS = {
  sub: "ann",
  exp: Math.floor(Date.now() / 1000) + 3600,
  fanfare: { subscribe: ["chat.*"], publish: ["chat.a"], send: ["bob"] },
};

/**
 * @param {TestContext} t
 * @param {"encode" | "decode"} name
 * @param {object[]} calls
 */
async function pyjwt(t, name, calls) {
  return JSON.parse(await python(t, "tokens/pyjwt.py", [name], JSON.stringify(calls)).succeeded());
}

/**
 * @param {TestContext} t
 * @param {string[]} kind
 */
async function makeKeys(t, kind) {
  const folder = temporaryFolder(t);
  const [privateFile, publicFile] = [join(folder, "private.pem"), join(folder, "public.pem")];
  const openssl = (/** @type {string[]} */ args) => new Program(t, "openssl", args).succeeded();
  await openssl(["genpkey", "-algorithm", ...kind, "-out", privateFile]);
  await openssl(["pkey", "-in", privateFile, "-pubout", "-out", publicFile]);
  return { privateFile, publicFile, key: readFileSync(privateFile, "utf8") };
}

/**
 * Has PyJWT sign with the server's key, with another, and with none.
 * @param {TestContext} t
 * @param {string} url
 * @param {string} algorithm
 * @param {string[]} keys
 */
async function checkTokens(t, url, algorithm, keys) {
  const [token, foreign, unsigned] = await pyjwt(t, "encode", [
    ...keys.map((key) => ({ payload: CLAIMS, key, algorithm })),
    { payload: CLAIMS, key: null, algorithm: "none" },
  ]);
  const ann = await openClient(t, `${url}/ws?token=${token}`);
  assert.deepEqual(await ann.ask({ sub: "chat.a" }), { id: 1 });
  const headers = { authorization: `Bearer ${token}` };
  const other = await openClient(t, `${url}/ws`, { headers });
  assert.deepEqual(await other.ask({ pub: "chat.a", b: 7 }), { id: 1 });
  assert.deepEqual(await ann.next(), { t: "chat.a", from: "ann", b: 7 });
  assert.equal((await ann.ask({ to: "bob", b: 7 })).error.code, "no_route");
  for (const command of [{ sub: "chat.>" }, { pub: "chat.b", b: 7 }, { to: "cy", b: 7 }]) {
    assert.equal((await ann.ask(command)).error.code, "forbidden");
  }
  await assertRefused(t, url, foreign, /not signed by a key of the server's/);
  await assertRefused(t, url, unsigned, /not a signed JWT/);
}

/**
 * @param {TestContext} t
 * @param {string} url
 * @param {string} token
 * @param {RegExp} why
 */
async function assertRefused(t, url, token, why) {
  const { code, reason } = await (await openClient(t, `${url}/ws?token=${token}`)).next();
  assert.equal(code, 4001);
  assert.match(reason, why);
}

test("HS256 tokens of PyJWT are held to their key and grants", PATIENCE, async (t) => {
  const { url } = await startServer(t, ["--token-secret", SECRET]);
  await checkTokens(t, url, "HS256", [SECRET, `not ${SECRET}`]);
});

for (const [algorithm, kind] of Object.entries(KEY_KINDS)) {
  test(`${algorithm} tokens of PyJWT are held to their key and grants`, PATIENCE, async (t) => {
    const [own, other] = await Promise.all([makeKeys(t, kind), makeKeys(t, kind)]);
    const { url } = await startServer(t, ["--token-public-key", own.publicFile]);
    await checkTokens(t, url, algorithm, [own.key, other.key]);

    // The public key is no secret for HS256. PyJWT refuses to use it as one, so it is done here.
    const parts = [{ alg: "HS256", typ: "JWT" }, CLAIMS].map((part) => JSON.stringify(part));
    const signed = parts.map((part) => Buffer.from(part).toString("base64url")).join(".");
    const hmac = createHmac("sha256", readFileSync(own.publicFile)).update(signed);
    await assertRefused(t, url, `${signed}.${hmac.digest("base64url")}`, /not signed by a key/);
  });
}

test("PyJWT reads what `fanfare token` makes", PATIENCE, async (t) => {
  const before = Date.now() / 1000;
  const jwt = await makeToken(t, [
    ...["--client", "ann", "--subscribe", "chat.*", "--publish", "chat.a", "--send", "bob"],
    ...["--single", "--ttl", "10m", "--token-audience", "app", "--token-issuer", "login"],
  ]);
  const [{ iat, exp, ...claims }] = await pyjwt(t, "decode", [
    { jwt, key: SECRET, algorithms: ["HS256"], audience: "app", issuer: "login" },
  ]);
  const fanfare = { ...CLAIMS.fanfare, single: true };
  assert.deepEqual(claims, { sub: "ann", aud: "app", iss: "login", fanfare });
  assert.ok(exp >= before + 600 && exp <= Date.now() / 1000 + 601, `exp is ${exp}`);
  assert.ok([600, 601].includes(exp - iat), `iat is ${iat}`);
});

for (const [name, kind, file, why] of /** @type {const} */ ([
  ["a private key", ec("P-256"), "privateFile", /it is a private key/],
  ["an RSA key of 1024 bits", rsa(1024), "publicFile", /RSA of 2048 bits or more/],
  ["a P-384 key", ec("P-384"), "publicFile", /P-256/],
])) {
  test(`${name} is refused as --token-public-key`, PATIENCE, async (t) => {
    const path = (await makeKeys(t, kind))[file];
    const args = ["serve", "--listen", "127.0.0.1:0", "--token-public-key", path];
    const server = new Program(t, FANFARE, args);
    assert.equal(await server.ended(), 2);
    assert.match(server.stderr, why);
    assert.ok(server.stderr.includes(`--token-public-key ${path}`), server.stderr);
  });
}
