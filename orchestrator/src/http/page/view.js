// A node's status as elements: the verdict, then the streams, then the tables.

import { chart } from "./chart.js";
import { html } from "./dom.js";
import { bytes, count, micros, percent, plural, short } from "./format.js";

/** What matters most is sorted first, and the filter reaches the rest. */
const [MAX_CARDS, MAX_ROWS] = [12, 100];

const TONES = { running: "good", stopped: "plain", degraded: "bad", failed: "bad" };
const URGENCY = { bad: 0, warn: 1, good: 2, plain: 3 };

const isSilent = (stream) => stream.state === "running" && stream.stale;
const toneOf = (stream) => (isSilent(stream) ? "warn" : (TONES[stream.state] ?? "warn"));
const stateOf = (stream) => (isSilent(stream) ? "not answering" : stream.state);
const sum = (streams, figure) => streams.reduce((total, stream) => total + figure(stream), 0);

/** A healthy subscriber trails by whatever is in flight, so up to a second's worth is no lag. */
const isBehind = (row) => row.lag > row.stream.messagesPerSecond;

const fact = (name, ...value) => html("div", {}, html("dt", {}, name), html("dd", {}, ...value));
const bar = (share, tone) => html("progress", { class: tone, value: share.toFixed(3) });
const shareOf = (part, whole) => (whole > 0 ? Math.min(part / whole, 1) : 0);

function verdict(streams) {
  const unwell = streams.filter((stream) => URGENCY[toneOf(stream)] < URGENCY.good);
  if (unwell.length > 0) {
    const others = unwell.length > 1 ? `, and ${plural(unwell.length - 1, "other stream")} not well` : "";
    return { tone: toneOf(unwell[0]), text: `${unwell[0].name} is ${stateOf(unwell[0])}${others}` };
  }
  const stopped = streams.filter((stream) => stream.state === "stopped").length;
  const running = `${plural(streams.length - stopped, "stream")} running`;
  return { tone: "good", text: `The node is well: ${running}${stopped ? `, ${stopped} stopped` : ""}` };
}

function summary({ tone, text }, streams, subscribers) {
  const behind = subscribers.filter(isBehind);
  const [worst] = behind;
  const lag = worst
    ? html("p", { id: "lag", class: "toned warn" },
        `${plural(behind.length, "subscriber")} behind. The worst is `,
        html("b", {}, html("bdi", {}, worst.name)),
        `, by ${count(worst.lag)} on ${worst.stream.name}.`)
    : html("p", { id: "lag", class: "quiet" }, "No subscriber is behind.");
  const fresh = streams.filter((stream) => !stream.stale);
  return html("section", { id: "summary", class: `panel ${tone}` },
    html("div", {}, html("p", { id: "verdict", class: "toned", role: "status" }, text), lag),
    html("dl", {},
      fact("Messages/s", count(sum(fresh, (stream) => stream.messagesPerSecond))),
      fact("Written/s", bytes(sum(fresh, (stream) => stream.bytesPerSecond))),
      fact("Logs", bytes(sum(streams, (stream) => stream.logBytes)))),
  );
}

function remarks(stream) {
  const remark = (tone, ...parts) => html("p", { class: `remark toned ${tone}` }, ...parts);
  const { recovery, lastError } = stream;
  const isOver = stream.state === "running";
  return [
    lastError && remark(isOver ? "plain" : toneOf(stream), isOver && "Last error: ", lastError),
    recovery && remark("warn",
      `Recovering the log: ${bytes(recovery.doneBytes)}`,
      recovery.totalBytes > 0 && ` of ${bytes(recovery.totalBytes)}`,
      bar(shareOf(recovery.doneBytes, recovery.totalBytes), "warn")),
    isSilent(stream) && remark("warn", "The worker did not answer in time, so these figures are old."),
  ];
}

