// The cards, tables and cells that the stream and bus parts of the status page share.

import { html } from "./dom.js";
import { count, plural } from "./format.js";
import { ago } from "./node.js";

/** What matters most is sorted first, and the filter reaches the rest. */
export const MAX_ROWS = 100;

const TONES = { running: "good", standby: "good", stopped: "plain", degraded: "bad", failed: "bad" };

export const URGENCY = { bad: 0, warn: 1, good: 2, plain: 2 };

// These take a stream or the bus.
export const isMute = (it) => it.state === "running" && it.stale;
export const isUnwell = (it) => URGENCY[toneOf(it)] < URGENCY.good;

export function toneOf(it) {
  if (isMute(it)) return "warn";
  if (it.state === "running" && it.silent) return "bad";
  const isUsualStart = it.state === "starting" && !it.recovery && it.restarts === 0;
  return isUsualStart ? "plain" : (TONES[it.state] ?? "warn");
}

export function stateOf(it) {
  if (isMute(it)) return "not answering";
  if (it.state === "starting" && it.recovery) return "recovering";
  return it.state === "running" && it.silent ? "silent" : it.state;
}

export const linkTo = (stream) => `?${new URLSearchParams({ stream: stream.name })}`;
export const streamLink = (stream) => html("a", { href: linkTo(stream) }, stream.name);

export const fact = (name, ...value) => html("div", {}, html("dt", {}, name), html("dd", {}, ...value));
export const remark = (tone, ...parts) => html("p", { class: `remark toned ${tone}` }, ...parts);

export function lastError(it) {
  const isOver = ["running", "standby", "stopped"].includes(it.state);
  const when = isOver && html("time", { title: it.lastErrorTime ?? "" }, `Last error, ${ago(it.lastErrorTime)}: `);
  return it.lastError && remark(isOver ? "plain" : toneOf(it), when, it.lastError);
}

/** The card of a stream or the bus. */
export function panel(it, name, attributes, ...content) {
  const process = [it.pid && `pid ${it.pid}`, plural(it.restarts, "restart")];
  return html("article", { class: `panel card ${toneOf(it)} ${it.stale ? "stale" : ""}`, ...attributes },
    html("div", { class: "title" },
      html("h3", { title: it.endpoint ?? "" }, name),
      html("span", { class: "state toned" }, stateOf(it)),
      html("span", { class: "quiet worker" }, process.filter(Boolean).join(" · "))),
    ...content,
  );
}

export const words = (title, text) => ({ title, text, attributes: () => ({}) });

/** For text that must be read in full, and so wraps. */
export const prose = (title, text) => ({ title, text, attributes: () => ({ class: "prose" }) });
export const number = (title, figure, format = count) => ({
  title,
  text: (row) => format(figure(row)),
  attributes: () => ({ class: "number" }),
  isNumber: true,
});

export function table(columns, rows, classOf) {
  const head = columns.map(({ title, isNumber }) => html("th", isNumber ? { class: "number" } : {}, title));
  const line = (row) =>
    html("tr", { class: classOf(row) },
      columns.map(({ text, attributes }) => html("td", attributes(row), text(row))));
  return html("div", { class: "panel table" },
    html("table", {},
      html("thead", {}, html("tr", {}, head)),
      html("tbody", {}, rows.slice(0, MAX_ROWS).map(line))),
  );
}

export function section(id, title, total, limit, ...content) {
  const note = total > limit ? `the first ${limit} of ${count(total)}; filter by name for others` : count(total);
  const heading = html("h2", {}, title, html("span", { class: "quiet" }, note));
  return html("section", { id }, heading, total > 0 ? content : html("p", { class: "quiet" }, "None."));
}

export const listing = (id, title, columns, rows, classOf) =>
  section(id, title, rows.length, MAX_ROWS, table(columns, rows, classOf));
