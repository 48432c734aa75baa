//! Writes queued records to a subscriber's socket, and gives up if the subscriber is too slow, so
//! that it cannot hold memory indefinitely.

use std::time::Duration;

use tokio::task::unconstrained;
use tokio::time::timeout;
use tp_net::{FrameWriter, NetError};

use super::session::SubscriberSession;

/// Writes what is queued, and returns whether all of it went.
///
/// Whenever the socket is full, `may_wait` says whether there is memory to keep the rest in. It
/// also stops short if the subscriber takes nothing for `stall_time`, or is overtaken.
pub(super) async fn write_promptly(
    writer: &mut FrameWriter,
    session: &SubscriberSession,
    stall_time: Duration,
    mut may_wait: impl FnMut() -> bool,
) -> Result<bool, NetError> {
    while writer.queued_bytes() > 0 && !session.state().overtaken {
        let give_up = async {
            if may_wait() {
                let _ = timeout(stall_time, session.cut_off.notified()).await;
            }
        };
        tokio::select! {
            biased;
            written = unconstrained(writer.advance()) => written?,
            () = give_up => break,
        }
    }
    Ok(writer.queued_bytes() == 0)
}
