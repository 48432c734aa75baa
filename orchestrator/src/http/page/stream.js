// Renders the view of one stream: its card, its board of topics, its clients, tables and days.

import { board } from "./board.js";
import { card } from "./cards.js";
import { listing, number, prose, words } from "./components.js";
import { html } from "./dom.js";
import { clientTables } from "./tables.js";

const TABLE_COLUMNS = [
  words("Table", (row) => row.name),
  words("Topic", (row) => row.topic),
  prose("Columns", (row) => row.columns.map(({ name, type }) => `${name} ${type}`).join(", ")),
];

const isEmpty = (day) => day.last < day.first;

const DAY_COLUMNS = [
  words("Date", (row) => row.date ?? "open"),
  words("Kept in", (row) => [row.inLog && "log", row.archived && "archive"].filter(Boolean).join(", ")),
  number("Messages", (row) => row.last + 1 - row.first),
  number("First", (row) => (isEmpty(row) ? null : row.first)),
  number("Last", (row) => (isEmpty(row) ? null : row.last)),
];

export function streamSections(streams, history, choices, live) {
  const stream = streams.find((it) => it.name === choices.stream);
  const heading = html("h2", {}, "Stream", html("a", { href: "./", class: "quiet" }, "all streams"));
  if (!stream) {
    return [html("section", { id: "stream" }, heading, html("p", {}, `This node has no stream named ${choices.stream}.`))];
  }
  const { topics, chart } = board(stream, live, choices);
  const plain = () => "";
  return [
    html("section", { id: "stream" }, heading, html("div", { class: "cards" }, card(stream, history.get(stream.name)), chart)),
    topics,
    ...clientTables([stream], () => true),
    live.tables.length > 0 && listing("tables", "Tables", TABLE_COLUMNS, live.tables, plain),
    live.days.length > 0 && listing("days", "Days", DAY_COLUMNS, live.days.toReversed(), plain),
  ];
}
