// Renders a node's status as the page's content: the overall health, and then either every stream
// and the bus, or the one stream that has been chosen.

import { busSections } from "./bus.js";
import { card } from "./cards.js";
import { URGENCY, section, toneOf } from "./components.js";
import { html } from "./dom.js";
import { summary, verdict } from "./health.js";
import { BUS } from "./history.js";
import { secondsSince } from "./node.js";
import { streamSections } from "./stream.js";
import { clientTables, otherStreams, subscribersOf } from "./tables.js";

const MAX_CARDS = 12;

/** A stream that has had a message within this long keeps its place when it goes quiet. */
const IN_USE_SECONDS = 4 * 86400;

const isUnused = (stream) => !stream.lastMessage || secondsSince(stream.lastMessage) > IN_USE_SECONDS;

function overview(streams, bus, history, filter) {
  const needle = filter.trim().toLowerCase();
  const has = (name) => name?.toLowerCase().includes(needle);
  const matches = (row) => [row.name, row.stream?.name].some(has);
  const chosen = streams.filter(matches);
  const cards = chosen.slice(0, MAX_CARDS).map((stream) => card(stream, history.get(stream.name)));
  const ofStreams = [
    section("streams", "Streams", chosen.length, MAX_CARDS, html("div", { class: "cards" }, cards)),
    ...clientTables(streams, matches),
    chosen.length > MAX_CARDS && otherStreams(chosen.slice(MAX_CARDS)),
  ];
  return [...(streams.length > 0 || !bus ? ofStreams : []), ...(bus ? busSections(bus, history.get(BUS), has) : [])];
}

/** A link to each section, for a screen on which they are far apart. */
const contents = (sections) =>
  html("nav", {}, sections.map((it) => html("a", { href: `#${it.id}` }, it.querySelector("h2").firstChild.textContent)));

/** Gives the page's `main` element and its title. The overall health ignores the filter. */
export function view({ streams: listed, bus }, history, choices, live) {
  const streams = [...listed].sort((a, b) => URGENCY[toneOf(a)] - URGENCY[toneOf(b)] || isUnused(a) - isUnused(b));
  const subscribers = subscribersOf(streams);
  const health = verdict(streams, subscribers, bus);
  const parts = live ? streamSections(streams, history, choices, live) : overview(streams, bus, history, choices.filter ?? "");
  const sections = parts.filter(Boolean);
  const main = html("main", { class: live ? "one" : "all" }, summary(health, streams, subscribers, bus), contents(sections), sections);
  const mark = URGENCY[health.tone] < URGENCY.good ? "⚠ " : "";
  return { main, title: `${mark}${health.text}${health.more ?? ""}${live ? ` · ${choices.stream}` : ""}` };
}
