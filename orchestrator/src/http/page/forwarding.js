// Renders the status page's tables and warnings for the bus's links, captures and republishing.

import { bytes, count, plural } from "./format.js";
import { listing, number, remark, words } from "./components.js";

/** The worst comes first. */
const LINK_TONES = { failed: "bad", connecting: "warn", up: "" };
const rank = (link) => Object.keys(LINK_TONES).indexOf(link.state);

const amount = (title, key) =>
  number(title, (row) => row, (row) => `${count(row[`${key}Messages`])} · ${bytes(row[`${key}Bytes`])}`);

const LINK_COLUMNS = [
  words("Neighbour", (row) => row.neighbour),
  words("State", (row) => row.state),
  amount("Backlog", "backlog"),
  amount("Sent", "sent"),
  amount("Received", "received"),
  number("Dropped", (row) => row.droppedMessages),
  number("Connections", (row) => row.connections),
  words("Daemon", (row) => row.daemon ?? "–"),
];

const STREAM_COLUMNS = [
  words("Stream", (row) => row.name),
  number("Captured", (row) => row.capture?.messages),
  number("Losses", (row) => row.capture?.losses),
  number("Lost", (row) => row.capture?.lostMessages),
  number("Republished", (row) => row.republish?.messages),
  number("Skipped", (row) => row.republish?.skippedMessages),
];

const isHeldUp = (stream) => stream.capture?.error != null || stream.republish?.error != null;
const hasLost = (stream) => stream.capture?.losses > 0;

export const failedLinks = (bus) => bus.links.filter((link) => link.state === "failed");

/** Parts of the summary's line on the bus. Those that do not apply are 0. */
export function forwardingWarnings({ links, streams }) {
  const down = links.filter((link) => link.state !== "up").length;
  const dropping = links.filter((link) => link.droppedMessages > 0).length;
  const [held, lossy] = [isHeldUp, hasLost].map((test) => streams.filter(test).length);
  return [
    down && `${plural(down, "link")} down`,
    dropping && `${plural(dropping, "link")} dropped messages`,
    held && `${plural(held, "stream")} held up`,
    lossy && `${plural(lossy, "capture")} with losses`,
  ];
}

/** An error is too long for a cell, so it goes on the bus's card. */
export function forwardingRemarks({ links, streams }) {
  const heldUp = (what, it) => it?.error && remark("warn", `${what} is held up: `, it.error);
  return [
    ...links.map((link) => link.error && remark(LINK_TONES[link.state], `Link ${link.neighbour}: `, link.error)),
    ...streams.map((stream) => heldUp(`Capture into ${stream.name}`, stream.capture)),
    ...streams.map((stream) => heldUp(`Republishing ${stream.name}`, stream.republish)),
  ];
}

export function forwardingSections(bus, matches) {
  const links = bus.links.filter((link) => matches(link.neighbour)).sort((a, b) => rank(a) - rank(b));
  const streams = bus.streams.filter((stream) => matches(stream.name));
  const linkClass = (row) => (bus.stale ? "stale" : LINK_TONES[row.state] || (row.droppedMessages ? "warn" : ""));
  const streamClass = (row) => (bus.stale ? "stale" : isHeldUp(row) || hasLost(row) ? "warn" : "");
  return [
    (bus.links.length > 0 || bus.routeEndpoint) && listing("links", "Bus links", LINK_COLUMNS, links, linkClass),
    bus.streams.length > 0 && listing("bridged", "Streams on the bus", STREAM_COLUMNS, streams, streamClass),
  ];
}
