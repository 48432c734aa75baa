// Renders a node's status as the page's content: the overall health, then the streams and their
// tables, then the bus.

import { busSections, busWarning } from "./bus.js";
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { failedLinks } from "./forwarding.js";
import { bytes, count, micros, percent, plural, short } from "./format.js";
import { BUS } from "./history.js";
import {
  fact, isSilent, lastError, listing, number, panel, remark, section, stateOf, toneOf, words,
} from "./components.js";

const MAX_CARDS = 12;
const URGENCY = { bad: 0, warn: 1, good: 2, plain: 3 };

const sum = (streams, figure) => streams.reduce((total, stream) => total + figure(stream), 0);

/** A healthy subscriber trails by whatever is in flight, so up to a second's worth is no lag. */
const isBehind = (row) => !row.stream.stale && row.lag > row.stream.messagesPerSecond;

/** The daemon queues only what a client's socket does not take, but a busy bus has some in passing. */
const hasBacklog = (client, bus) => client.queuedBytes > (bus.messagesPerSecond > 0 ? 1 << 20 : 0);

function lagOf({ lag, lagKnown, stream }) {
  if (lagKnown) return count(lag);
  return lag > 0 ? `unknown (${stream.stale ? "was" : "at least"} ${count(lag)})` : "unknown";
}

const bar = (share, tone) => html("progress", { class: tone, value: share.toFixed(3) });
const shareOf = (part, whole) => (whole > 0 ? Math.min(part / whole, 1) : 0);

function verdict(streams, bus) {
  const isUnwell = (it) => URGENCY[toneOf(it)] < URGENCY.good;
  const unwell = streams.filter(isUnwell);
  if (bus && isUnwell(bus)) {
    const others = unwell.length > 0 ? `, and ${plural(unwell.length, "stream")} not well` : "";
    const tone = unwell.some((stream) => toneOf(stream) === "bad") ? "bad" : toneOf(bus);
    return { tone, text: `The bus is ${stateOf(bus)}${others}` };
  }
  const [link] = bus ? failedLinks(bus) : [];
  if (link && !unwell.some((stream) => toneOf(stream) === "bad")) {
    return { tone: "bad", text: `The link to ${link.neighbour} is failed` };
  }
  const gated = streams.find((stream) => stream.kdb && isUnwell(stream.kdb));
  if (gated && unwell.length === 0) {
    return { tone: toneOf(gated.kdb), text: `The kdb+ gateway of ${gated.name} is ${stateOf(gated.kdb)}` };
  }
  if (unwell.length > 0) {
    const others = unwell.length > 1 ? `, and ${plural(unwell.length - 1, "other stream")} not well` : "";
    return { tone: toneOf(unwell[0]), text: `${unwell[0].name} is ${stateOf(unwell[0])}${others}` };
  }
  const [stopped, standby] = ["stopped", "standby"].map((state) => streams.filter((it) => it.state === state).length);
  const parts = [(streams.length > 0 || !bus) && plural(streams.length - stopped - standby, "stream"), bus && "the bus"];
  const running = `${parts.filter(Boolean).join(" and ")} running${standby ? `, ${standby} on standby` : ""}`;
  return { tone: "good", text: `The node is well: ${running}${stopped ? `, ${stopped} stopped` : ""}` };
}

/** Says whose lag cannot be told. A stream that gives no stats may have any subscribers. */
function unknownLag(streams, subscribers, bus) {
  const silent = streams.filter((stream) => stream.stale);
  const unreported = subscribers.filter((row) => !row.lagKnown && !row.stream.stale);
  const parts = [
    silent.length > 0 && `on ${silent.length > 1 ? plural(silent.length, "stream") : silent[0].name}`,
    bus?.stale && "on the bus",
    unreported.length > 0 && `for ${plural(unreported.length, "subscriber")} with no report of progress`,
  ].filter(Boolean);
  return parts.length > 0 && `Lag is unknown ${parts.join(", and ")}.`;
}

function summary({ tone, text }, streams, subscribers, bus) {
  const behind = subscribers.filter(isBehind);
  const [worst] = behind;
  const warning = bus && busWarning(bus);
  const unknown = unknownLag(streams, subscribers, bus);
  const queued = bus?.clients.filter((client) => hasBacklog(client, bus)).length;
  const lag = worst || queued || unknown
    ? html("p", { id: "lag", class: "toned warn" },
        worst && [
          `${plural(behind.length, "subscriber")} behind. The worst is `,
          html("b", {}, html("bdi", {}, worst.name)),
          `, by ${worst.lagKnown ? "" : "at least "}${count(worst.lag)} on ${worst.stream.name}. `,
        ],
        queued && `${plural(queued, "bus client")} behind. `,
        unknown)
    : !warning && html("p", { id: "lag", class: "quiet" }, "No subscriber is behind.");
  const fresh = streams.filter((stream) => !stream.stale);
  return html("section", { id: "summary", class: `panel ${tone}` },
    html("div", {}, html("p", { id: "verdict", class: "toned", role: "status" }, text), lag, warning),
    html("dl", {},
      fact("Messages/s", count(sum(fresh, (stream) => stream.messagesPerSecond))),
      bus && fact("Bus messages/s", count(bus.stale ? 0 : bus.messagesPerSecond)),
      fact("Written/s", bytes(sum(fresh, (stream) => stream.bytesPerSecond))),
      fact("Logs", bytes(sum(streams, (stream) => stream.logBytes)))),
  );
}

