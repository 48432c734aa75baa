// The cards, tables and cells that the stream and bus parts of the status page share.

import { html } from "./dom.js";
import { count, plural } from "./format.js";

/** What matters most is sorted first, and the filter reaches the rest. */
const MAX_ROWS = 100;

const TONES = { running: "good", standby: "good", stopped: "plain", degraded: "bad", failed: "bad" };

// These take a stream or the bus.
export const isSilent = (it) => it.state === "running" && it.stale;
export const toneOf = (it) => (isSilent(it) ? "warn" : (TONES[it.state] ?? "warn"));
export const stateOf = (it) => (isSilent(it) ? "not answering" : it.state);

export const fact = (name, ...value) => html("div", {}, html("dt", {}, name), html("dd", {}, ...value));
export const remark = (tone, ...parts) => html("p", { class: `remark toned ${tone}` }, ...parts);

export function lastError(it) {
  const isOver = toneOf(it) === "good" || isSilent(it);
  return it.lastError && remark(isOver ? "plain" : toneOf(it), isOver && "Last error: ", it.lastError);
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

export const words = (title, text) => ({ title, text, attributes: (row) => ({ title: text(row) }) });
export const number = (title, figure, format = count) => ({
  title,
  text: (row) => format(figure(row)),
  attributes: () => ({ class: "number" }),
  isNumber: true,
});

function table(columns, rows, classOf) {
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
