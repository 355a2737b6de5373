// A master and its workers, on free loopback ports, for the length of one test.

import { FANFARE, Program, startServer } from "./index.js";

/** @import { TestContext } from "node:test" */

export const CLUSTER_KEY = "a cluster key";

/**
 * Starts a master, and then a worker for each list of flags.
 * @param {TestContext} t
 * @param {string[][]} flagLists
 */
export async function startKeyedCluster(t, flagLists) {
  const key = ["--cluster-key", CLUSTER_KEY];
  const master = new Program(t, FANFARE, ["master", "--listen", "127.0.0.1:0", ...key]);
  const url = `master://${(await master.printed("stderr", /listening address=(\S+)\s/))[1]}`;
  const workers = flagLists.map(async (flags) => {
    const server = await startServer(t, ["--cluster", url, ...key, ...flags]);
    const announcement = /links address=(\S+) node=(\w+)\s/;
    const [, address, id] = await server.program.printed("stderr", announcement);
    return { ...server, member: { id, address, roles: [] } };
  });
  return { url, workers: await Promise.all(workers) };
}