function remarks(stream) {
  const { recovery, replica, kdb } = stream;
  return [
    lastError(stream),
    replica && !replica.upload && remark("plain", `Replicated: ${replica.role}, ${plural(replica.lag, "message")} behind`),
    replica?.upload && remark("warn",
      `Uploading the log to JetStream: ${bytes(replica.upload.doneBytes)} of ${bytes(replica.upload.totalBytes)}`,
      bar(shareOf(replica.upload.doneBytes, replica.upload.totalBytes), "warn")),
    recovery && remark("warn",
      `Recovering the log: ${bytes(recovery.doneBytes)}`,
      recovery.totalBytes > 0 && ` of ${bytes(recovery.totalBytes)}`,
      bar(shareOf(recovery.doneBytes, recovery.totalBytes), "warn")),
    kdb?.lastError && toneOf(kdb) !== "good" && remark(toneOf(kdb), "kdb+ gateway: ", kdb.lastError),
    kdb?.lastRefusal && remark("plain", "The kdb+ gateway last ", kdb.lastRefusal),
    isSilent(stream) && remark("warn", "The worker did not answer in time, so these figures are old."),
  ];
}

function facts({ positions, logBytes, disk, ring }) {
  // Positions count from 1, so this is zero only if no worker has given stats yet.
  const known = (value) => (positions.next === 0 ? null : value);
  const diskUse = disk && 1 - shareOf(disk.freeBytes, disk.sizeBytes);
  const ringUse = Math.max(shareOf(ring.messages, ring.maxMessages), shareOf(ring.bytes, ring.maxBytes));
  return html("dl", {},
    fact("Oldest", count(known(positions.min))),
    fact("Newest", count(known(positions.current))),
    fact("Durable", count(known(positions.durable))),
    fact("Log", bytes(known(logBytes))),
    fact("Disk free", bytes(disk?.freeBytes), disk && bar(diskUse, diskUse > 0.9 ? "bad" : "plain")),
    fact("Ring", `${percent(ringUse)} · ${bytes(ring.bytes)}`, bar(ringUse, "plain")),
  );
}

function card(stream, samples) {
  const rate = [{ key: "rate", label: "msg/s", tone: "first" }];
  const latency = [{ key: "p50", label: "p50", tone: "first" }, { key: "p99", label: "p99", tone: "second" }];
  return panel(stream, stream.name, { "data-stream": stream.name },
    remarks(stream),
    html("div", { class: "charts" },
      chart("Rate", samples, rate, short),
      chart("Acknowledgement latency", samples, latency, micros)),
    facts(stream),
  );
}

const streamColumn = words("Stream", (row) => row.stream.name);

const STREAM_COLUMNS = [
  words("Stream", (row) => row.name),
  words("State", stateOf),
  number("Restarts", (row) => row.restarts),
  number("Messages/s", (row) => row.messagesPerSecond),
  number("Ack p99", (row) => row.ackLatency.p99Micros, micros),
  number("Newest", (row) => row.positions.current),
  number("Log", (row) => row.logBytes, bytes),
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
  streamColumn,
  words("Address", (row) => row.address),
  words("Dedup group", (row) => row.group ?? "–"),
  number("Stored", (row) => row.stored),
  number("Duplicates", (row) => row.duplicates),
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
  words("Folder", (row) => row.path),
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

/** Gives the page's `main` element and its title. The overall health ignores the filter. */
export function view(status, history, filter) {
  const isIdle = (stream) => history.get(stream.name).every((sample) => !sample.rate);
  const streams = [...status.streams].sort(
    (a, b) => URGENCY[toneOf(a)] - URGENCY[toneOf(b)] || isIdle(a) - isIdle(b),
  );
  const all = (key) => streams.flatMap((stream) => stream[key].map((row) => ({ ...row, stream })));
  const subscribers = all("subscribers").sort((a, b) => b.lag - a.lag || a.lagKnown - b.lagKnown);

  const needle = filter.trim().toLowerCase();
  const has = (name) => name?.toLowerCase().includes(needle);
  const matches = (row) => [row.name, row.stream?.name].some(has);
  const classOf = (row) => ((row.stream ?? row).stale ? "stale" : row.lag && isBehind(row) ? "warn" : "");
  const list = (id, title, columns, rows) => listing(id, title, columns, rows, classOf);
  const chosen = streams.filter(matches);
  const cards = chosen.slice(0, MAX_CARDS).map((stream) => card(stream, history.get(stream.name)));
  const gateways = chosen.filter((stream) => stream.kdb).map((stream) => ({ ...stream.kdb, stream }));
  const archives = chosen.filter((stream) => stream.archive).map((stream) => ({ ...stream.archive, stream }));
  const health = verdict(streams, status.bus);
  const streamSections = [
    section("streams", "Streams", chosen.length, MAX_CARDS, html("div", { class: "cards" }, cards)),
    gateways.length > 0 && list("gateways", "kdb+ gateways", GATEWAY_COLUMNS, gateways),
    archives.length > 0 && list("archives", "Archives", ARCHIVE_COLUMNS, archives),
    list("subscribers", "Subscribers", SUBSCRIBER_COLUMNS, subscribers.filter(matches)),
    list("publishers", "Publishers", PUBLISHER_COLUMNS, all("publishers").filter(matches)),
    list("groups", "Dedup groups", GROUP_COLUMNS, all("groups").filter(matches)),
    chosen.length > MAX_CARDS && list("others", "Other streams", STREAM_COLUMNS, chosen.slice(MAX_CARDS)),
  ];
  const main = html("main", {},
    summary(health, streams, subscribers, status.bus),
    (streams.length > 0 || !status.bus) && streamSections,
    status.bus && busSections(status.bus, history.get(BUS), has),
  );
  return { main, title: health.text };
}
