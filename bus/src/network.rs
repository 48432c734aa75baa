//! The task that drives the multicast protocol: it feeds it received datagrams and the time, and
//! sends the datagrams that it produces.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;

use crate::context::DaemonContext;
use crate::protocol::Protocol;
use crate::sockets::RECEIVE_BYTES;

/// Runs until a stopping daemon has lingered long enough. With no network, it ends at once.
pub(crate) async fn run(context: Rc<DaemonContext>) {
    let (Some(sockets), Some(encryption)) = (&context.sockets, &context.encryption) else { return };
    let (mut buffer, mut alarm) = (vec![0; RECEIVE_BYTES], std::pin::pin!(sleep(Duration::ZERO)));
    loop {
        let now = context.now();
        if let Some(protocol) = &mut context.exchange().protocol {
            sockets.receive(&mut buffer, |from, datagram| {
                if let Some(datagram) = encryption.borrow_mut().decrypt(from, datagram, now) {
                    protocol.handle_datagram(from, datagram, now);
                }
            });
            if *context.is_stopping.borrow() {
                protocol.stop(now);
            }
            protocol.set_datagram_bytes(encryption.borrow().room(sockets.datagram_bytes()));
            protocol.advance(now);
        }
        let next_transmit =
            || context.exchange().protocol.as_mut().and_then(Protocol::poll_transmit);
        while let Some(transmit) = next_transmit() {
            let encrypted = encryption.borrow_mut().encrypt(transmit);
            match encrypted {
                Ok(transmit) => sockets.send(transmit).await,
                Err(error) => tracing::error!("cannot encrypt datagrams, so none is sent: {error}"),
            }
        }
        context.exchange().take_events(context.now());
        let is_throttling = context.exchange().throttle_senders(context.now());
        let outlook = |it: &Protocol| (it.has_room(), it.is_finished(now), it.deadline());
        let outlook = context.exchange().protocol.as_ref().map(outlook);
        let Some((has_room, false, deadline)) = outlook else { return };
        if has_room {
            context.room.notify_waiters();
        }
        if deadline.is_some_and(|due| due <= now)
            || poll_fn(|cx| sockets.poll_readable(cx).is_ready().into()).await
        {
            yield_now().await;
            continue;
        }
        // A timer that fires too early costs less than resetting it for each message.
        let due = context.started + deadline.unwrap_or(now + Duration::from_secs(1));
        if alarm.is_elapsed() || due < alarm.deadline() {
            alarm.as_mut().reset(due);
        }
        tokio::select! {
            biased;
            () = poll_fn(|cx| sockets.poll_readable(cx)) => {}
            () = context.work.notified() => {}
            () = &mut alarm => {}
            () = context.until_progress(), if is_throttling => {}
        }
    }
}
