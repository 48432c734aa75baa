//! Advisories: the system messages, such as reports of data loss, that a daemon publishes to its
//! own programs only.

use std::net::Ipv4Addr;

use tp_proto::batch::{BatchBuilder, Encoding, Entry};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::stats::BusTotals;
use tp_proto::bus::{ADVISORY_PREFIX, BUS_NAME, DaemonId};
use tp_proto::fields::Fields;
use tp_proto::time::Timestamp;

use crate::protocol::{Departure, Event, Peer};
use crate::queues::QueueLoss;

pub(crate) struct Advisory {
    subject: String,
    fields: Fields,
}

impl Advisory {
    /// `subject` is given without the advisory prefix.
    pub fn new(subject: impl Into<String>, fields: Fields) -> Self {
        Self { subject: subject.into(), fields }
    }

    /// The advisory for an event, which is also logged if an operator should know.
    pub fn of(event: &Event) -> Option<Self> {
        Some(match *event {
            Event::BusBatch(..) => return None,
            Event::Loss(channel, lost) => {
                let count = lost.map_or("an unknown number of".to_owned(), |it| it.to_string());
                tracing::warn!(sender = %channel.peer.address, "lost {count} messages for good");
                let kind = if channel.is_direct { "PTP" } else { "BCAST" };
                let fields = about(channel.peer).with("lost", lost);
                Self { subject: format!("ERROR.SYSTEM.DATALOSS.INBOUND.{kind}"), fields }
            }
            Event::Arrived(peer) => {
                tracing::info!(peer = %peer.address, "a daemon has joined");
                Self::host("INFO.SYSTEM.HOST.START", peer, None)
            }
            Event::Left(peer, departure) => {
                let reason = match departure {
                    Departure::Stopped => "stopped",
                    Departure::Silent => "silent",
                    Departure::Replaced => "replaced",
                };
                tracing::info!(peer = %peer.address, reason, "a daemon has gone");
                Self::host("INFO.SYSTEM.HOST.STOP", peer, Some(reason))
            }
            Event::Isolated(peer, reason) => {
                tracing::warn!(peer = %peer.address, "no longer waiting for a receiver: {}", reason.as_str());
                Self::host("WARN.SYSTEM.RECEIVER.ISOLATED", peer, Some(reason.as_str()))
            }
            Event::Readmitted(peer) => {
                tracing::info!(peer = %peer.address, "waiting for a receiver again");
                Self::host("INFO.SYSTEM.RECEIVER.READMITTED", peer, None)
            }
        })
    }

    /// A periodic status advisory. The one about this daemon also has its totals.
    pub fn status(peer: Peer, own: Option<BusTotals>) -> Self {
        let mut status = Self::host("INFO.SYSTEM.HOST.STATUS", peer, None);
        if let Some(BusTotals { published, received, .. }) = own {
            status.fields = status.fields.with("published", published).with("received", received);
        }
        status
    }

    pub fn route_loss(source: DaemonId, lost: Option<u64>) -> Self {
        match lost {
            Some(count) => {
                tracing::warn!(daemon = %source, "a route has lost up to {count} messages")
            }
            None => tracing::warn!(daemon = %source, "a route may have lost messages"),
        }
        let fields = Fields::new().with("daemon", source.to_string()).with("lost", lost);
        Self::new("ERROR.SYSTEM.DATALOSS.INBOUND.ROUTE", fields)
    }

    pub fn queue_loss(QueueLoss { queue, source, count }: QueueLoss) -> Self {
        match count {
            Some(count) => tracing::warn!(queue, "{count} messages have reached no member"),
            None => tracing::warn!(
                queue, daemon = %source,
                "messages may have reached no member: one has left with some, or that daemon did \
                 not know of the queue, as it cannot if it is of 0.1 or a route's `groups` lacks it"
            ),
        }
        let fields = Fields::new().with("queue", queue).with("daemon", source.to_string());
        Self::new("ERROR.SYSTEM.DATALOSS.QUEUE", fields.with("lost", count))
    }

    pub fn slow_consumer(client: String, dropped: u64) -> Self {
        tracing::warn!(client, dropped, "a slow subscriber has lost its oldest messages");
        let fields = Fields::new().with("client", client).with("dropped", dropped);
        Self { subject: "ERROR.SYSTEM.CLIENT.SLOWCONSUMER".into(), fields }
    }

    fn host(name: &str, peer: Peer, reason: Option<&str>) -> Self {
        let mut fields = about(peer);
        reason.into_iter().for_each(|reason| fields.set("reason", reason));
        Self { subject: format!("{name}.{:08X}", Ipv4Addr::to_bits(*peer.address.ip())), fields }
    }

    pub fn bus_batch(&self, daemon: DaemonId, id: u64) -> Option<BusBatch> {
        let (subject, origin) =
            ([ADVISORY_PREFIX, &self.subject].concat(), format!("{BUS_NAME}-{daemon}"));
        let (mut payload, mut builder) = (Vec::new(), BatchBuilder::default());
        self.fields.encode_into(&mut payload).ok()?;
        let (topic, origin, time) = (subject.as_bytes(), origin.as_bytes(), Timestamp::now());
        builder
            .push(&Entry { topic, origin, id, time, encoding: Encoding::FIELDS, payload: &payload })
            .ok()?;
        Some(BusBatch::new(1, None, &builder.finish().0))
    }
}

fn about(peer: Peer) -> Fields {
    Fields::new().with("address", peer.address.to_string()).with("daemon", peer.id.to_string())
}
