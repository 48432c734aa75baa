//! Writing records to a subscriber without letting it hold memory for as long as it likes.

use std::time::Duration;

use tokio::task::unconstrained;
use tokio::time::timeout;
use tp_net::{FrameWriter, NetError};

use crate::roster::Seat;

/// Writes what is queued, and gives whether all of it went.
///
/// Whenever the socket is full, `may_wait` says whether there is memory to keep the rest in. It also
/// stops short if the subscriber takes nothing for `patience`, or is overtaken.
pub(super) async fn write_promptly(
    writer: &mut FrameWriter,
    seat: &Seat,
    patience: Duration,
    mut may_wait: impl FnMut() -> bool,
) -> Result<bool, NetError> {
    while writer.queued_bytes() > 0 && !seat.overtaken.get() {
        let give_up = async {
            if may_wait() {
                let _ = timeout(patience, seat.cut_off.notified()).await;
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
