import { FanfareError, check, messageOf } from "./errors.js";
import { ATTEMPT_TIMEOUT_MS, retryDelayMs, within } from "./timing.js";
import { CLOSE_UNAUTHORIZED } from "./wire.js";

/** @import { Connection } from "./connection.js" */
/** @import { Timer } from "./timing.js" */

const SOONEST_RENEWAL_MS = 500;
/** Well within the 24 days past which `setTimeout` fires at once. */
const LATEST_RENEWAL_MS = 86_400_000;
/** Assumed of a token whose life cannot be worked out. */
const UNKNOWN_LIFE_MS = 60_000;

/** Gets tokens from the user, and renews them on a connection. */
export class Tokens {
  #getToken;
  #report;
  /** @type {Timer | undefined} */
  #timer;
  /** @type {Connection | undefined} */
  #connection;
  /** How far the server's clock was ahead of ours, when it last ended a token before we expected. */
  #clockLagMs = 0;

  /**
   * @param {() => string | Promise<string>} getToken
   * @param {(error: FanfareError) => void} report
   */
  constructor(getToken, report) {
    this.#getToken = async () => getToken();
    this.#report = report;
  }

  async fetch() {
    try {
      const token = await within(ATTEMPT_TIMEOUT_MS, this.#getToken());
      check(typeof token === "string" && token !== "", "it must give a token, as a string");
      return token;
    } catch (cause) {
      throw new FanfareError("unauthorized", `getToken failed: ${messageOf(cause)}`, { cause });
    }
  }

  /**
   * Renews until the connection ends.
   * @param {Connection} connection
   * @param {string} token The one that it signed in with.
   */
  keepFresh(connection, token) {
    let failures = 0;
    /** @param {number} delayMs */
    const renewIn = (delayMs) => {
      if (this.#connection === connection) this.#timer = setTimeout(renew, delayMs);
    };
    const renew = async () => {
      try {
        const fresh = await this.fetch();
        await connection.ask({ token: fresh });
        renewIn(this.#renewalDelayMs(fresh, fresh !== token));
        [token, failures] = [fresh, 0];
      } catch (cause) {
        if (this.#connection !== connection || connection.failure) return;
        renewIn(retryDelayMs(failures++));
        const message = `cannot renew the token: ${messageOf(cause)}`;
        this.#report(new FanfareError("unauthorized", message, { cause }));
      }
    };
    this.#connection = connection;
    renewIn(this.#renewalDelayMs(token, false));
    connection.ended.then(({ closeCode }) => {
      this.stop();
      if (closeCode !== CLOSE_UNAUTHORIZED) return;
      this.#clockLagMs = Math.max(0, timesOf(token).expiresMs - Date.now()) || 0;
    });
  }

  stop() {
    clearTimeout(this.#timer);
    this.#connection = undefined;
  }

  /**
   * A little over half of what is left, which leaves time for retries and for error in the estimate.
   * @param {string} token One that the server has just accepted.
   * @param {boolean} isNew Whether it is known not to have been lying in a cache.
   */
  #renewalDelayMs(token, isNew) {
    const { issuedMs, expiresMs } = timesOf(token);
    // The whole life needs no clock of ours, but is too long for an old token.
    const wholeMs = expiresMs - issuedMs;
    const byClockMs = expiresMs - Date.now() - this.#clockLagMs;
    const estimates = (isNew && wholeMs > 0 ? [wholeMs] : [wholeMs, byClockMs]).filter(
      (ms) => ms > 0,
    );
    const leftMs = estimates.length > 0 ? Math.min(...estimates) : UNKNOWN_LIFE_MS;
    const delayMs = leftMs * (0.5 + 0.1 * Math.random());
    return Math.min(Math.max(delayMs, SOONEST_RENEWAL_MS), LATEST_RENEWAL_MS);
  }
}

/**
 * A JWT's `iat` and `exp`, each NaN if it cannot be read.
 * @param {string} token
 */
function timesOf(token) {
  try {
    const { iat, exp } = JSON.parse(
      atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")),
    );
    return { issuedMs: (iat ?? NaN) * 1000, expiresMs: exp * 1000 };
  } catch {
    return { issuedMs: NaN, expiresMs: NaN };
  }
}
