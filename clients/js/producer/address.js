/** @typedef {{ host: string, port: number }} Address */

/**
 * Reads `HOST:PORT`, with an IPv6 host in brackets.
 * @param {string} text
 * @param {number} [defaultPort]
 * @returns {Address | undefined}
 */
export function parseAddress(text, defaultPort) {
  const match = /^(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d+))?$/.exec(text);
  const port = Number(match?.[3] ?? defaultPort);
  return match && port >= 1 && port <= 65_535 ? { host: match[1] ?? match[2], port } : undefined;
}

/** @param {Address} address */
export function formatAddress({ host, port }) {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}
