//! The task that joins the protocol to the sockets and the clock.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;

use crate::hub::Hub;
use crate::protocol::Protocol;
use crate::sockets::RECEIVE_BYTES;

/// Runs until a stopping daemon has lingered long enough. With no network, it ends at once.
pub(crate) async fn run(hub: Rc<Hub>) {
    let Some(sockets) = &hub.sockets else { return };
    let (mut buffer, mut alarm) = (vec![0; RECEIVE_BYTES], std::pin::pin!(sleep(Duration::ZERO)));
    loop {
        let now = hub.now();
        if let Some(protocol) = &mut hub.state().protocol {
            sockets.receive(&mut buffer, |from, datagram| {
                protocol.handle_datagram(from, datagram, now)
            });
            if *hub.is_stopping.borrow() {
                protocol.stop(now);
            }
            protocol.set_datagram_bytes(sockets.datagram_bytes());
            protocol.advance(now);
        }
        let next_transmit = || hub.state().protocol.as_mut().and_then(Protocol::poll_transmit);
        while let Some(transmit) = next_transmit() {
            sockets.send(transmit).await;
        }
        hub.take_events();
        let is_throttling = hub.state().throttle_senders(hub.now());
        let outlook = hub
            .state()
            .protocol
            .as_ref()
            .map(|it| (it.has_room(), it.is_finished(now), it.deadline()));
        let Some((has_room, false, deadline)) = outlook else { return };
        if has_room {
            hub.room.notify_waiters();
        }
        if deadline.is_some_and(|due| due <= now)
            || poll_fn(|context| sockets.poll_readable(context).is_ready().into()).await
        {
            yield_now().await;
            continue;
        }
        // An alarm that is set too early costs less than moving it for each message.
        let due = hub.started + deadline.unwrap_or(now + Duration::from_secs(1));
        if alarm.is_elapsed() || due < alarm.deadline() {
            alarm.as_mut().reset(due);
        }
        tokio::select! {
            biased;
            () = poll_fn(|context| sockets.poll_readable(context)) => {}
            () = hub.work.notified() => {}
            () = &mut alarm => {}
            () = hub.until_progress(), if is_throttling => {}
        }
    }
}
