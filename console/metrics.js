// Reads `/metrics` once a second. It knows nothing of how the figures are shown.

import { sleep } from "./dom.js";

const PERIOD_MS = 1000;
const TIMEOUT_MS = 4000;

/** @typedef {{ labels: Record<string, string>, value: number }} Sample */

/** The server's metrics at one moment. Names are without `fanfare_`. */
export class Reading {
  /** @type {Map<string, Sample[]>} */
  #families = new Map();

  /**
   * @param {string} text Prometheus's text format.
   * @param {number} timeMs
   */
  constructor(text, timeMs) {
    this.timeMs = timeMs;
    const lines = text.matchAll(/^(?:fanfare_)?(\w+)(?:\{(.*)\})? (\S+)$/gm);
    for (const [, name, pairs = "", value] of lines) {
      const labels = [...pairs.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(([, label, quoted]) => [
        label,
        quoted.replace(/\\(.)/g, "$1"),
      ]);
      const samples = this.all(name);
      samples.push({ labels: Object.fromEntries(labels), value: Number(value) });
      this.#families.set(name, samples);
    }
  }

  /** @param {string} name */
  all(name) {
    return this.#families.get(name) ?? [];
  }

  /** @param {string} name */
  sum(name) {
    return this.all(name).reduce((sum, { value }) => sum + value, 0);
  }

  /** The version, the node's id and its roles. */
  get info() {
    return this.all("node_info")[0]?.labels;
  }

  /**
   * How fast a counter has risen, each second. There is no telling across a restart, which resets
   * the counters and changes the node's id.
   * @param {string} name
   * @param {Reading | undefined} earlier
   */
  rate(name, earlier) {
    if (!earlier || earlier.info.node !== this.info.node) return undefined;
    const rise = this.sum(name) - earlier.sum(name);
    return rise < 0 ? undefined : (rise * 1000) / (this.timeMs - earlier.timeMs);
  }
}

/**
 * @typedef {{ kind: "read", reading: Reading } | { kind: "refused" }
 *   | { kind: "failed", cause: string }} Outcome
 */

/**
 * @param {string} key An API key, or nothing.
 * @returns {Promise<Outcome>}
 */
export async function read(key) {
  // A header holds bytes, and the server compares them with the key's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  try {
    const response = await fetch("metrics", {
      headers: key ? { Authorization: `Bearer ${bytes}` } : {},
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const reading = new Reading(await response.text(), performance.now());
    if (response.status === 401) return { kind: "refused" };
    if (response.ok && reading.info) return { kind: "read", reading };
    if (response.status === 404) {
      return { kind: "failed", cause: "A proxy hides /metrics. For figures, open a worker's own address." };
    }
    return { kind: "failed", cause: `/metrics answers ${response.status}, with no figures.` };
  } catch {
    return { kind: "failed", cause: "The server is unreachable." };
  }
}

/**
 * Polls while the page is visible, until `signal` aborts or the key is refused. To go on with a
 * wrong key would set off the operator's alert on bad credentials.
 * @param {string} key
 * @param {AbortSignal} signal
 * @param {(outcome: Outcome) => void} report
 */
export async function poll(key, signal, report) {
  while (!signal.aborted) {
    if (document.hidden) {
      await new Promise((resolve) => {
        document.addEventListener("visibilitychange", resolve, { once: true });
      });
      continue;
    }
    const period = sleep(PERIOD_MS);
    const outcome = await read(key);
    if (signal.aborted) return;
    report(outcome);
    if (outcome.kind === "refused") return;
    await period;
  }
}
