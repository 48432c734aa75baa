//! Serves a subscriber's connection. [`start`] finds where the subscription begins, [`step`]
//! decides where its next messages come from, and [`delivery`] sends them. This file registers the
//! subscriber and reads its progress reports.

mod backpressure;
mod delivery;
mod opening;
mod served_replay;
pub(crate) mod session;
mod start;
mod step;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tp_net::{Connection, FrameReader};
use tp_proto::position::Cursor;
use tp_proto::stats::Source;
use tp_proto::subject::Filters;
use tp_proto::table::Catalog;
use tp_proto::wire::{Code, Refusal, Reply, Request, Subscribed, Subscription, TABLES_VERSION};
use tp_runtime::server::{CloseReason, unexpected_request};

use self::delivery::Delivery;
use self::opening::Opening;
use self::session::SubscriberSession;
use crate::budget::RECORD_OVERHEAD_BYTES;
use crate::connection::authorization;
use crate::connection::heartbeats::with_heartbeats;
use crate::connection::peer::Peer;
use crate::fan_out::matcher::MemberId;
use crate::stream::{SharedStream, Stream};

/// How long to wait for a name in use, since its last subscriber's close may not have arrived yet.
const NAME_WAIT: Duration = Duration::from_millis(300);

/// The largest request once subscribed. An obstacle is an error message, which may hold paths.
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// How far a subscriber has got in the files or its last values, and why it stopped if that was short.
type Reached = (Cursor, Option<String>);

pub(crate) async fn serve(
    stream: &SharedStream,
    connection: &mut Connection,
    peer: Peer,
    mut subscription: Subscription,
) -> Result<(), CloseReason> {
    let Connection { reader, writer, version, .. } = connection;
    subscription.filters = authorization::subscriber(&peer.grant, &subscription)?;
    if *version < TABLES_VERSION {
        refuse_rows(stream.borrow().sequencer.tables(), &subscription.filters)?;
    }
    let filters =
        Arc::new(Filters::parse(&subscription.filters).map_err(authorization::bad_filters)?);
    let mut revoked = std::pin::pin!(peer.revoked());
    let joining = async {
        tokio::select! {
            biased;
            refusal = &mut revoked => Err(refusal.into()),
            joined = join(stream, peer, &subscription, &filters) => joined.map_err(CloseReason::from),
            // A search can be long, and is not finished for a client that has gone.
            header = reader.header() => Err(header.map_or_else(CloseReason::from, |_| unexpected_request().into())),
        }
    };
    let (session, subscribed, opening) = with_heartbeats(writer, joining).await??;
    writer.queue(&Reply::Subscribed(subscribed));
    let (tell, reached) = mpsc::channel(1);
    let member = stream.borrow_mut().fan_out.join(session.clone(), &subscription.filters);
    let _registration = Registration { stream, session: &session, member };
    let result = tokio::select! {
        biased;
        refusal = session.peer.fenced() => Err(refusal.into()),
        refusal = revoked => Err(refusal.into()),
        result = listen(reader, &session, tell) => result,
        result = Delivery::new(stream, (&session, member), writer, filters, reached).run(opening) => result,
    };
    writer.abandon_records();
    result
}

/// A client that is older than tables would take their rows for raw bytes.
fn refuse_rows(catalog: &Catalog, filters: &[String]) -> Result<(), Refusal> {
    let wanted = catalog.tables().find(|table| filters.iter().any(|it| table.overlaps(it)));
    wanted.map_or(Ok(()), |table| {
        Err(Code::INVALID.because(format_args!(
            "this client is too old to read the rows of table {:?}; upgrade it, or leave {} out of \
             its filters",
            table.name(),
            table.filter()
        )))
    })
}

/// Unregisters a subscriber however its task ends, which may be by being dropped.
struct Registration<'a> {
    stream: &'a SharedStream,
    session: &'a Arc<SubscriberSession>,
    member: MemberId,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let stream = &mut *self.stream.borrow_mut();
        stream.fan_out.leave(self.member);
        if let Some(name) = stream.connections.remove_subscriber(self.session) {
            stream.sequencer.detach_name(name);
        }
    }
}

/// Finds the start, and registers the session. It does not wait after registering.
async fn join(
    stream: &SharedStream,
    peer: Peer,
    subscription: &Subscription,
    filters: &Arc<Filters>,
) -> Result<(Arc<SubscriberSession>, Subscribed, Option<Opening>), Refusal> {
    let check_name = || match &subscription.name {
        Some(name) => stream.borrow().connections.check_name(name, subscription.id, &peer),
        None => Ok(()),
    };
    let deadline = Instant::now() + NAME_WAIT;
    while check_name().is_err() && Instant::now() < deadline {
        sleep(NAME_WAIT / 30).await;
    }
    let start::Found { cursor, reset, end } = start::find(stream, subscription, filters).await?;
    let opening = Opening::take(stream, subscription, (cursor, reset.is_some()), filters).await?;
    check_name()?;
    let stream = &mut *stream.borrow_mut();
    stream.connections.check_subscription(subscription.id, &peer)?;
    if let Some(name) = &subscription.name {
        // A stuck disk must not keep a subscriber out, so a known name does not wait for it.
        let reservation = stream.changes.try_reserve(RECORD_OVERHEAD_BYTES);
        if reservation.is_some() || stream.sequencer.committed_at(name).is_none() {
            let store = |log: &mut tp_log::Sequencer, now| log.renew_name(name, cursor, now);
            stream.change_for(reservation.unwrap_or_default(), store)?;
        }
        stream.sequencer.attach_name(name);
    }
    let source = match &opening {
        Some(_) => Source::Snapshot,
        None if subscription.paused => Source::Paused,
        None if subscription.on_bus => Source::Bus,
        None => replay_source(stream, cursor),
    };
    let session = Arc::new(SubscriberSession::new(peer, subscription, cursor, source));
    stream.connections.add_subscriber(session.clone());
    let end = end.or(opening.as_ref().and_then(Opening::end)).unwrap_or(stream.fan_out.visible());
    Ok((session, Subscribed { cursor, end, filters: subscription.filters.clone(), reset }, opening))
}

/// Where a replay from `cursor` begins.
fn replay_source(stream: &Stream, cursor: Cursor) -> Source {
    let is_in_ring = cursor >= stream.ring.start().max(stream.sequencer.oldest());
    if is_in_ring { Source::Ring } else { Source::Disk }
}

/// Reads the subscriber's reports. There is no timeout: a stopped subscriber costs nothing, and
/// stays listed with its lag.
async fn listen(
    reader: &mut FrameReader,
    session: &SubscriberSession,
    reached: mpsc::Sender<Reached>,
) -> Result<(), CloseReason> {
    loop {
        match reader.next(MAX_REQUEST_BYTES).await?.message()? {
            Request::Ping(received, taken) => {
                let mut state = session.state_mut();
                (state.reported, state.taken) = (received, taken);
            }
            Request::Reached { cursor, obstacle } => {
                reached.try_send((cursor, obstacle)).map_err(|_| unexpected_request())?;
            }
            _ => return Err(unexpected_request().into()),
        }
        session.state_mut().last_heard = Instant::now();
    }
}
