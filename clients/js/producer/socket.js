// Only this file knows whether a connection has TLS.

import * as net from "node:net";
import * as tls from "node:tls";

import { quoted, reasonOf } from "./errors.js";

/** @import { Address } from "./address.js" */

/**
 * Whose word to take for a certificate. Without `ca`, it is that of Node's own authorities.
 * @typedef {{ ca?: Buffer }} Trust
 */

const CLOSED = "the other side closed the connection";
const NOT_TLS = "the other side does not speak TLS";
/** What OpenSSL makes of an answer that is no TLS record. */
const NO_RECORD = /wrong version number|packet length too long/;

/**
 * Opens a connection, which has TLS if there is `trust`. It may be written to at once: nothing is
 * sent before the certificate has been accepted.
 * @param {Address} address
 * @param {Trust | undefined} trust
 * @param {(reason: string) => void} onFault It may be called more than once.
 * @returns {net.Socket}
 */
export function dial(address, trust, onFault) {
  if (trust) return dialTls(address, trust, onFault);
  return net
    .connect({ ...address, noDelay: true })
    .on("error", (error) => onFault(reasonOf(error)))
    .on("end", () => onFault(CLOSED));
}

/**
 * @param {Address} address
 * @param {Trust} trust
 * @param {(reason: string) => void} onFault
 */
function dialTls({ host, port }, { ca }, onFault) {
  const servername = net.isIP(host) ? undefined : host;
  // Said outright, so that NODE_TLS_REJECT_UNAUTHORIZED, set for something else, has no say here.
  const socket = tls.connect({ host, port, servername, ca, rejectUnauthorized: true });

  /** @param {Error & { code?: string }} error */
  function explain(error) {
    if (socket.authorizationError) {
      const advice = "check that tlsCa vouches for it, under the name that is dialed";
      return `its certificate is not trusted (${quoted(error.message)}); ${advice}`;
    }
    if (error.code === "ECONNRESET") return explainClose();
    // With a write pending, the code is only EPROTO, and OpenSSL's reason is in the message alone.
    const [, why] = /:SSL routines:[^:]*:([^:]+)/.exec(error.message) ?? [];
    if (!why) return reasonOf(error);
    return !socket.authorized && NO_RECORD.test(why) ? NOT_TLS : `TLS failed: ${why}`;
  }
  function explainClose() {
    return socket.authorized ? CLOSED : `${CLOSED} in the TLS handshake; does it speak TLS?`;
  }
  socket.setNoDelay(true);
  return socket
    .on("error", (/** @type {Error} */ error) => onFault(explain(error)))
    .on("end", () => onFault(explainClose()));
}
