//! Keeping the streams and the bus in line with `ems.yaml`.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all, maybe_done};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tp_discovery::server::Registry;
use tp_net::access::Security;
use tp_net::{Authenticator, TlsError};
use tp_runtime::logging::Format;
use tracing::{Instrument, Span, error, error_span, info, warn};

use crate::forwarding::Pass;
use crate::handle::{Directive, Handle};
use crate::keeper::Keeper;
use crate::reload::{BusChange, Changes};
use crate::role::{BusRole, Role, StreamRole};
use crate::roster::Roster;
use crate::site::Site;
use crate::{Config, ConfigError, ProcessStatus};

/// How long the workers of a stopping node stay for what the daemon has yet to capture.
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
}

pub struct Supervisor {
    /// The settings in effect, which may not all be the file's.
    config: Config,
    pass: Pass,
    file: Option<PathBuf>,
    site: Arc<Site>,
    authenticator: Authenticator,
    roster: Roster,
    keepers: JoinSet<()>,
}

impl Supervisor {
    /// Registers every stream and the bus, and starts their processes.
    pub async fn start(
        config: Config,
        pass: Pass,
        authenticator: Authenticator,
        file: Option<PathBuf>,
        log_format: Format,
    ) -> Self {
        if config.streams.is_empty() && config.bus.is_none() {
            warn!("this node has no streams; list some under \"streams\" in ems.yaml");
        }
        let site = Arc::new(Site::new(&config, &pass, log_format));
        tokio::spawn(Site::watch_clock(Arc::downgrade(&site)));
        let (roster, keepers) = (Roster::default(), JoinSet::new());
        let mut supervisor = Self { config, pass, file, site, authenticator, roster, keepers };
        supervisor.fill_roster().await;
        supervisor
    }

    pub fn roster(&self) -> Roster {
        self.roster.clone()
    }

    pub fn registry(&self) -> Registry {
        self.site.registry.clone()
    }

