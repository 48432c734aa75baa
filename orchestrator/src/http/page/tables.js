// Renders the tables of streams and of their subscribers, publishers, groups, gateways and archives.

import { known } from "./cards.js";
import { isUnwell, listing, number, prose, stateOf, streamLink, toneOf, words } from "./components.js";
import { bytes, count, micros, rate } from "./format.js";
import { isBehind } from "./health.js";
import { ago } from "./node.js";

function lagOf({ lag, lagKnown, stream }) {
  if (lagKnown) return count(lag);
  return lag > 0 ? `unknown (${stream.stale ? "was" : "at least"} ${count(lag)})` : "unknown";
}

const streamColumn = words("Stream", (row) => streamLink(row.stream));

const STREAM_COLUMNS = [
  words("Stream", streamLink),
  words("State", stateOf),
  prose("Reason", (row) => (isUnwell(row) && row.state !== "running" && row.lastError) || "–"),
  number("Last message", (row) => row.lastMessage, ago),
  number("Messages/s", (row) => (row.stale ? null : row.rate), rate),
  number("Ack p99", (row) => row.ackLatency.p99Micros, micros),
  number("Newest", (row) => known(row, row.positions.current)),
  number("Log", (row) => known(row, row.logBytes), bytes),
  number("Restarts", (row) => row.restarts),
];

const SUBSCRIBER_COLUMNS = [
  words("Subscriber", (row) => row.name),
  number("Lag", (row) => row, lagOf),
  streamColumn,
  words("Source", (row) => (row.source === "disk" ? `disk (${row.direct ? "direct" : "served"})` : row.source)),
  words("Address", (row) => row.address || "–"),
  number("Position", (row) => row.position),
  number("Committed", (row) => row.committed),
  number("Disconnects", (row) => row.disconnects),
];

const PUBLISHER_COLUMNS = [
  words("Publisher", (row) => row.name),
  number("Last message", (row) => row.lastMessage, ago),
  number("Messages/s", (row) => row.rate, rate),
  streamColumn,
  words("State", (row) => (row.left ? `left ${ago(row.left)}` : "connected")),
  words("User", (row) => row.user ?? "–"),
  words("Address", (row) => row.address),
  words("Group", (row) => row.group ?? "–"),
  number("Stored", (row) => row.stored),
  number("Duplicates", (row) => row.duplicates),
  number("Disagreements", (row) => row.disagreements),
];

const GATEWAY_COLUMNS = [
  streamColumn,
  words("State", stateOf),
  words("Endpoint", (row) => row.endpoint ?? "–"),
  number("Feeds", (row) => row.feeds),
  number("Subscribers", (row) => row.subscribers),
  number("Rows in", (row) => row.rowsIn),
  number("Rows out", (row) => row.rowsOut),
  number("Bad messages", (row) => row.badMessages),
  number("Lost rows", (row) => row.lostRows),
];

const ARCHIVE_COLUMNS = [
  streamColumn,
  words("State", stateOf),
  prose("Folder", (row) => row.path),
  words("Last day", (row) => row.lastDate ?? "–"),
  number("Days waiting", (row) => row.pendingDays),
  words("Working on", (row) => {
    const done = (row.dayRowsRead + row.dayRowsWritten) / Math.max(2 * row.dayRows, 1);
    return row.workingOn ? `${row.workingOn}, ${Math.floor(100 * done)}%` : "–";
  }),
];

const GROUP_COLUMNS = [
  words("Group", (row) => row.name),
  streamColumn,
  words("Ids per", (row) => (row.perTopic ? "topic" : "origin")),
  number("Watermarks", (row) => row.watermarkCount),
  number("Skipped", (row) => row.skipped),
  number("Duplicates", (row) => row.duplicates),
  number("Late", (row) => row.late),
  number("Unverifiable", (row) => row.unverifiable),
  number("Disagreements", (row) => row.disagreements),
];

/** Every stream's rows of one kind, each with its stream. */
export const rowsOf = (streams, key) =>
  streams.flatMap((stream) => [stream[key] ?? []].flat().map((row) => ({ ...row, stream })));

export const subscribersOf = (streams) =>
  rowsOf(streams, "subscribers").sort((a, b) => isBehind(b) - isBehind(a) || b.lag - a.lag || a.lagKnown - b.lagKnown);

function classOf(row) {
  if (row.state && isUnwell(row)) return toneOf(row);
  if ((row.stream ?? row).stale) return "stale";
  if ((row.lag && isBehind(row)) || row.disagreements > 0) return "warn";
  return row.left ? "quiet" : "";
}

export const otherStreams = (streams) => listing("others", "Other streams", STREAM_COLUMNS, streams, classOf);

/** `matches` says whether the filter lets a row through. */
export function clientTables(streams, matches) {
  const list = (id, title, columns, rows) => listing(id, title, columns, rows.filter(matches), classOf);
  const ifAny = (id, title, columns, rows) => rows.some(matches) && list(id, title, columns, rows);
  const publishers = rowsOf(streams, "publishers").sort((a, b) => !!a.left - !!b.left);
  return [
    list("subscribers", "Subscribers", SUBSCRIBER_COLUMNS, subscribersOf(streams)),
    list("publishers", "Publishers", PUBLISHER_COLUMNS, publishers),
    ifAny("groups", "Dedup groups", GROUP_COLUMNS, rowsOf(streams, "groups")),
    ifAny("gateways", "kdb+ gateways", GATEWAY_COLUMNS, rowsOf(streams, "kdb")),
    ifAny("archives", "Archives", ARCHIVE_COLUMNS, rowsOf(streams, "archive")),
  ];
}
