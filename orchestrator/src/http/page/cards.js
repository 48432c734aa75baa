// Renders a stream's card: its remarks, its charts and its figures.

import { chart } from "./chart.js";
import { fact, isMute, lastError, panel, remark, streamLink, toneOf } from "./components.js";
import { html } from "./dom.js";
import { bytes, count, micros, percent, plural, rate, short } from "./format.js";
import { ago } from "./node.js";

const bar = (share, tone) => html("progress", { class: tone, value: share.toFixed(3) });
const shareOf = (part, whole) => (whole > 0 ? Math.min(part / whole, 1) : 0);

/** Positions count from 1, so the next is zero only if no worker has given stats yet. */
export const known = (stream, value) => (stream.positions.next === 0 ? null : value);

function remarks(stream) {
  const { recovery, replica, kdb } = stream;
  return [
    lastError(stream),
    stream.silent && remark("bad", "It has had no message for longer than its silence setting allows."),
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
    isMute(stream) && remark("warn", "The worker did not answer in time, so these figures are old."),
  ];
}

function facts(stream) {
  const { positions, logBytes, disk, ring } = stream;
  const diskUse = disk && 1 - shareOf(disk.freeBytes, disk.sizeBytes);
  const ringUse = Math.max(shareOf(ring.messages, ring.maxMessages), shareOf(ring.bytes, ring.maxBytes));
  return html("dl", {},
    fact("Oldest", count(known(stream, positions.min))),
    fact("Newest", count(known(stream, positions.current))),
    fact("Durable", count(known(stream, positions.durable))),
    fact("Log", bytes(known(stream, logBytes))),
    fact("Disk free", bytes(disk?.freeBytes), disk && bar(diskUse, diskUse > 0.9 ? "bad" : "plain")),
    fact("Ring", ring.maxBytes ? `${percent(ringUse)} · ${bytes(ring.bytes)}` : "–", bar(ringUse, "plain")),
  );
}

/** It is all that a phone shows of a card, beside its remarks. */
function flow(stream) {
  const last = stream.lastMessage ? `last message ${ago(stream.lastMessage)}` : known(stream, stream.positions.current === 0) && "no message yet";
  const parts = [!stream.stale && stream.state !== "standby" && `${rate(stream.rate)} msg/s`, last];
  return html("p", { class: "flow", title: stream.lastMessage ?? "" }, parts.filter(Boolean).join(" · "));
}

export function card(stream, samples) {
  const rates = [{ key: "rate", label: "msg/s", tone: "first" }];
  const latency = [{ key: "p50", label: "p50", tone: "first" }, { key: "p99", label: "p99", tone: "second" }];
  return panel(stream, streamLink(stream), { "data-stream": stream.name },
    flow(stream),
    remarks(stream),
    html("div", { class: "charts" },
      chart("Rate", samples, rates, short),
      chart("Acknowledgement latency", samples, latency, micros)),
    facts(stream),
  );
}
