//! Sends heartbeats to a client during a long wait, so that it does not take the worker for dead.

use tp_net::{FrameWriter, NetError};
use tp_proto::wire::{HEARTBEAT, Reply};

/// Runs `waiting`, and sends a heartbeat every [`HEARTBEAT`] until it finishes.
pub(crate) async fn with_heartbeats<T>(
    writer: &mut FrameWriter,
    waiting: impl Future<Output = T>,
) -> Result<T, NetError> {
    with_stall_reasons(writer, || None, waiting).await
}

/// As [`with_heartbeats`], and each heartbeat carries any `reason` for the wait.
pub(crate) async fn with_stall_reasons<T>(
    writer: &mut FrameWriter,
    reason: impl Fn() -> Option<String>,
    waiting: impl Future<Output = T>,
) -> Result<T, NetError> {
    let beat = async {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            if let Err(error) = writer.send(&Reply::Heartbeat(reason())).await {
                return error;
            }
        }
    };
    tokio::select! {
        biased;
        value = waiting => Ok(value),
        error = beat => Err(error),
    }
}
