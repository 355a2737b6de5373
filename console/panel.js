// The forms that subscribe, publish and send a request, and the connection that they share.

import { cut, field, find, make, onSubmit, preview, say, whole } from "./dom.js";
import { addMessage, addRemark } from "./feed.js";

/** @import { Client, FanfareError, State, Subscription, View } from "../clients/js/client.js" */

/**
 * Who is told what becomes of a token.
 * @typedef {object} Gate
 * @property {() => void} onAccepted
 * @property {(problem: string) => void} onRefused
 * @property {(problem: string) => void} onUnreachable
 */

/** @typedef {{ pattern: string, view: View, chip: HTMLElement, active?: Subscription }} Wish */

let failedImports = 0;

const REQUEST_TIMEOUT_MS = 5000;
const MAX_ANSWER_LENGTH = 600;
/** Many pages may be open, and a request goes to just one holder of a name. */
const ANONYMOUS_NAME = `console-${Math.random().toString(16).slice(2, 6)}`;

/** @type {Map<string, Wish>} The subscriptions, by label. They outlast a change of token. */
const wishes = new Map();
/** @type {Session | undefined} */
let session;

/** The connection that one token opens. */
class Session {
  #token;
  #gate;
  #name;
  #isClosed = false;
  /** @type {Promise<Client> | undefined} */
  #client;

  /**
   * @param {string} token Empty without auth.
   * @param {Gate} gate
   */
  constructor(token, gate) {
    this.#token = token;
    this.#gate = gate;
    this.#name = token ? claimsOf(token).sub : ANONYMOUS_NAME;
  }

