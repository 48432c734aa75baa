//! What the node tells systemd. With no `NOTIFY_SOCKET`, all of it does nothing.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use sd_notify::NotifyState;
use tokio::time::{sleep, timeout};

use crate::handle::StreamHandle;
use crate::streams::Streams;
use crate::{NodeStatus, State};

/// How often the status line is renewed, unless the watchdog wants to hear more often.
const REPORT_TIME: Duration = Duration::from_secs(1);

/// How much longer systemd is asked to wait, each time that a recovery is still going.
const EXTENSION_MICROS: u32 = 30_000_000;

/// Says that the node is ready once no stream is on its way up, and then keeps the watchdog fed.
pub async fn attend(streams: Streams) -> Infallible {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return std::future::pending().await;
    }
    let pause = sd_notify::watchdog_enabled().map_or(REPORT_TIME, |it| (it / 3).min(REPORT_TIME));
    let report = |state| notify(&[state, NotifyState::Status(&summary(&streams.last_known()))]);
    let first = streams.all();
    let mut settled = std::pin::pin!(join_all(first.iter().map(StreamHandle::settled)));
    while timeout(pause, &mut settled).await.is_err() {
        report(NotifyState::ExtendTimeoutUsec(EXTENSION_MICROS));
    }
    report(NotifyState::Ready);
    loop {
        report(NotifyState::Watchdog);
        sleep(pause).await;
    }
}

pub fn reloading() {
    let time = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(time).collect::<Vec<_>>());
}

pub fn reloaded() {
    notify(&[NotifyState::Ready]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// Such as "2 of 3 streams running; trades is failed".
fn summary(status: &NodeStatus) -> String {
    let others: Vec<_> = status.streams.iter().filter(|it| it.state != State::Running).collect();
    let all = status.streams.len();
    let named = others.iter().take(5).map(|it| format!("; {} is {}", it.name, it.state.as_str()));
    format!("{} of {all} streams running{}", all - others.len(), named.collect::<String>())
}