function facts({ positions, logBytes, disk, ring }) {
  // Positions count from 1, so this is zero only if no worker has given figures yet.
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
  const worker = [stream.pid && `pid ${stream.pid}`, plural(stream.restarts, "restart")];
  const classes = `panel card ${toneOf(stream)} ${stream.stale ? "stale" : ""}`;
  return html("article", { class: classes, "data-stream": stream.name },
    html("div", { class: "title" },
      html("h3", { title: stream.endpoint ?? "" }, stream.name),
      html("span", { class: "state toned" }, stateOf(stream)),
      html("span", { class: "quiet worker" }, worker.filter(Boolean).join(" · "))),
    remarks(stream),
    html("div", { class: "charts" },
      chart("Rate", samples, rate, short),
      chart("Acknowledgement latency", samples, latency, micros)),
    facts(stream),
  );
}

const words = (title, text) => ({ title, text, attributes: (row) => ({ title: text(row) }) });
const number = (title, figure, format = count) => ({
  title,
  text: (row) => format(figure(row)),
  attributes: () => ({ class: "number" }),
  isNumber: true,
});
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
  number("Lag", (row) => row.lag),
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

const GROUP_COLUMNS = [
  words("Group", (row) => row.name),
  streamColumn,
  words("Ids per", (row) => (row.perTopic ? "topic" : "origin")),
  number("Watermarks", (row) => row.watermarks),
  number("Skipped", (row) => row.skipped),
  number("Duplicates", (row) => row.duplicates),
  number("Late", (row) => row.late),
  number("Unverifiable", (row) => row.unverifiable),
];

function table(columns, rows) {
  const head = columns.map(({ title, isNumber }) => html("th", isNumber ? { class: "number" } : {}, title));
  const line = (row) =>
    html("tr", { class: (row.stream ?? row).stale ? "stale" : row.lag && isBehind(row) ? "warn" : "" },
      columns.map(({ text, attributes }) => html("td", attributes(row), text(row))));
  return html("div", { class: "panel table" },
    html("table", {},
      html("thead", {}, html("tr", {}, head)),
      html("tbody", {}, rows.slice(0, MAX_ROWS).map(line))),
  );
}

function section(id, title, total, limit, ...content) {
  const note = total > limit ? `the first ${limit} of ${count(total)}; filter by name for others` : count(total);
  const heading = html("h2", {}, title, html("span", { class: "quiet" }, note));
  return html("section", { id }, heading, total > 0 ? content : html("p", { class: "quiet" }, "None."));
}

/** Gives the page's `main` element and its title. The verdict ignores the filter. */
export function view(status, history, filter) {
  const isIdle = (stream) => history.get(stream.name).every((sample) => !sample.rate);
  const streams = [...status.streams].sort(
    (a, b) => URGENCY[toneOf(a)] - URGENCY[toneOf(b)] || isIdle(a) - isIdle(b),
  );
  const all = (key) => streams.flatMap((stream) => stream[key].map((row) => ({ ...row, stream })));
  const subscribers = all("subscribers").sort((a, b) => b.lag - a.lag);

  const needle = filter.trim().toLowerCase();
  const matches = (row) => [row.name, row.stream?.name].some((name) => name?.toLowerCase().includes(needle));
  const listing = (id, title, columns, rows) =>
    section(id, title, rows.length, MAX_ROWS, table(columns, rows));
  const chosen = streams.filter(matches);
  const cards = chosen.slice(0, MAX_CARDS).map((stream) => card(stream, history.get(stream.name)));
  const health = verdict(streams);
  const main = html("main", {},
    summary(health, streams, subscribers),
    section("streams", "Streams", chosen.length, MAX_CARDS, html("div", { class: "cards" }, cards)),
    listing("subscribers", "Subscribers", SUBSCRIBER_COLUMNS, subscribers.filter(matches)),
    listing("publishers", "Publishers", PUBLISHER_COLUMNS, all("publishers").filter(matches)),
    listing("groups", "Dedup groups", GROUP_COLUMNS, all("groups").filter(matches)),
    chosen.length > MAX_CARDS && listing("others", "Other streams", STREAM_COLUMNS, chosen.slice(MAX_CARDS)),
  );
  return { main, title: health.text };
}