    /// Reads the file again. New processes are started, and not waited for.
    pub async fn reload(&mut self) -> Result<Changes, ReloadError> {
        let new = self.read_file().inspect_err(|why| error!("cannot reload: {why}"))?;
        let mut changes = Changes::between(&self.config, &new);
        let new = changes.outcome(&self.config, new);
        // This comes first, so that the daemon is never given a duty that it has no right to.
        let security = self.pass.security(&new);
        if security != *self.site.security.borrow() {
            let secured = self.secure(security, &mut changes).await;
            secured.inspect_err(|why| error!("cannot reload: {why}"))?;
        }
        let changed = changes.changed.iter().filter_map(|(name, _)| new.stream(name));
        let ending = (changes.removed.iter().map(|name| (name, Directive::Quit)))
            .chain(changed.map(|it| (&it.name, Directive::Configure(Box::new(it.clone())))));
        let bus_ending = changes.bus.as_ref().map(|_| match &new.bus {
            Some(bus) => Directive::Configure(Box::new(bus.clone())),
            None => Directive::Quit,
        });
        let (unclean, bus_unclean) = join(self.direct(ending), self.direct_bus(bus_ending)).await;
        changes.mishaps.extend(unclean);
        changes.bus_mishap = bus_unclean.or(changes.bus_mishap);
        for name in &changes.removed {
            self.site.registry.remove(name).await;
        }
        while self.keepers.try_join_next().is_some() {}
        self.direct(changes.changed.iter().map(|(name, _)| (name, Directive::Resume))).await;
        if changes.bus == Some(BusChange::Removed) {
            self.site.registry.set_bus(None);
        }
        let forwarding = self.pass.forwarding(&new);
        let has_new_forwarding =
            self.site.forwarding.send_replace(forwarding.clone()) != forwarding;
        self.config = new;
        // The daemon hears of a new stream only once discovery has it.
        self.fill_roster().await;
        match changes.bus {
            Some(BusChange::Changed(_)) => _ = self.direct_bus(Some(Directive::Resume)).await,
            None if has_new_forwarding => {
                changes.bus_mishap = self.assign().await.or(changes.bus_mishap)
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

    /// Stops everything. Gives the number of streams that did not stop cleanly, and what went wrong
    /// if the bus did not.
    pub async fn stop(mut self) -> (usize, Option<String>) {
        let keepers = std::mem::take(&mut self.keepers);
        let quitting = self.config.streams.iter().map(|it| (&it.name, Directive::Quit));
        let mut bus = pin!(maybe_done(self.direct_bus(Some(Directive::Quit))));
        if self.config.streams.iter().any(|it| !it.bridging.capture.is_empty()) {
            let _ = timeout(CAPTURE_TIME, &mut bus).await;
        }
        let (mishaps, ()) = join(self.direct(quitting), &mut bus).await;
        let bus = bus.take_output().flatten();
        keepers.join_all().await;
        (mishaps.len(), bus)
    }

    /// Notes each child that has not confirmed that it has applied it.
    async fn secure(&self, security: Security, changes: &mut Changes) -> Result<(), TlsError> {
        self.authenticator.replace(&security)?;
        self.site.security.send_replace(security);
        self.direct(self.config.streams.iter().map(|it| (&it.name, Directive::Secure))).await;
        self.direct_bus(Some(Directive::Secure)).await;
        let status = self.roster.status(None).await;
        let doubt = |noun, process: &_| doubt(noun, process, "users and certificate");
        let streams = status.streams.into_iter();
        changes
            .mishaps
            .extend(streams.filter_map(|it| Some((it.name, doubt("worker", &it.process)?))));
        changes.bus_mishap = status.bus.and_then(|it| doubt("daemon", &it.process));
        Ok(())
    }

    /// Says so if the daemon has not confirmed that it has its new duties.
    async fn assign(&self) -> Option<String> {
        let bus = self.roster.bus()?;
        bus.direct(Directive::Assign).await;
        doubt("daemon", &bus.status().await.process, "routes and streams")
    }

    fn read_file(&self) -> Result<Config, ReloadError> {
        Ok(Config::load(self.file.as_ref().ok_or(ReloadError::NoFile)?)?)
    }

    /// Gives each stream whose worker did not stop cleanly, and why.
    async fn direct(
        &self,
        directives: impl Iterator<Item = (&String, Directive<StreamRole>)>,
    ) -> Vec<(String, String)> {
        let each = directives.map(|(name, directive)| async move {
            Some((name.clone(), self.roster.stream(name)?.direct(directive).await?))
        });
        join_all(each.collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    /// Gives what went wrong, if there is a daemon and it did not stop cleanly.
    async fn direct_bus(&self, directive: Option<Directive<BusRole>>) -> Option<String> {
        self.roster.bus()?.direct(directive?).await
    }

    /// Makes the roster list what is configured, and starts what it lacked.
    async fn fill_roster(&mut self) {
        let mut streams = Vec::new();
        for stream in self.config.streams.clone() {
            // At the error level, so that no filter takes the name off a line that it lets through.
            let span = error_span!("supervisor", stream = %stream.name);
            streams.push(match self.roster.stream(&stream.name) {
                Some(handle) => handle,
                None => self.spawn_keeper(&stream, span).await,
            });
        }
        let bus = match (self.config.bus.clone(), self.roster.bus()) {
            (Some(bus), None) => Some(self.spawn_keeper(&bus, error_span!("bus")).await),
            (bus, handle) => bus.and(handle),
        };
        self.roster.set(streams, bus);
    }

    async fn spawn_keeper<R: Role>(&mut self, config: &R::Config, span: Span) -> Handle<R> {
        let (keeper, handle) = Keeper::<R>::new(config, self.site.clone()).await;
        self.keepers.spawn(keeper.run().instrument(span));
        handle
    }
}

/// A child takes its orders in turn, so fresh figures show that it has had the last one.
fn doubt(noun: &str, process: &ProcessStatus, what: &str) -> Option<String> {
    (process.stale && process.endpoint.is_some())
        .then(|| format!("its {noun} has not confirmed the new {what}; see `tpo status`"))
}
