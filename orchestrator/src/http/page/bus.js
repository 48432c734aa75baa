// Renders the bus's part of the status page: its card, and the tables of its peers and clients.

import { chart } from "./chart.js";
import { html } from "./dom.js";
import { forwardingRemarks, forwardingSections, forwardingWarnings } from "./forwarding.js";
import { bytes, count, micros, plural, short } from "./format.js";
import { fact, isSilent, lastError, listing, number, panel, remark, words } from "./components.js";

const PEER_COLUMNS = [
  words("Peer", (row) => row.address),
  words("Daemon", (row) => row.id),
  words("Isolated", (row) => row.isolationReason ?? "–"),
  number("Received", (row) => row.receivedMessages),
  number("Lost", (row) => row.lostMessages),
  number("Lag", (row) => row.lagDatagrams),
  number("Repairs", (row) => row.repairs),
];

const CLIENT_COLUMNS = [
  words("Client", (row) => row.name),
  words("Address", (row) => row.address),
  number("Filters", (row) => row.filters),
  number("Published", (row) => row.published),
  number("Delivered", (row) => row.delivered),
  number("Dropped", (row) => row.dropped),
  number("Queued", (row) => row.queuedBytes, bytes),
  number("Lag", (row) => row.lagMessages, (lag) => (lag == null ? "unknown" : count(lag))),
];

// Up to a second's worth of messages may simply be on their way.
const isBehind = (client, bus) => client.lagMessages > bus.messagesPerSecond;

function facts({ totals, queuedBytes, network, routeEndpoint }) {
  return html("dl", {},
    fact("Published", count(totals.published)),
    fact("Received", count(totals.received)),
    fact("Delivered", count(totals.delivered)),
    fact("Dropped", count(totals.dropped)),
    fact("Queued", bytes(queuedBytes)),
    routeEndpoint && fact("Routes on", routeEndpoint),
    network && [
      fact("Sends to", network.sendsTo),
      fact("Reliability", `${micros(network.reliabilityMillis * 1000)} · ${bytes(network.keptBytes)}`),
      fact("Repairs", count(network.repairs)),
      fact("Losses", count(network.losses)),
      fact("Rejected", count(network.rejectedDatagrams)),
    ],
  );
}

function card(bus, samples) {
  const reach = bus.routeEndpoint || bus.links.length > 0 ? "This host and its routes" : "This host only";
  const name = bus.network ? `On ${bus.network.interface}` : bus.stale ? "Daemon" : reach;
  return panel(bus, name, {},
    lastError(bus),
    isSilent(bus) && remark("warn", "The daemon did not answer in time, so these figures are old."),
    forwardingRemarks(bus),
    chart("Rate", samples, [{ key: "rate", label: "msg/s", tone: "first" }], short),
    facts(bus),
  );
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
  const classOf = (row) => (bus.stale ? "stale" : row.isolationReason != null || row.dropped || isBehind(row, bus) ? "warn" : "");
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
