//! A subscriber's connection. The worker drives it: [`step`] decides where the next messages come
//! from, and [`feed`] sends them, while this module listens to what the subscriber says.

mod feed;
mod step;

use std::rc::Rc;

use tokio::sync::mpsc;
use tp_net::{Connection, FrameReader};
use tp_proto::position::Cursor;
use tp_proto::status::Source;
use tp_proto::subject::{Filters, FiltersError};
use tp_proto::wire::{Code, MAX_REQUEST_BYTES, Reply, Request, Subscribed, Subscription};

use self::feed::Feed;
use crate::connection::{Ending, out_of_turn};
use crate::roster::{Peer, Seat};
use crate::stream::Shared;

/// How far a subscriber got in the files, and why it stopped if that was short.
type Reached = (Cursor, Option<String>);

pub(crate) async fn serve(
    stream: &Shared,
    connection: &mut Connection,
    peer: Peer,
    subscription: Subscription,
) -> Result<(), Ending> {
    let Connection { reader, writer, .. } = connection;
    let filters = Filters::parse(&subscription.filters).map_err(|error| match error {
        FiltersError::TooMany => Code::LIMIT.because(error),
        FiltersError::Bad(_) => Code::INVALID.because(error),
    })?;
    let seat = {
        let mut stream = stream.borrow_mut();
        let end = *stream.visible.borrow();
        let (cursor, reset) = stream.sequencer.locate(subscription.start, end)?;
        let filters = subscription.filters;
        writer.queue(&Reply::Subscribed(Subscribed { cursor, end, filters, reset }));
        let source = if cursor < stream.ring.start() { Source::Disk } else { Source::Ring };
        let seat = Rc::new(Seat::new(peer, cursor, source, subscription.direct));
        stream.roster.seat_subscriber(subscription.id, seat.clone());
        seat
    };
    let (tell, reached) = mpsc::channel(1);
    let result = tokio::select! {
        biased;
        refusal = seat.peer.fenced() => Err(refusal.into()),
        result = listen(reader, &seat, tell) => result,
        result = Feed::new(stream, &seat, writer, filters, reached).run() => result,
    };
    writer.abandon_records();
    stream.borrow_mut().roster.unseat_subscriber(subscription.id, &seat);
    result
}

/// Silence is no fault. A subscriber that is stopped costs nothing, and stays listed with its lag.
async fn listen(
    reader: &mut FrameReader,
    seat: &Seat,
    reached: mpsc::Sender<Reached>,
) -> Result<(), Ending> {
    loop {
        match reader.next(MAX_REQUEST_BYTES).await?.message()? {
            Request::Ping(cursor) => seat.reported.set(cursor),
            Request::Reached { cursor, obstacle } => {
                reached.try_send((cursor, obstacle)).map_err(|_| out_of_turn())?;
            }
            _ => return Err(out_of_turn().into()),
        }
    }
}
