//! Everything that a reader can read from, behind one `next` and one `close`.

use std::collections::BTreeMap;
use std::sync::Arc;

use tp_client::arrow::{BatchReader, RecordBatch};
use tp_client::bus::certified::{Listener, Notice, Sender};
use tp_client::bus::group::{self, Member, MemberInfo, Monitor};
use tp_client::bus::{self, Replies};
use tp_client::{Event, Subscriber};

use crate::status::Outcome;
use crate::status::tpo_status::{TPO_END, TPO_NO_RESPONDERS};

/// Each keeps one batch in memory.
const MAX_LEDGERS: usize = 1024;

#[expect(clippy::large_enum_variant, reason = "each reader has one, on the heap")]
pub(crate) enum Source {
    Stream(Subscriber),
    Batches(BatchReader),
    Bus(bus::Subscriber),
    Replies(Replies),
    /// With the last certified message that it has given from each ledger.
    Listener(Listener, BTreeMap<u64, bus::Message>),
    Notices(Arc<Sender>),
    Member(Member),
    Monitor(Monitor),
    Closed,
}

pub(crate) enum Received {
    Stream(Event),
    /// With a description of any gaps within it.
    Batch(RecordBatch, String),
    Bus(bus::Event),
    Notice(Notice),
    Group(group::Event),
    Members(Vec<MemberInfo>),
}

impl Source {
    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> Outcome<Received> {
        let received = match self {
            Self::Stream(it) => it.next().await?.map(Received::Stream),
            Self::Batches(it) => it.next().await?.map(|batch| Received::Batch(batch, gaps(it))),
            Self::Bus(it) => Some(Received::Bus(it.next().await?)),
            Self::Replies(it) => match it.next().await? {
                None if it.has_no_responders() => {
                    let advice = "nothing subscribes to the request's subject; start a replier";
                    return Err(TPO_NO_RESPONDERS.because(advice));
                }
                reply => reply.map(Received::Bus),
            },
            Self::Listener(it, latest) => {
                let event = it.next().await?;
                if let bus::Event::Message(message) = &event
                    && let Some(ledger) = message.ledger_id()
                {
                    // The messages of a ledger that is left out here only come again.
                    if latest.len() == MAX_LEDGERS && !latest.contains_key(&ledger) {
                        latest.pop_first();
                    }
                    latest.insert(ledger, message.clone());
                }
                Some(Received::Bus(event))
            }
            Self::Notices(it) => Some(Received::Notice(it.next_notice().await?)),
            Self::Member(it) => Some(Received::Group(it.next().await?)),
            Self::Monitor(it) => Some(Received::Members(it.next().await?)),
            Self::Closed => None,
        };
        received.ok_or_else(|| TPO_END.because("the reader has no more events"))
    }

    /// Says that the last event is done with.
    pub async fn close(&mut self) -> Outcome {
        match std::mem::replace(self, Self::Closed) {
            Self::Bus(it) => it.close().await,
            Self::Listener(mut it, _) => it.close().await?,
            Self::Member(it) => it.leave().await,
            _ => {}
        }
        Ok(())
    }
}

fn gaps(reader: &BatchReader) -> String {
    let gaps = reader.losses().iter().filter_map(|it| match it {
        Event::Gap(gap) => Some(gap.to_string()),
        _ => None,
    });
    Vec::from_iter(gaps).join("; ")
}
