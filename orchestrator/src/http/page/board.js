// Renders a stream's board of topics with their last values, and the chart of one chosen number.

import { stepChart } from "./chart.js";
import { number, remark, table, words } from "./components.js";
import { html } from "./dom.js";
import { count } from "./format.js";
import { isNumeric } from "./live.js";
import { ago } from "./node.js";

const MAX_FIELDS = 16;
const MAX_CELL_CHARS = 200;

function textOf(value) {
  const text = typeof value === "object" ? JSON.stringify(value) : `${value}`;
  return text.length > MAX_CELL_CHARS ? `${text.slice(0, MAX_CELL_CHARS)}…` : text;
}

function cell({ topic, fields, before }, field, choices) {
  const value = fields?.get(field);
  if (value == null) return "";
  if (!isNumeric(value)) return textOf(value);
  const move = Math.sign(value - (before?.get(field) ?? value));
  const attributes = {
    "data-topic": topic,
    "data-field": field,
    "aria-pressed": topic === choices.topic && field === choices.field,
    class: ["down", "", "up"][move + 1] ?? "",
  };
  return html("button", attributes, textOf(value));
}

function columns(rows, choices) {
  const names = [...new Set(rows.flatMap((row) => [...(row.fields?.keys() ?? [])]))];
  const has = (field, test) => rows.every((row) => row.fields?.get(field) == null || test(row.fields.get(field), row));
  // A row's own time is its message's.
  const isHeader = (field) => has(field, (value, row) => value === row.time);
  const column = (field) => {
    const text = (row) => cell(row, field, choices);
    return has(field, isNumeric) ? number(field, (row) => row, text) : words(field, text);
  };
  return [
    words("Topic", (row) => row.topic),
    ...names.filter((it) => !isHeader(it)).slice(0, MAX_FIELDS).map(column),
    words("Time", (row) => (row.time ? html("time", { title: row.time }, `${row.time.slice(0, 23).replace("T", " ")}Z`) : "")),
    number("Logged", (row) => row.logged, ago),
    number("Position", (row) => row.position),
  ];
}

function chart(live, { topic, field }) {
  const content = topic && field
    ? stepChart(`${field} of ${topic}`, live.samples)
    : html("p", { class: "quiet" }, "Choose a number on the board to chart it.");
  return live.topics?.length > 0 && html("article", { id: "chart", class: "panel card" }, content);
}

export function board(stream, live, choices) {
  const rows = live.shown.map((topic) => live.values.get(topic) ?? { topic });
  const total = rows.length < live.found ? `the first ${rows.length} of ${count(live.found)}; search for others` : count(live.found);
  const none = live.topics ? (choices.filter ? "No topic matches." : "None.") : "Waiting for the list…";
  const topics = html("section", { id: "board", class: live.isLive && !stream.stale ? "live" : "paused" },
    html("h2", {}, "Topics", html("span", { class: "quiet" }, live.topics && total)),
    live.problem && remark("warn", "The topics cannot be read: ", live.problem),
    rows.length > 0 ? table(columns(rows, choices), rows, () => "") : !live.problem && html("p", { class: "quiet" }, none),
  );
  return { topics, chart: chart(live, choices) };
}
