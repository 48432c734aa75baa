//! The `tp-bus` process: it starts the daemon's tasks, answers the supervisor's control commands,
//! and shuts down in order.

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, bail};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tp_net::Authenticator;
use tp_proto::bus::DaemonId;
use tp_proto::bus::stats::BusStats;
use tp_proto::position::random_id;
use tp_proto::wire::HEARTBEAT;
use tp_runtime::config::bus::{BusNetwork, BusSettings};
use tp_runtime::control::{BusAssignment, ControlCommand, ControlReport};
use tp_runtime::control::{Receiver, Sender};
use tp_runtime::process::{run_child, stop_signal};
use tp_runtime::server::{accept, listen};

use crate::bridge::Bridge;
use crate::context::DaemonContext;
use crate::links::LinkManager;
use crate::network;
use crate::protocol::{Protocol, Settings};
use crate::rendezvous::Listener;
use crate::session::{self, DRAIN_TIME};
use crate::sockets::Sockets;

/// With a smaller receive buffer, a sender at full speed must wait for this daemon far more often.
const ADVISED_BUFFER_BYTES: usize = 4 << 20;

/// Runs a daemon as this process.
pub fn main() -> ExitCode {
    let assignment = |command| {
        let ControlCommand::ServeBus(it) = command else { return None };
        let span = tracing::error_span!("bus");
        Some((*it, span))
    };
    run_child(c"tp-bus", assignment, serve)
}

async fn serve(
    assignment: BusAssignment,
    reports: &mut Sender<ControlReport>,
    commands: &mut Receiver<ControlCommand>,
) -> Result<()> {
    let (signal, settings) = (stop_signal()?, &assignment.settings);
    let listener = listen(assignment.listen, assignment.may_move, "set another bus.listen")?;
    let id = DaemonId(random_id()?.max(1));
    let network = settings.network.as_ref().map(|it| open(id, it, settings)).transpose()?;
    let context =
        DaemonContext::new(id, Authenticator::new(&assignment.security)?, network, settings.spin);
    context.with_routes(|routes, _| routes.set_limits(settings));
    let BusAssignment { forwarding, security, is_restart, rendezvous, .. } = assignment;
    let rendezvous = rendezvous.map(|it| Listener::open(context.clone(), it)).transpose()?;
    let (rendezvous, rendezvous_socket) = rendezvous.unzip();
    context.set_keys(forwarding.keys);
    let mut links = LinkManager::start(context.clone(), forwarding.routes)?;
    let mut bridge = Bridge::start(context.clone(), forwarding.bridge, &security, is_restart)?;
    let port = listener.local_addr()?.port();
    reports.send(&ControlReport::Ready { port, id: id.to_string() }).await?;

    let (networking, mut connections) =
        (spawn_local(network::run(context.clone())), JoinSet::new());
    let serve = |tasks: &mut JoinSet<()>, socket, address, slot| {
        tasks.spawn_local(session::serve(context.clone(), socket, address, slot))
    };
    let mut sessions = JoinSet::new();
    let accept_sessions = async {
        let (listener, socket) = rendezvous.clone().zip(rendezvous_socket)?;
        listener.run(socket, &mut sessions).await;
        Some(())
    };
    tokio::select! {
        () = accept(listener, "bus", &mut connections, serve) => {}
        Some(()) = accept_sessions => {}
        ended = control_loop(&context, rendezvous.as_deref(), &mut links, &mut bridge, reports, commands) => {
            ended.unwrap_or_else(|error| tracing::warn!("stopping, since {error:#}"));
        }
        () = signal => {}
    }
    bridge.stop().await;
    context.exchange().stop_queues(context.now());
    context.is_stopping.send_replace(true);
    context.work.notify_one();
    let _ = timeout(2 * DRAIN_TIME, async {
        tokio::join!(connections.join_all(), sessions.join_all())
    })
    .await;
    links.stop().await;
    Ok(networking.await?)
}

fn open(id: DaemonId, network: &BusNetwork, settings: &BusSettings) -> Result<(Sockets, Protocol)> {
    let sockets = Sockets::open(network, settings)?;
    let Sockets { address, everyone, buffer_bytes, .. } = sockets;
    let datagram_bytes = sockets.datagram_bytes();
    tracing::info!("sending to {everyone} from {address}");
    if buffer_bytes < ADVISED_BUFFER_BYTES {
        tracing::warn!(
            "the UDP receive buffer has only {buffer_bytes} bytes; for speed, set the sysctl net.core.rmem_max to 8388608"
        );
    }
    let (reliability, reliability_bytes) =
        (settings.reliability, settings.reliability_bytes.try_into()?);
    let settings =
        Settings { everyone, datagram_bytes, buffer_bytes, reliability, reliability_bytes };
    Ok((sockets, Protocol::new(id, settings, [random_id()?, random_id()?])))
}

/// Sends heartbeats and handles control commands, until there is a reason to stop.
async fn control_loop(
    context: &Rc<DaemonContext>,
    rendezvous: Option<&Listener>,
    links: &mut LinkManager,
    bridge: &mut Bridge,
    reports: &mut Sender<ControlReport>,
    commands: &mut Receiver<ControlCommand>,
) -> Result<()> {
    let mut ticks = interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let report = tokio::select! {
            _ = ticks.tick() => {
                context.tick();
                bridge.tick();
                if context.sockets.as_ref().is_some_and(Sockets::are_outdated) {
                    bail!("the interface has been made again or has changed its address");
                }
                ControlReport::Heartbeat { degraded: context.sockets.as_ref().and_then(Sockets::degraded) }
            }
            command = commands.receive() => match command? {
                Some(ControlCommand::Stats) => {
                    let stats = BusStats {
                        route_endpoint: links.endpoint(),
                        links: links.stats(),
                        streams: bridge.stats(),
                        rendezvous: rendezvous.map(Listener::stats),
                        ..context.stats()
                    };
                    ControlReport::BusStats(Box::new(stats))
                }
                Some(ControlCommand::UpdateSecurity(security)) => {
                    // A daemon that could not apply it must not go on with the old one.
                    context.authenticator.replace(&security)?;
                    links.update_security();
                    bridge.update_security(&security)?;
                    continue;
                }
                Some(ControlCommand::UpdateForwarding(forwarding)) => {
                    context.set_keys(forwarding.keys);
                    links.configure(forwarding.routes);
                    bridge.configure(forwarding.bridge)?;
                    continue;
                }
                Some(_) => return Ok(()),
                None => bail!("the supervisor has gone"),
            },
        };
        reports.send(&report).await?;
    }
}
