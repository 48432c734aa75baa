//! A connection on which a daemon has accepted a subscriber's filters, or a party.

use std::collections::BTreeSet;
use std::time::Duration;

use tp_net::Connection;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::wire::{BusReply, BusRequest};
use tp_proto::wire::Request;

use super::task::{Heard, hear};
use crate::Error;
use crate::dial::{Dialer, Setback, within};

/// So many of the longest filters fit in one request.
pub(super) const FILTERS_PER_REQUEST: usize = 2048;

pub(super) struct Line {
    pub dialer: Dialer,
    pub connection: Connection,
    /// What a party may publish.
    pub granted: Vec<String>,
    /// How many messages came before the subscription had begun, and were passed over.
    pub skipped: u64,
}

/// The same, as it is opened.
type Opened = (Connection, Vec<String>, u64);

/// The requests that add these filters.
pub(super) fn listen_to(filters: &BTreeSet<String>) -> Vec<BusRequest> {
    let filters = Vec::from_iter(filters.iter().cloned());
    filters.chunks(FILTERS_PER_REQUEST).map(|some| BusRequest::Listen(some.to_vec())).collect()
}

impl Line {
    /// Ends once a daemon has granted all of the requests.
    pub async fn open(
        mut dialer: Dialer,
        requests: Vec<BusRequest>,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        let (connection, granted, skipped) = connect(&mut dialer, &requests, timeout).await?;
        Ok(Self { dialer, connection, granted, skipped })
    }
}

/// Dials until a daemon has granted all of the requests. Gives what a party may publish, too.
pub(super) async fn connect(
    dialer: &mut Dialer,
    requests: &[BusRequest],
    timeout: Option<Duration>,
) -> Result<Opened, Error> {
    let opening = async {
        loop {
            match ask(dialer, requests).await {
                Ok(opened) => return Ok(opened),
                Err(setback) => dialer.absorb(setback)?,
            }
        }
    };
    within(timeout, opening).await.map_err(|limit| dialer.timed_out(limit))?
}

/// The subscription begins at the last answer, so whatever comes before that is passed over.
pub(super) async fn ask(dialer: &mut Dialer, requests: &[BusRequest]) -> Result<Opened, Setback> {
    let (mut connection, mut granted, mut skipped) = (dialer.dial_bus().await?, Vec::new(), 0);
    for request in requests {
        connection.writer.send(&Request::Bus(request.clone())).await?;
        granted = loop {
            match hear(&mut connection.reader).await? {
                Heard::Reply(BusReply::Done(None)) => break granted,
                Heard::Reply(BusReply::Done(Some(refusal))) => return Err(refusal.into()),
                Heard::Reply(BusReply::Joined(granted)) => break granted,
                Heard::BusBatches(mut bytes) => {
                    let bus_batches = std::iter::from_fn(|| BusBatch::split_from(&mut bytes).ok());
                    skipped += bus_batches.map(|it| u64::from(it.count())).sum::<u64>();
                }
                Heard::Reply(_) => {}
            }
        };
    }
    Ok((connection, granted, skipped))
}
