// Renders the bus's part of the status page: its card, and the tables of its peers and clients.

import { chart } from "./chart.js";
import { html } from "./dom.js";
import { failedLinks, forwardingRemarks, forwardingSections, forwardingWarnings } from "./forwarding.js";
import { bytes, count, micros, plural, short } from "./format.js";
import {
  fact, isMute, isUnwell, lastError, listing, number, panel, prose, remark, stateOf, toneOf, words,
} from "./components.js";

const PEER_COLUMNS = [
  words("Peer", (row) => row.address),
  words("Daemon", (row) => row.id),
  words("Isolated", (row) => row.isolationReason ?? "–"),
  number("Received", (row) => row.receivedMessages),
  number("Lost", (row) => row.lostMessages),
  number("Lag", (row) => row.lagDatagrams),
  number("Repairs", (row) => row.repairs),
];

function subjectsOf({ subjects, filters }) {
  const more = filters > subjects.length ? `, and ${count(filters - subjects.length)} more` : "";
  return subjects.join(", ") + more || "–";
}

const CLIENT_COLUMNS = [
  words("Client", (row) => (row.rendezvousSession ? `${row.name} (RV ${row.rendezvousSession})` : row.name)),
  words("State", (row) => (row.stalled ? "stalled" : row.filters > 0 ? "listening" : "connected")),
  prose("Subjects", subjectsOf),
  words("Address", (row) => row.address),
  number("Published", (row) => row.published),
  number("Delivered", (row) => row.delivered),
  number("Dropped", (row) => row.dropped),
  number("Queued", (row) => row.queuedBytes, bytes),
  number("Lag", (row) => row.lagMessages, (lag) => (lag == null ? "unknown" : count(lag))),
];

// Up to a second's worth of messages may simply be on their way.
const isBehind = (client, bus) => client.lagMessages > bus.messagesPerSecond;

function facts({ totals, queuedBytes, network, routeEndpoint, rendezvous }) {
  return html("dl", {},
    fact("Published", count(totals.published)),
    fact("Received", count(totals.received)),
    fact("Delivered", count(totals.delivered)),
    fact("Dropped", count(totals.dropped)),
    fact("Queued", bytes(queuedBytes)),
    routeEndpoint && fact("Routes on", routeEndpoint),
    rendezvous && [
      fact("Rendezvous on", `${rendezvous.endpoint} · service ${rendezvous.service}`),
      fact("RV sessions", count(rendezvous.sessions)),
      fact("RV failures", count(rendezvous.failedConnections)),
      fact("RV refusals", count(rendezvous.refusedSubjects)),
      fact("Unconverted", count(totals.unconverted)),
    ],
    network && [
      fact("Sends to", network.sendsTo),
      fact("Reliability", `${micros(network.reliabilityMillis * 1000)} · ${bytes(network.keptBytes)}`),
      fact("Repairs", count(network.repairs)),
      fact("Losses", count(network.losses)),
      fact("Rejected", count(network.rejectedDatagrams)),
      fact("Wrong key", count(network.wrongKeyDatagrams ?? 0)),
    ],
  );
}

function card(bus, samples) {
  const reach = bus.routeEndpoint || bus.links.length > 0 ? "This host and its routes" : "This host only";
  const name = bus.network ? `On ${bus.network.interface}` : bus.stale ? "Daemon" : reach;
  return panel(bus, name, {},
    lastError(bus),
    isMute(bus) && remark("warn", "The daemon did not answer in time, so these figures are old."),
    forwardingRemarks(bus),
    chart("Rate", samples, [{ key: "rate", label: "msg/s", tone: "first" }], short),
    facts(bus),
  );
}

/** What is wrong with the bus, for the headline. */
export function busTroubles(bus) {
  const at = (id, tone, text) => ({ tone, text, href: `./#${id}` });
  if (isUnwell(bus)) return [at("bus", toneOf(bus), `The bus is ${stateOf(bus)}`)];
  const isolated = bus.network?.peers.filter((peer) => peer.isolationReason != null) ?? [];
  const down = bus.links.filter((link) => link.state === "connecting" && link.error);
  return [
    ...failedLinks(bus).map((link) => at("links", "bad", `The link to ${link.neighbour} is failed`)),
    ...down.map((link) => at("links", "warn", `The link to ${link.neighbour} is down`)),
    ...isolated.map((peer) => at("peers", "warn", `The peer ${peer.address} is isolated`)),
    ...bus.clients.filter((it) => it.stalled).map((it) => at("clients", "warn", `The bus client ${it.name} is stalled`)),
  ];
}

/** A line for the summary, if a running bus is failing any of its peers, clients, links or streams. */
export function busWarning(bus) {
  const { network, clients } = bus;
  const isolated = network?.peers.filter((peer) => peer.isolationReason != null).length;
  const slow = clients.filter((client) => client.dropped > 0).length;
  const behind = clients.filter((client) => isBehind(client, bus)).length;
  const parts = [
    bus.stale ? "the lag of its clients is unknown" : behind && `${plural(behind, "client")} behind`,
    isolated && `${plural(isolated, "peer")} isolated`,
    slow && `${plural(slow, "slow client")} lost messages`,
    ...forwardingWarnings(bus),
  ].filter(Boolean);
  return parts.length > 0 && html("p", { id: "bus-warning", class: "toned warn" }, `On the bus: ${parts.join(", and ")}.`);
}

/** `matches` says whether the filter lets a name through. */
export function busSections(bus, samples, matches) {
  const classOf = (row) => (bus.stale ? "stale" : row.isolationReason != null || row.dropped || row.stalled || isBehind(row, bus) ? "warn" : "");
  const peers = (bus.network?.peers ?? [])
    .filter((peer) => matches(peer.address))
    .sort((a, b) => (b.isolationReason != null) - (a.isolationReason != null));
  const clients = bus.clients.filter((client) => matches(client.name));
  return [
    html("section", { id: "bus" }, html("h2", {}, "Bus"), card(bus, samples)),
    bus.network && listing("peers", "Bus peers", PEER_COLUMNS, peers, classOf),
    ...forwardingSections(bus, matches),
    listing("clients", "Bus clients", CLIENT_COLUMNS, clients, classOf),
  ];
}
