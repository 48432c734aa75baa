//! Starts a monitor for each stream, gateway, archiver and bus, applies a reloaded `ems.yaml` to them, and
//! stops them all at shutdown.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all, maybe_done};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tp_net::access::Security;
use tp_net::{Authenticator, TlsError};
use tp_runtime::logging::Format;
use tracing::{Instrument, Span, error, error_span, info, warn};

use crate::child_kind::{ArchiverKind, BusKind, ChildKind, GatewayConfig, GatewayKind, StreamKind};
use crate::child_monitor::ChildMonitor;
use crate::forwarding::BridgeCredentials;
use crate::monitor_handle::{Action, MonitorHandle};
use crate::monitor_table::{Handles, MonitorTable};
use crate::node_context::NodeContext;
use crate::reload::{BusChange, Changes};
use crate::{Config, ConfigError, ProcessStatus, StreamConfig};

/// How long a stopping node keeps its workers running, so that the daemon can finish capturing.
const CAPTURE_TIME: Duration = Duration::from_secs(2);

/// Why a reload changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("this node was started with no file; stop it, and run `tpo start ems.yaml`")]
    NoFile,
    #[error("{0}; the node goes on as it was")]
    BadFile(#[from] ConfigError),
    #[error("cannot use the certificate: {0}; the node goes on as it was")]
    Tls(#[from] TlsError),
    #[error("{0}; the node goes on as it was")]
    Tables(String),
}

pub struct Supervisor {
    /// The settings in effect, which may not all be the file's.
    config: Config,
    credentials: BridgeCredentials,
    file: Option<PathBuf>,
    pub context: Arc<NodeContext>,
    auth: Authenticator,
    pub monitors: MonitorTable,
    tasks: JoinSet<()>,
}

impl Supervisor {
    /// Registers every stream and the bus, and starts their processes.
    pub async fn start(
        config: Config,
        credentials: BridgeCredentials,
        auth: Authenticator,
        file: Option<PathBuf>,
        log_format: Format,
    ) -> Self {
        if config.streams.is_empty() && config.bus.is_none() {
            warn!("this node has no streams; list some under \"streams\" in ems.yaml");
        }
        let context = Arc::new(NodeContext::new(&config, &credentials, log_format));
        tokio::spawn(NodeContext::watch_clock(Arc::downgrade(&context)));
        let (monitors, tasks) = (MonitorTable::default(), JoinSet::new());
        let mut supervisor = Self { config, credentials, file, context, auth, monitors, tasks };
        supervisor.sync_monitors(&[]).await;
        supervisor
    }

    /// Reads the file again. New processes are started, and not waited for.
    pub async fn reload(&mut self) -> Result<Changes, ReloadError> {
        let new = self.read_file().inspect_err(|why| error!("cannot reload: {why}"))?;
        let mut changes = Changes::between(&self.config, &new);
        let new = changes.outcome(&self.config, new);
        self.check_tables(&new).await.inspect_err(|why| error!("cannot reload: {why}"))?;
        // An archiver loses nothing by stopping, so one whose settings change is simply replaced.
        let is_replaced = |it: &&StreamConfig| {
            ArchiverKind::of(it) != new.stream(&it.name).and_then(ArchiverKind::of)
        };
        let replaced = Vec::from_iter(
            self.config.streams.iter().filter(is_replaced).map(|it| it.name.clone()),
        );
        // This comes first, so that the daemon is never told to use a stream before it is allowed to.
        let security = self.credentials.security(&new);
        if security != *self.context.security.borrow() {
            let secured = self.update_security(security, &mut changes).await;
            secured.inspect_err(|why| error!("cannot reload: {why}"))?;
        }
        self.perform_on_archivers(replaced.iter().map(|it| (it, Action::Quit))).await;
        // A gateway goes first, so that its worker can store what it holds.
        let leaving = changes.gateways.iter().map(|name| {
            let next = new.stream(name).and_then(|it| GatewayConfig::of(it, &new));
            (name, next.map_or(Action::Quit, |it| Action::Configure(it.into())))
        });
        let unclean = self.perform_on_gateways(leaving).await;
        changes.problems.extend(unclean);
        let changed = changes.changed.iter().filter_map(|(name, _)| new.stream(name));
        let stream_actions = (changes.removed.iter().map(|name| (name, Action::Quit)))
            .chain(changed.map(|it| (&it.name, Action::Configure(Box::new(it.clone())))));
        let bus_action = changes.bus.as_ref().map(|_| match &new.bus {
            Some(bus) => Action::Configure(Box::new(bus.clone())),
            None => Action::Quit,
        });
        let (unclean, bus_unclean) =
            join(self.perform(stream_actions), self.perform_on_bus(bus_action)).await;
        changes.problems.extend(unclean);
        changes.bus_problem = bus_unclean.or(changes.bus_problem);
        for name in &changes.removed {
            self.context.registry.remove(name).await;
        }
        while self.tasks.try_join_next().is_some() {}
        self.perform(changes.changed.iter().map(|(name, _)| (name, Action::Resume))).await;
        if changes.bus == Some(BusChange::Removed) {
            self.context.registry.set_bus(None);
        }
        let forwarding = self.credentials.forwarding(&new);
        let has_new_forwarding =
            self.context.forwarding.send_replace(forwarding.clone()) != forwarding;
        self.config = new;
        // The daemon hears of a new stream only once discovery has it.
        self.sync_monitors(&replaced).await;
        self.perform_on_gateways(changes.gateways.iter().map(|it| (it, Action::Resume))).await;
        self.perform_on_gateways(self.on_every_stream(|| Action::UpdateForwarding)).await;
        match changes.bus {
            Some(BusChange::Changed(_)) => _ = self.perform_on_bus(Some(Action::Resume)).await,
            None if has_new_forwarding => {
                changes.bus_problem = self.update_forwarding().await.or(changes.bus_problem)
            }
            _ => {}
        }
        let summary = changes.to_string().trim_end().replace('\n', ". ");
        match changes.need_restart.is_empty() {
            true => info!("reloaded: {summary}"),
            false => warn!("reloaded: {summary}"),
        }
        Ok(changes)
    }

    /// Stops everything. Gives the number of workers and gateways that did not stop cleanly, and what went wrong
    /// if the bus did not.
    pub async fn stop(mut self) -> (usize, Option<String>) {
        let tasks = std::mem::take(&mut self.tasks);
        self.perform_on_archivers(self.on_every_stream(|| Action::Quit)).await;
        let gateways = self.perform_on_gateways(self.on_every_stream(|| Action::Quit)).await;
        let quitting = self.on_every_stream(|| Action::Quit);
        let mut bus = pin!(maybe_done(self.perform_on_bus(Some(Action::Quit))));
        if self.config.streams.iter().any(|it| !it.bridging.capture.is_empty()) {
            let _ = timeout(CAPTURE_TIME, &mut bus).await;
        }
        let (problems, ()) = join(self.perform(quitting), &mut bus).await;
        let bus = bus.take_output().flatten();
        tasks.join_all().await;
        (problems.len() + gateways.len(), bus)
    }

    /// Refuses tables that a log would not take, while its worker is still running.
    async fn check_tables(&self, new: &Config) -> Result<(), ReloadError> {
        let (old, new) = (self.config.clone(), new.clone());
        let refusal = move || {
            let has_changed = |it: &&StreamConfig| {
                old.stream(&it.name).is_none_or(|old| old.settings.tables != it.settings.tables)
            };
            new.streams.iter().filter(has_changed).find_map(|it| new.refuse_tables(it))
        };
        let refusal = spawn_blocking(refusal).await.ok().flatten();
        refusal.map_or(Ok(()), |reason| Err(ReloadError::Tables(reason)))
    }

    /// Sends new security settings to every child, and notes in `changes` any that do not confirm.
    async fn update_security(
        &self,
        security: Security,
        changes: &mut Changes,
    ) -> Result<(), TlsError> {
        self.auth.replace(&security)?;
        self.context.security.send_replace(security);
        // A gateway must trust a new certificate before its worker shows it.
        self.perform_on_gateways(self.on_every_stream(|| Action::UpdateSecurity)).await;
        self.perform_on_archivers(self.on_every_stream(|| Action::UpdateSecurity)).await;
        self.perform(self.on_every_stream(|| Action::UpdateSecurity)).await;
        self.perform_on_bus(Some(Action::UpdateSecurity)).await;
        let status = self.monitors.status(None).await;
        let unconfirmed = |noun, process: &_| unconfirmed(noun, process, "users and certificate");
        for it in status.streams {
            let gateway = it.kdb.and_then(|it| unconfirmed("kdb+ gateway", &it.process));
            let whys = unconfirmed("worker", &it.process).into_iter().chain(gateway);
            changes.problems.extend(whys.map(|why| (it.name.clone(), why)));
        }
        changes.bus_problem = status.bus.and_then(|it| unconfirmed("daemon", &it.process));
        Ok(())
    }

    /// Sends the daemon its new forwarding config. Gives a warning if it does not confirm.
    async fn update_forwarding(&self) -> Option<String> {
        let bus = self.monitors.bus()?;
        bus.perform(Action::UpdateForwarding).await;
        unconfirmed("daemon", &bus.status().await.process, "routes and streams")
    }

    fn read_file(&self) -> Result<Config, ReloadError> {
        Ok(Config::load(self.file.as_ref().ok_or(ReloadError::NoFile)?)?)
    }

    /// Gives each stream whose worker did not stop cleanly, and why.
    async fn perform(
        &self,
        actions: impl Iterator<Item = (&String, Action<StreamKind>)>,
    ) -> Vec<(String, String)> {
        let each = actions.map(|(name, action)| async move {
            Some((name.clone(), self.monitors.stream(name)?.perform(action).await?))
        });
        join_all(each.collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    /// The same for the streams' gateways, where they have any.
    async fn perform_on_gateways(
        &self,
        actions: impl Iterator<Item = (&String, Action<GatewayKind>)>,
    ) -> Vec<(String, String)> {
        let each = actions.map(|(name, action)| async move {
            let problem = self.monitors.gateway(name)?.perform(action).await?;
            Some((name.clone(), format!("its kdb+ gateway {problem}")))
        });
        join_all(each.collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    async fn perform_on_archivers(
        &self,
        actions: impl Iterator<Item = (&String, Action<ArchiverKind>)>,
    ) {
        let each = actions.map(|(name, action)| async move {
            self.monitors.archiver(name)?.perform(action).await
        });
        join_all(each.collect::<Vec<_>>()).await;
    }

    fn on_every_stream<K: ChildKind>(
        &self,
        action: fn() -> Action<K>,
    ) -> impl Iterator<Item = (&String, Action<K>)> {
        self.config.streams.iter().map(move |it| (&it.name, action()))
    }

    /// Gives what went wrong, if there is a daemon and it did not stop cleanly.
    async fn perform_on_bus(&self, action: Option<Action<BusKind>>) -> Option<String> {
        self.monitors.bus()?.perform(action?).await
    }

    /// Makes the monitor table match the config, and starts a monitor for anything new. The
    /// archivers of the `replaced` streams have quit.
    async fn sync_monitors(&mut self, replaced: &[String]) {
        let mut streams = Vec::new();
        for stream in self.config.streams.clone() {
            // The span is at the error level, so that lines keep the stream's name under any filter.
            let span = error_span!("supervisor", stream = %stream.name);
            streams.push(match self.monitors.stream(&stream.name) {
                Some(handle) => handle,
                None => self.spawn_monitor(&stream, span).await,
            });
        }
        let configs =
            self.config.streams.iter().filter_map(|it| GatewayConfig::of(it, &self.config));
        let (configs, mut gateways) = (Vec::from_iter(configs), Vec::new());
        self.context.gateways.send_replace(configs.clone());
        for gateway in configs {
            let span = error_span!("kdb", stream = %gateway.stream);
            gateways.push(match self.monitors.gateway(&gateway.stream) {
                Some(handle) => handle,
                None => self.spawn_monitor(&gateway, span).await,
            });
        }
        let mut archivers = Vec::new();
        for config in Vec::from_iter(self.config.streams.iter().filter_map(ArchiverKind::of)) {
            let span = error_span!("archive", stream = %config.stream);
            let kept = self.monitors.archiver(&config.stream);
            archivers.push(match kept.filter(|_| !replaced.contains(&config.stream)) {
                Some(handle) => handle,
                None => self.spawn_monitor(&config, span).await,
            });
        }
        let bus = match (self.config.bus.clone(), self.monitors.bus()) {
            (Some(bus), None) => Some(self.spawn_monitor(&bus, error_span!("bus")).await),
            (bus, handle) => bus.and(handle),
        };
        self.monitors.set(Handles { streams, gateways, archivers, bus });
    }

    async fn spawn_monitor<K: ChildKind>(
        &mut self,
        config: &K::Config,
        span: Span,
    ) -> MonitorHandle<K> {
        let (monitor, handle) = ChildMonitor::<K>::new(config, self.context.clone()).await;
        self.tasks.spawn(monitor.run().instrument(span));
        handle
    }
}

/// A child handles commands in order, so fresh stats confirm that it has had the last one.
fn unconfirmed(noun: &str, process: &ProcessStatus, what: &str) -> Option<String> {
    (process.stale && process.endpoint.is_some())
        .then(|| format!("its {noun} has not confirmed the new {what}; see `tpo status`"))
}
