// Works out what is wrong with a node, worst first, and renders the summary that says so.

import { busTroubles, busWarning } from "./bus.js";
import { URGENCY, fact, isUnwell, linkTo, stateOf, toneOf } from "./components.js";
import { html } from "./dom.js";
import { bytes, count, plural, rate } from "./format.js";

/** A lag beyond this is trouble for the headline. */
const FAR_BEHIND = 1000;

const sum = (streams, figure) => streams.reduce((total, stream) => total + figure(stream), 0);

/** A healthy subscriber trails by whatever is in flight, and one that conflates skips what it misses. */
export const isBehind = (row) => !row.stream.stale && row.lag > row.stream.messagesPerSecond && !skipsAhead(row);
const skipsAhead = (row) => row.source === "conflated" || (row.source === "paused" && row.name === "tp-http");

/** The daemon queues only what a client's socket does not take, but a busy bus has some in passing. */
const hasBacklog = (client, bus) => client.queuedBytes > (bus.messagesPerSecond > 0 ? 1 << 20 : 0);

/** Each has a tone, its text, and the address of the part of the page that says more. */
function troubles(streams, subscribers, bus) {
  const of = (stream, tone, text) => ({ tone, text, href: linkTo(stream) });
  const [worst] = subscribers.filter(isBehind);
  const stopped = streams.filter((stream) => stream.state === "stopped");
  const areAllStopped = stopped.length > 1 && stopped.length === streams.length;
  return [
    ...(bus ? busTroubles(bus) : []),
    ...streams.filter(isUnwell).map((it) => of(it, toneOf(it), `${it.name} is ${stateOf(it)}`)),
    ...streams.filter((it) => it.kdb && isUnwell(it.kdb))
      .map((it) => of(it, toneOf(it.kdb), `The kdb+ gateway of ${it.name} is ${stateOf(it.kdb)}`)),
    ...(areAllStopped
      ? [{ tone: "warn", text: "Every stream is stopped", href: "./#streams" }]
      : stopped.map((it) => of(it, "warn", `${it.name} is stopped`))),
    worst?.lag > FAR_BEHIND && {
      tone: "warn",
      text: `${worst.name} is ${count(worst.lag)} behind on ${worst.stream.name}`,
      href: `${linkTo(worst.stream)}#subscribers`,
    },
  ].filter(Boolean).sort((a, b) => URGENCY[a.tone] - URGENCY[b.tone]);
}

export function verdict(streams, subscribers, bus) {
  const [worst, ...others] = troubles(streams, subscribers, bus);
  if (worst) return { ...worst, more: others.length > 0 ? `, and ${plural(others.length, "other problem")}` : "" };
  const [starting, standby] = ["starting", "standby"].map((state) => streams.filter((it) => it.state === state).length);
  if (starting > 0 || (bus && toneOf(bus) !== "good")) {
    return { tone: "plain", text: `Starting: ${streams.length - starting} of ${plural(streams.length, "stream")} ready` };
  }
  const parts = [(streams.length > 0 || !bus) && plural(streams.length - standby, "stream"), bus && "the bus"];
  const running = `${parts.filter(Boolean).join(" and ")} running${standby ? `, ${standby} on standby` : ""}`;
  return { tone: "good", text: `The node is well: ${running}` };
}

/** Says whose lag cannot be told. A stream that gives no stats may have any subscribers. */
function unknownLag(streams, subscribers, bus) {
  const mute = streams.filter((stream) => stream.stale && (toneOf(stream) !== "plain" || stream.state === "stopped"));
  const unreported = subscribers.filter((row) => !row.lagKnown && !row.stream.stale);
  const parts = [
    mute.length > 0 && `on ${mute.length > 1 ? plural(mute.length, "stream") : mute[0].name}`,
    bus?.stale && "on the bus",
    unreported.length > 0 && `for ${plural(unreported.length, "subscriber")} with no report of progress`,
  ].filter(Boolean);
  return parts.length > 0 && `Lag is unknown ${parts.join(", and ")}.`;
}

export function summary({ tone, text, href, more }, streams, subscribers, bus) {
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
    : !warning && tone !== "plain" && html("p", { id: "lag", class: "quiet" }, "No subscriber is behind.");
  const fresh = streams.filter((stream) => !stream.stale);
  const headline = html("p", { id: "verdict", class: "toned", role: "status" }, href ? html("a", { href }, text) : text, more);
  return html("section", { id: "summary", class: `panel ${tone}` },
    html("div", {}, headline, lag, warning),
    html("dl", {},
      fact("Messages/s", rate(sum(fresh, (stream) => stream.rate))),
      bus && fact("Bus messages/s", count(bus.stale ? 0 : bus.messagesPerSecond)),
      fact("Written/s", bytes(sum(fresh, (stream) => stream.bytesPerSecond))),
      fact("Logs", bytes(sum(streams, (stream) => stream.logBytes)))),
  );
}
