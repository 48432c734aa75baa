//! A subscriber's connection. The worker drives it: [`start`] finds where it begins, [`step`]
//! decides where the next messages come from, and [`feed`] sends them, while this module listens to
//! what the subscriber says.

pub(crate) mod chunk;
mod feed;
mod send;
mod served;
mod start;
mod step;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tp_net::{Connection, FrameReader};
use tp_proto::position::Cursor;
use tp_proto::stats::Source;
use tp_proto::subject::Filters;
use tp_proto::wire::{Refusal, Reply, Request, Subscribed, Subscription};
use tp_runtime::server::{CloseReason, unexpected_request};

use self::feed::Feed;
use crate::budget::RECORD_OVERHEAD_BYTES;
use crate::connection::with_heartbeats;
use crate::peer::Peer;
use crate::permit;
use crate::roster::Seat;
use crate::stream::Shared;

/// A subscriber that has just ended may not have been seen to go yet, so its name is waited for.
const NAME_WAIT: Duration = Duration::from_millis(300);

/// The largest request once subscribed. An obstacle is an error message, which may hold paths.
const MAX_REMARK_BYTES: usize = 16 << 10;

/// How far a subscriber got in the files, and why it stopped if that was short.
type Reached = (Cursor, Option<String>);

pub(crate) async fn serve(
    stream: &Shared,
    connection: &mut Connection,
    peer: Peer,
    mut subscription: Subscription,
) -> Result<(), CloseReason> {
    let Connection { reader, writer, .. } = connection;
    subscription.filters = permit::subscriber(&peer.grant, &subscription)?;
    let filters = Arc::new(Filters::parse(&subscription.filters).map_err(permit::bad_filters)?);
    let mut revoked = std::pin::pin!(peer.revoked());
    let joining = async {
        tokio::select! {
            biased;
            refusal = &mut revoked => Err(refusal.into()),
            joined = join(stream, peer, &subscription, &filters) => joined.map_err(CloseReason::from),
            // A search can be long, and is not finished for a client that has gone.
            heard = reader.header() => Err(heard.map_or_else(CloseReason::from, |_| unexpected_request().into())),
        }
    };
    let (seat, subscribed) = with_heartbeats(writer, joining).await??;
    writer.queue(&Reply::Subscribed(subscribed));
    let (tell, reached) = mpsc::channel(1);
    let result = tokio::select! {
        biased;
        refusal = seat.peer.fenced() => Err(refusal.into()),
        refusal = revoked => Err(refusal.into()),
        result = listen(reader, &seat, tell) => result,
        result = Feed::new(stream, &seat, writer, filters, reached).run() => result,
    };
    writer.abandon_records();
    let stream = &mut *stream.borrow_mut();
    if let Some(name) = stream.roster.unseat_subscriber(&seat) {
        stream.sequencer.detach_name(name);
    }
    result
}

/// Finds the start, and takes a seat. There is no wait once the seat is taken.
async fn join(
    stream: &Shared,
    peer: Peer,
    subscription: &Subscription,
    filters: &Arc<Filters>,
) -> Result<(Rc<Seat>, Subscribed), Refusal> {
    let check_name = || match &subscription.name {
        Some(name) => stream.borrow().roster.check_name(name, subscription.id, &peer),
        None => Ok(()),
    };
    let deadline = Instant::now() + NAME_WAIT;
    while check_name().is_err() && Instant::now() < deadline {
        sleep(NAME_WAIT / 30).await;
    }
    let (cursor, reset) = start::find(stream, subscription, filters).await?;
    check_name()?;
    let stream = &mut *stream.borrow_mut();
    stream.roster.check_subscription(subscription.id, &peer)?;
    if let Some(name) = &subscription.name {
        // A stuck disk must not keep a subscriber out, so a known name does not wait for it.
        let claim = stream.changes.try_claim(RECORD_OVERHEAD_BYTES);
        if claim.is_some() || stream.sequencer.committed_at(name).is_none() {
            let store = |log: &mut tp_log::Sequencer, now| log.renew_name(name, cursor, now);
            stream.change_for(claim.unwrap_or_default(), store)?;
        }
        stream.sequencer.attach_name(name);
    }
    let source = match cursor < stream.ring.start().max(stream.sequencer.oldest()) {
        _ if subscription.paused => Source::Paused,
        _ if subscription.on_bus => Source::Bus,
        true => Source::Disk,
        false => Source::Ring,
    };
    let seat = Rc::new(Seat::new(peer, subscription, cursor, source));
    stream.roster.seat_subscriber(seat.clone());
    let (end, filters) = (*stream.visible.borrow(), subscription.filters.clone());
    Ok((seat, Subscribed { cursor, end, filters, reset }))
}

/// Silence is no fault. A subscriber that is stopped costs nothing, and stays listed with its lag.
async fn listen(
    reader: &mut FrameReader,
    seat: &Seat,
    reached: mpsc::Sender<Reached>,
) -> Result<(), CloseReason> {
    loop {
        match reader.next(MAX_REMARK_BYTES).await?.message()? {
            Request::Ping(received, taken) => {
                seat.reported.set(received);
                seat.taken.set(taken);
            }
            Request::Reached { cursor, obstacle } => {
                reached.try_send((cursor, obstacle)).map_err(|_| unexpected_request())?;
            }
            _ => return Err(unexpected_request().into()),
        }
        seat.heard.set(Instant::now());
    }
}
