// Requests to the server.

import { decode } from "./picture.js";

// This module's own address holds the token.
const API = new URL("../api/", import.meta.url);

/** Sets this page's channels apart from those of another tab. */
export const PAGE = String(crypto.getRandomValues(new Uint32Array(1))[0]);

export class Refusal extends Error {
  /** @param {Partial<RefusalFields>} fields */
  constructor({ kind = "failed", message, option = null, remedies = [] }) {
    super(message);
    this.kind = kind;
    this.option = option;
    this.remedies = remedies;
  }

  /** @param {unknown} error */
  static of(error) {
    return error instanceof Refusal ? error : new Refusal({ message: String(error) });
  }

  /** The message for where no control stands beside it. */
  get withOption() {
    return this.option ? `--${this.option}: ${this.message}` : this.message;
  }
}

/**
 * @param {string} name
 * @param {object | undefined} body
 * @param {AbortSignal | undefined} signal
 */
async function call(name, body, signal) {
  const posting = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let response;
  let bytes;
  try {
    response = await fetch(new URL(name, API), { signal, ...(body && posting) });
    bytes = await response.arrayBuffer();
  } catch {
    throw new Refusal({
      kind: "lost",
      message: "sinoray does not answer: it has ended, or the tunnel has closed",
    });
  }
  if (response.ok) return bytes;
  if (response.status === 403) {
    throw new Refusal({
      kind: "lost",
      message: "another viewer has this port now; open the address that it printed",
    });
  }
  const text = new TextDecoder().decode(bytes);
  throw new Refusal(
    response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : { message: text },
  );
}

/**
 * @param {string} name
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function ask(name, body, signal) {
  return JSON.parse(new TextDecoder().decode(await call(name, body, signal)));
}

/**
 * @param {object} request
 * @param {AbortSignal} signal
 */
export async function askPicture(request, signal) {
  return decode(await call("picture", request, signal));
}
