// The list of messages. Receiving one only stores it, so the cost of drawing does not grow with the
// rate of a topic.

import { counted, cut, find, make, preview, say, sleep, whole } from "./dom.js";

const MAX_ROWS = 100;
const MAX_BODY_LENGTH = 400;
const MAX_NAME_LENGTH = 120;
/** The least time between drawings. Nobody reads faster, and the rest is left for receiving. */
const REST_MS = 150;
/** A slow device rests for this many times as long as a drawing took it, up to a limit. */
const REST_FACTOR = 5;
const MAX_REST_MS = 1000;
/** The least time between announcements to a screen reader. */
const SPEECH_REST_MS = 5000;

const CLOCK = new Intl.DateTimeFormat("en", {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
  hourCycle: "h23",
});

/** @typedef {{ topic: string, from?: string, ts?: number }} Envelope */
/** @typedef {{ body: unknown, envelope: Envelope, arrivedMs: number }} Message */

const list = find("#feed");
/** @type {Message[]} A ring of the newest messages that have yet to be drawn. */
let ring = [];
/** How many have come since the last drawing, with those that the ring has lost. */
let waiting = 0;
/** @type {Envelope | undefined} */
let lastEnvelope;
let received = 0;
let shown = 0;
let isPaused = false;
let isScheduled = false;
let spokeMs = -Infinity;

/**
 * @param {unknown} body
 * @param {Envelope} envelope
 */
export function addMessage(body, envelope) {
  // The client hands one delivery to each subscription that matches it.
  if (envelope === lastEnvelope) return;
  lastEnvelope = envelope;
  ring[waiting++ % MAX_ROWS] = { body, envelope, arrivedMs: Date.now() };
  received++;
  schedule();
}

/**
 * Marks a place in the list, such as one where messages may be missing.
 * @param {string} text
 */
export function addRemark(text) {
  draw();
  if (list.firstElementChild?.textContent !== text) prepend([make("li", "remark", text)]);
}

function schedule() {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(async () => {
    const [drawn, startMs] = [received, performance.now()];
    draw();
    // Layout and painting are most of the cost, and come before the next task.
    await sleep(0);
    const tookMs = performance.now() - startMs;
    await sleep(Math.min(Math.max(REST_FACTOR * tookMs, REST_MS), MAX_REST_MS));
    isScheduled = false;
    if (received !== drawn || (waiting && !isPaused)) schedule();
  });
}

function draw() {
  if (!isPaused && waiting) {
    const oldest = waiting % ring.length;
    const messages = [...ring.slice(oldest), ...ring.slice(0, oldest)].reverse();
    prepend(messages.map(row));
    announce(messages[0]);
    shown += messages.length;
    [ring, waiting] = [[], 0];
  }
  const notShown = received > shown ? `, ${whole(received - shown)} not shown` : "";
  say("#feed-count", received ? `${whole(received)} received${notShown}` : "");
}

/** @param {HTMLElement[]} rows */
function prepend(rows) {
  list.prepend(...rows);
  for (let extra = list.children.length - MAX_ROWS; extra > 0; extra--) list.lastElementChild?.remove();
}

/** @param {Message} message */
function row({ body, envelope: { topic, from, ts }, arrivedMs }) {
  // A log entry brings its own time, which may be beyond what a date can hold.
  const stamped = new Date((ts ?? NaN) * 1000).getTime();
  return make(
    "li",
    "message",
    make("span", "time", CLOCK.format(Number.isNaN(stamped) ? arrivedMs : stamped)),
    make("bdi", "topic", cut(topic, MAX_NAME_LENGTH)),
    make("bdi", "from", from === undefined ? "" : cut(from, MAX_NAME_LENGTH)),
    make("code", "body", preview(body, MAX_BODY_LENGTH)),
  );
}

/** @param {Message} newest */
function announce({ envelope, arrivedMs }) {
  if (arrivedMs - spokeMs < SPEECH_REST_MS) return;
  spokeMs = arrivedMs;
  const topic = cut(envelope.topic, MAX_NAME_LENGTH);
  say("#feed-speech", `${counted(received, "message")} received, the last on ${topic}`);
}

/** Forgets every message, and counts afresh. */
function clear() {
  [ring, waiting, received, shown] = [[], 0, 0, 0];
  list.replaceChildren();
  say("#feed-speech", "");
  draw();
}

find("#clear").addEventListener("click", clear);
find("#pause").addEventListener("click", () => {
  draw();
  isPaused = !isPaused;
  say("#pause", isPaused ? "Resume" : "Pause", isPaused ? "waiting" : "plain");
  draw();
});
