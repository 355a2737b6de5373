/**
 * @typedef {object} Member
 * @property {string} id Sixteen hexadecimal digits, in lower case.
 * @property {string} address
 * @property {boolean} isGateway Whether it has clients, and so may want messages.
 * @property {boolean} isTls Whether that address speaks TLS.
 */

/**
 * @param {unknown} record A member as JSON has it.
 * @returns {Member}
 */
export function readMember(record) {
  const { id, address, roles, tls = false } = Object(record);
  if (typeof id !== "string" || !/^[0-9a-f]{1,16}$/i.test(id)) {
    throw new Error("a node's id is not hexadecimal");
  }
  if (typeof address !== "string" || !/^[!-~]{0,300}$/.test(address)) {
    throw new Error("a node's address is not a host and a port");
  }
  if (!Array.isArray(roles)) throw new Error("a node's roles are not a list");
  if (typeof tls !== "boolean") throw new Error("a node's tls is not true or false");
  const names = roles.map((role) => String(role).toLowerCase());
  const isGateway = names.includes("gateway") || !names.includes("router");
  return { id: id.toLowerCase().padStart(16, "0"), address, isGateway, isTls: tls };
}
