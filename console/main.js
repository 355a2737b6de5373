// Starts the console, and decides which credentials to ask for.

import { field, find, onSubmit, say } from "./dom.js";
import { poll, read } from "./metrics.js";
import { showGap, showReading } from "./overview.js";
import { openPanel } from "./panel.js";

/** @import { Outcome } from "./metrics.js" */

/** @typedef {"key" | "token"} Credential */

/** What each credential lets one see. */
const GUARDED = { key: "#overview", token: "#panel" };

/** The credentials that have been accepted. */
const held = { key: recall("key"), token: recall("token") };
let polling = new AbortController();

/** @param {Credential} credential */
function recall(credential) {
  try {
    return sessionStorage.getItem(storageName(credential)) ?? "";
  } catch {
    return "";
  }
}

/**
 * @param {Credential} credential
 * @param {string} value
 */
function hold(credential, value) {
  held[credential] = value;
  find("#sign-out").hidden = !held.key && !held.token;
  try {
    if (value) sessionStorage.setItem(storageName(credential), value);
    else sessionStorage.removeItem(storageName(credential));
  } catch {
    // Where storage is blocked, a credential lasts until the page is reloaded.
  }
}

/**
 * Servers under different prefixes of one proxy share their storage, but not their credentials.
 * @param {Credential} credential
 */
function storageName(credential) {
  return `fanfare ${credential} ${location.pathname}`;
}

/**
 * Shows a credential's form in place of what it guards.
 * @param {Credential} credential
 * @param {string} [problem]
 */
function ask(credential, problem = "") {
  const hadFocus = find(GUARDED[credential]).contains(document.activeElement);
  hold(credential, "");
  find(GUARDED[credential]).hidden = true;
  find(`#${credential}-form`).hidden = false;
  field(credential).ariaInvalid = problem ? "true" : null;
  say(`#${credential}-result`, problem, "bad");
  if (hadFocus) field(credential).focus();
}

/**
 * @param {Credential} credential
 * @param {string} value
 */
function admit(credential, value) {
  const [form, guarded] = [find(`#${credential}-form`), find(GUARDED[credential])];
  const hadFocus = form.contains(document.activeElement);
  hold(credential, value);
  guarded.hidden = false;
  if (form.hidden) return;
  form.hidden = true;
  field(credential).value = "";
  if (hadFocus) guarded.focus();
}

/** @param {string} key */
function watch(key) {
  polling.abort();
  polling = new AbortController();
  poll(key, polling.signal, (outcome) => report(outcome, key));
}

/**
 * @param {Outcome} outcome
 * @param {string} key
 */
function report(outcome, key) {
  say("#server-notice", outcome.kind === "failed" ? `${outcome.cause} Trying again every second.` : "");
  if (outcome.kind === "read") {
    admit("key", key);
    showReading(outcome.reading);
    if (outcome.reading.sum("ready")) say("#server-state", "Live", "good");
    else say("#server-state", "Starting or draining", "waiting");
    return;
  }
  showGap();
  if (outcome.kind === "failed") {
    say("#server-state", "Unreachable", "bad");
    say("#key-result", "");
  } else {
    say("#server-state", "Needs a key", "waiting");
    ask("key", key && "The server does not accept this API key.");
  }
}

/** @param {string} token */
function join(token) {
  openPanel(token, {
    onAccepted: () => admit("token", token),
    onRefused: (problem) => ask("token", problem),
    onUnreachable: (problem) => say("#token-result", problem, "bad"),
  });
}

onSubmit("#key-form", () => {
  say("#key-result", "Checking…");
  watch(field("key").value.trim());
});
onSubmit("#token-form", () => {
  say("#token-result", "Checking…");
  join(field("token").value.trim());
});
find("#sign-out").addEventListener("click", () => {
  polling.abort();
  hold("key", "");
  hold("token", "");
  // Nothing that the credentials showed is left on the page.
  location.reload();
});

// Only a request without a key tells whether auth is on.
const first = await read("");
const isAuthOn = first.kind === "refused";
if (first.kind === "read") {
  hold("key", "");
  hold("token", "");
}
if (isAuthOn && !held.key) report(first, "");
else watch(held.key);
if (isAuthOn && !held.token) ask("token");
else join(held.token);