  /** Once connected, the client reconnects by itself. Until then, each call is another try. */
  client() {
    this.#client ??= this.#connect().catch((error) => {
      this.#showState("closed", error);
      throw error;
    });
    return this.#client;
  }

  close() {
    this.#isClosed = true;
    this.#client?.then((client) => client.close(), ignore);
  }

  async #connect() {
    say("#client-state", "Connecting", "waiting");
    // The server has the client under another name than the repository does. A browser remembers
    // an import that failed, so each further try has a URL of its own.
    const library = new URL(`../fanfare.js${failedImports ? `?${failedImports}` : ""}`, import.meta.url);
    /** @type {typeof import("../clients/js/client.js")} */
    const { connect } = await import(library.href).catch((error) => {
      failedImports++;
      throw error;
    });
    const client = await connect(new URL("ws", location.href), {
      ...(this.#token ? { getToken: () => this.#token } : { name: this.#name }),
      echo: true,
      onState: (state, cause) => this.#showState(state, cause),
      onResync: markGap,
      onError: showError,
    });
    if (this.#isClosed) return client;
    client.onRequest((body, { from }) => {
      // A token may bear a real client's name, whose callers must not take an echo for its answer.
      if (this.#token && from !== this.#name) throw new Error("this connection is a console");
      return { echo: body };
    });
    field("callee").defaultValue = this.#name ?? "";
    this.#gate.onAccepted();
    markGap();
    for (const [label, wish] of wishes) grant(client, label, wish).catch(showError);
    return client;
  }

  /**
   * @param {State} state
   * @param {FanfareError} [cause]
   */
  #showState(state, cause) {
    if (this.#isClosed) return;
    if (state === "connected") {
      say("#client-state", this.#name ? `Connected as ${cut(this.#name, 60)}` : "Connected", "good");
      say("#client-notice", "");
    } else if (cause?.code === "unauthorized") {
      // The client would offer the same token for ever.
      this.close();
      this.#gate.onRefused(this.#token && refusal(this.#token, cause));
    } else if (state === "reconnecting") {
      say("#client-state", "Reconnecting", "waiting");
    } else {
      this.#client = undefined;
      const problem = failure(cause, Boolean(this.#token));
      say("#client-state", "Not connected", "bad");
      say("#client-notice", `${problem} Any button below tries again.`);
      this.#gate.onUnreachable(problem);
    }
  }
}

/**
 * Connects, in place of any earlier connection.
 * @param {string} token Empty without auth.
 * @param {Gate} gate
 */
export function openPanel(token, gate) {
  session?.close();
  session = new Session(token, gate);
  session.client().catch(ignore);
}

/**
 * What a token says of itself, unchecked.
 * @param {string} token
 * @returns {{ sub?: string, exp?: number }}
 */
function claimsOf(token) {
  try {
    const text = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    const bytes = Uint8Array.from(text, (character) => character.charCodeAt(0));
    return { ...JSON.parse(new TextDecoder().decode(bytes)) };
  } catch {
    return {};
  }
}

/**
 * @param {string} token
 * @param {FanfareError} cause
 */
function refusal(token, cause) {
  if (/expired/.test(cause.message)) return "The token has expired. Make a new one to go on.";
  if (token.split(".").length !== 3) return "This is not a token, which has three parts with dots between.";
  return `Not accepted: ${cause.message.replace(/^.*? 4001: /, "")}.`;
}

/**
 * @param {FanfareError | undefined} cause
 * @param {boolean} isAuthOn
 */
function failure(cause, isAuthOn) {
  if (cause?.code !== "unreachable") return `Not connected: ${cause?.message}.`;
  // A browser keeps the reason for a refused upgrade from scripts.
  const remedy = isAuthOn
    ? "a proxy in front has to pass on upgrades and the Host header, or else it needs"
    : "it may be refusing this page's origin. Without auth it needs";
  return `Cannot open a WebSocket. If the server is running, ${remedy} --allow-origin ${location.origin}.`;
}

/** @param {FanfareError} error One that belongs to no press of a button. */
function showError(error) {
  // A refused renewal is followed by a close, which asks for another token.
  if (error.code === "unauthorized") return;
  for (const [label, { pattern }] of wishes) if (pattern === error.pattern) drop(label);
  say("#subscribe-result", describe(error), "bad");
}

/** @param {unknown} error */
function describe(error) {
  const { code, message } = /** @type {FanfareError} */ (error);
  return cut(code ? `${code}: ${message}` : message, MAX_ANSWER_LENGTH);
}

/**
 * Runs a form's action on each submit, and shows the outcome of the latest beneath it.
 * @param {string} name
 * @param {(client: Client) => Promise<string>} action
 */
function handle(name, action) {
  let latest = 0;
  onSubmit(`#${name}-form`, async () => {
    if (!session) return;
    const turn = ++latest;
    say(`#${name}-result`, "Waiting…");
    try {
      const result = await action(await session.client());
      if (turn === latest) say(`#${name}-result`, result, "good");
    } catch (error) {
      if (turn === latest) say(`#${name}-result`, describe(error), "bad");
    }
  });
}

/**
 * Parses JSON so that its numbers are sent as they were typed, where the browser can: a long id
 * would otherwise be rounded.
 * @param {string} text
 */
function parseExactly(text) {
  const { rawJSON } = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const keep = (_, value, context) =>
    typeof value === "number" && rawJSON && context ? rawJSON(context.source) : value;
  return JSON.parse(text, keep);
}

/**
 * A field's JSON value, or else its text.
 * @param {string} id
 */
function bodyIn(id) {
  const text = field(id).value;
  try {
    return parseExactly(text);
  } catch {
    return text;
  }
}

/** @returns {View} */
function viewInForm() {
  const [where, select] = [field("where").value.trim(), field("select").value.trim()];
  /** @type {(name: string, text: string) => any} */
  const parse = (name, text) => {
    try {
      return JSON.parse(text);
    } catch (cause) {
      throw new Error(`${name} is not JSON: ${describe(cause)}`, { cause });
    }
  };
  /** @type {View} */
  const view = {};
  if (where) view.where = parse("Where", where);
  if (select.startsWith("[")) view.select = parse("Select", select);
  else if (select) view.select = select.split(",").map((path) => path.trim());
  return view;
}

/**
 * Puts a subscription in force, or drops it and throws.
 * @param {Client} client
 * @param {string} label
 * @param {Wish} wish
 */
async function grant(client, label, wish) {
  try {
    wish.active = await client.subscribe(wish.pattern, addMessage, wish.view);
    if (wishes.get(label) !== wish) await wish.active.unsubscribe();
  } catch (error) {
    if (wishes.get(label) === wish) drop(label);
    throw error;
  }
}

/** @param {string} label */
function drop(label) {
  const wish = wishes.get(label);
  wishes.delete(label);
  wish?.chip.remove();
  wish?.active?.unsubscribe();
}

/** @param {string} label */
function makeChip(label) {
  const button = make("button", "", "×");
  button.setAttribute("type", "button");
  button.ariaLabel = `Unsubscribe from ${label}`;
  button.addEventListener("click", () => {
    drop(label);
    say("#subscribe-result", "Unsubscribed.");
    find("#subscribe-form .primary").focus();
  });
  return make("li", "", make("code", "", cut(label, 200)), button);
}

function markGap() {
  if (wishes.size) addRemark("Messages may have been missed here");
}

function ignore() {}

handle("subscribe", async (client) => {
  const [pattern, view] = [field("pattern").value, viewInForm()];
  const where = view.where ? ` where ${JSON.stringify(view.where)}` : "";
  const label = pattern + where + (view.select ? ` select ${view.select.join(", ")}` : "");
  if (wishes.has(label)) return "Already subscribed.";
  const wish = { pattern, view, chip: makeChip(label) };
  wishes.set(label, wish);
  find("#subscriptions").append(wish.chip);
  await grant(client, label, wish);
  return "Subscribed.";
});

handle("publish", async (client) => {
  const [topic, body] = [field("topic").value, bodyIn("message")];
  await client.publish(topic, body);
  return `Published ${typeof body === "string" ? "text" : "JSON"} to ${cut(topic, 120)}.`;
});

handle("request", async (client) => {
  const startMs = performance.now();
  const options = { timeoutMs: REQUEST_TIMEOUT_MS };
  const answer = await client.request(field("callee").value, bodyIn("question"), options);
  return `Answered in ${whole(performance.now() - startMs)} ms: ${preview(answer, MAX_ANSWER_LENGTH)}`;
});
