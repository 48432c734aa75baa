// Asks the node for JSON, and tells the time by the node's clock, which the browser's may not match.

import { span } from "./format.js";

let skewMs = 0;

/** A request may not carry the user and password that the page's own address may have. */
export const address = (path) => new URL(path, location.origin + location.pathname);

export async function ask(path, timeoutMs) {
  const headers = { "X-Requested-With": "fetch" };
  const response = await fetch(address(path), { cache: "no-store", headers, signal: AbortSignal.timeout(timeoutMs) });
  if (!response.ok) {
    const reason = (await response.text()).trim() || `it answered with HTTP status ${response.status}`;
    throw Object.assign(new Error(reason), { status: response.status });
  }
  // The header has whole seconds, so a small difference is no skew.
  const skew = Date.parse(response.headers.get("Date")) - Date.now();
  if (path === "status.json") skewMs = Math.abs(skew) > 2500 ? skew : 0;
  return response.json();
}

export function reason(error) {
  if (error.name === "TimeoutError" || error.name === "AbortError") return "it did not answer in time";
  if (error.name === "SyntaxError") return "its answer could not be read";
  return error.name === "TypeError" ? "it cannot be reached" : error.message;
}

export const secondsSince = (time) => Math.max(Date.now() + skewMs - Date.parse(time), 0) / 1000;

export function ago(time) {
  if (!time) return "–";
  return secondsSince(time) < 2 ? "just now" : `${span(secondsSince(time))} ago`;
}
