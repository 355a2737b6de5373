// The server's figures: three charts, and its cores, memory and cluster.

import { Chart } from "./charts.js";
import { counted, find, make, say, size, whole } from "./dom.js";

/** @import { Reading } from "./metrics.js" */

/** The share of its memory limit at which the server begins to shed load. */
const SHORT_OF_MEMORY = 0.75;

const connections = new Chart("#connections", whole);
const deliveries = new Chart("#deliveries", whole);
const batching = new Chart("#batching", (value) => (value < 100 ? value.toFixed(1) : whole(value)));

/** @type {Reading | undefined} */
let previous;
// An average over the time that the page was hidden would pass for the present rate.
document.addEventListener("visibilitychange", () => (previous = undefined));

/** @param {Reading} reading */
export function showReading(reading) {
  find("#overview").classList.remove("stale");
  say("#version", `v${reading.info.version}`);
  showTraffic(reading);
  showCores(reading);
  showMemory(reading);
  showNodes(reading);
  previous = reading;
}

/** Moves the charts on, and marks the rest as out of date. */
export function showGap() {
  find("#overview").classList.add("stale");
  for (const chart of [connections, deliveries, batching]) chart.add(performance.now(), undefined);
  previous = undefined;
}

/** @param {Reading} reading */
function showTraffic(reading) {
  const { timeMs } = reading;
  const subscriptions = counted(reading.sum("subscriptions"), "subscription");
  connections.add(timeMs, reading.sum("connections"), subscriptions);

  const [accepted, delivered, writes] = ["messages_in", "messages_out", "writes"].map((name) =>
    reading.rate(`${name}_total`, previous),
  );
  if (accepted === undefined || delivered === undefined || writes === undefined) {
    for (const chart of [deliveries, batching]) chart.add(timeMs, undefined);
    return;
  }
  deliveries.add(timeMs, delivered, `from ${counted(Math.round(accepted), "message")}/s`);
  batching.add(timeMs, writes ? delivered / writes : 0, `${counted(Math.round(writes), "write")}/s`);
}

/**
 * @param {string} className
 * @param {number} share From 0 to 1.
 */
function fill(className, share) {
  const element = make("span", className);
  element.style.width = `${100 * share}%`;
  return element;
}

/** @param {Reading} reading */
function showCores(reading) {
  const cores = reading.all("sockets");
  const most = Math.max(1, ...cores.map(({ value }) => value));
  const rows = cores.map(({ labels, value }) => {
    const bar = make("span", "bar", fill("", value / most));
    return make("li", "", make("span", "aside", `Core ${labels.core}`), bar, make("span", "", whole(value)));
  });
  say("#cores-summary", `${counted(reading.sum("sockets"), "socket")} on ${counted(cores.length, "core")}`);
  update("#cores", rows);
}

/** @param {Reading} reading */
function showMemory(reading) {
  const [used, limit] = [reading.sum("pool_bytes"), reading.sum("pool_limit_bytes")];
  const accounts = reading.all("pool_bytes");
  const resident = reading.sum("process_resident_memory_bytes");
  say("#memory-summary", `${size(used)} of ${size(limit)}`, used / limit < SHORT_OF_MEMORY ? "plain" : "bad");
  const inUse = accounts.filter(({ value }) => value > 0);
  update("#memory-bar", inUse.map(({ labels, value }) => fill(labels.account, value / limit)));

  /** @type {(className: string, name: string, bytes: number) => HTMLElement} */
  const entry = (className, name, bytes) => make("div", className, make("dt", "", name), make("dd", "", size(bytes)));
  const entries = accounts.map(({ labels, value }) => entry(labels.account, labels.account, value));
  if (resident) entries.push(entry("resident", "whole process", resident));
  update("#memory", entries);
}

/** @param {Reading} reading */
function showNodes(reading) {
  const others = reading.all("worker_linked");
  others.sort((a, b) => a.labels.address.localeCompare(b.labels.address, "en", { numeric: true }));
  const unlinked = others.filter(({ value }) => !value).length;
  const links = unlinked ? `${unlinked} not linked` : "all linked";
  const summary = others.length ? `${others.length + 1} nodes, ${links}` : "Single node";
  say("#nodes-summary", summary, unlinked ? "bad" : "plain");
  find("#single-node").hidden = others.length > 0;
  const rows = others.map(({ labels, value }) => nodeRow(labels, value > 0));
  update("#nodes", [nodeRow(reading.info, true), ...rows]);
}

/**
 * @param {Record<string, string>} labels
 * @param {boolean} isLinked
 */
function nodeRow({ node, address = "This node", roles }, isLinked) {
  const name = make("span", "state", address);
  name.dataset.tone = isLinked ? "good" : "bad";
  const detail = isLinked ? roles.replaceAll(",", ", ") : "not linked";
  const row = make("li", "", name, make("code", "aside", node.slice(0, 6)), make("span", "aside", detail));
  row.title = `Node ${node}`;
  return row;
}

/**
 * Replaces only the children that differ, so that a selection or a screen reader keeps its place.
 * @param {string} selector
 * @param {HTMLElement[]} children
 */
function update(selector, children) {
  const parent = find(selector);
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}
