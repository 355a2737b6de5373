// Finding and making elements, and writing values for people. Nothing here, or elsewhere in the
// console, parses a string as markup: payloads, topics and names come from strangers.

/** @typedef {"good" | "waiting" | "bad" | "plain"} Tone */

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} [parent]
 * @returns {T}
 */
export function find(selector, parent = document) {
  const found = parent.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return /** @type {T} */ (found);
}

/**
 * @param {string} id
 * @returns {HTMLInputElement | HTMLTextAreaElement}
 */
export function field(id) {
  return find(`#${id}`);
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children Strings become text.
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * Sets an element's text, unless it has it already: a screen reader would repeat it.
 * @param {string} selector
 * @param {string} text
 * @param {Tone} [tone]
 */
export function say(selector, text, tone = "plain") {
  const element = find(selector);
  if (element.textContent !== text) element.textContent = text;
  element.dataset.tone = tone;
}

/**
 * @param {string} selector
 * @param {() => void} action
 */
export function onSubmit(selector, action) {
  find(selector).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

/** @param {number} delayMs */
export function sleep(delayMs) {
  return new Promise((resolve) => setTimeout(resolve, delayMs));
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export function whole(value) {
  return WHOLE.format(value);
}

/** @param {number} value */
export function short(value) {
  return SHORT.format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

/**
 * @param {string} text
 * @param {number} length
 */
export function cut(text, length) {
  // The cut must not leave half of a surrogate pair.
  return text.length > length ? `${text.slice(0, length).replace(/[\ud800-\udbff]$/, "")}…` : text;
}

/**
 * The start of a payload as JSON, or of its bytes in hexadecimal. It stops at the cut, since
 * encoding the whole of each large payload would hold up a frame.
 * @param {unknown} body
 * @param {number} length
 */
export function preview(body, length) {
  if (body instanceof Uint8Array) {
    const pairs = Array.from(body.subarray(0, length), (byte) => byte.toString(16).padStart(2, "0"));
    return cut(`${counted(body.length, "byte")}: ${pairs.join(" ")}`, length);
  }
  let text = "";
  /** @param {any} value */
  function write(value) {
    if (typeof value !== "object" || value === null) {
      text += JSON.stringify(typeof value === "string" ? value.slice(0, length) : value);
      return;
    }
    const isArray = Array.isArray(value);
    let separator = "";
    text += isArray ? "[" : "{";
    for (const key of isArray ? value.keys() : Object.keys(value)) {
      if (text.length > length) return;
      text += isArray ? separator : `${separator}${JSON.stringify(`${key}`.slice(0, length))}: `;
      write(value[key]);
      separator = ", ";
    }
    text += isArray ? "]" : "}";
  }
  write(body);
  return cut(text, length);
}
