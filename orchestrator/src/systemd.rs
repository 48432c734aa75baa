//! Sends systemd the node's readiness, status line and watchdog pings (`sd_notify`). Without
//! `NOTIFY_SOCKET`, nothing is sent.

use std::convert::Infallible;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::{sleep, timeout};

use crate::monitor_table::MonitorTable;
use crate::{NodeStatus, State};

/// How often the status line is renewed, unless the watchdog wants to hear more often.
const REPORT_TIME: Duration = Duration::from_secs(1);

/// How much longer systemd is asked to wait, each time that a recovery is still going.
const EXTENSION_MICROS: u32 = 30_000_000;

/// Reports readiness once no child is starting or restarting, and then pings the watchdog.
pub async fn report_status(monitors: MonitorTable) -> Infallible {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return std::future::pending().await;
    }
    let pause = sd_notify::watchdog_enabled().map_or(REPORT_TIME, |it| (it / 3).min(REPORT_TIME));
    let report = |state| notify(&[state, NotifyState::Status(&summary(&monitors.last_known()))]);
    let mut settled = std::pin::pin!(monitors.settled());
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

/// Such as "2 of 3 streams running; trades is failed; the bus is running".
fn summary(status: &NodeStatus) -> String {
    let others: Vec<_> =
        status.streams.iter().filter(|it| it.process.state != State::Running).collect();
    let all = status.streams.len();
    let named =
        others.iter().take(5).map(|it| format!("; {} is {}", it.name, it.process.state.as_str()));
    let bus = status.buses().map(|it| format!("; the bus is {}", it.process.state.as_str()));
    let details: String = named.chain(bus).collect();
    format!("{} of {all} streams running{details}", all - others.len())
}
