//! Keeping the set of streams in line with `ems.yaml`.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tp_discovery::Registry;
use tp_net::logging::Format;
use tp_net::{Gate, TlsError};
use tp_proto::access::Security;
use tracing::{Instrument, error, error_span, info, warn};

use crate::handle::{Directive, StreamHandle};
use crate::keeper::{Keeper, Site};
use crate::reload::{Changes, security_after};
use crate::streams::Streams;
use crate::{Config, ConfigError, StreamConfig};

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
    file: Option<PathBuf>,
    site: Arc<Site>,
    gate: Gate,
    streams: Streams,
    keepers: JoinSet<()>,
}

impl Supervisor {
    /// Registers every stream, and starts their workers.
    pub async fn start(
        config: Config,
        gate: Gate,
        file: Option<PathBuf>,
        log_format: Format,
    ) -> Self {
        if config.streams.is_empty() {
            warn!("this node has no streams; list some under \"streams\" in ems.yaml");
        }
        let site = Arc::new(Site {
            log_root: config.log_root.clone(),
            network: config.network.clone(),
            registry: Registry::default(),
            log_format,
            log_group: config.log_group,
            security: watch::Sender::new(config.security.clone()),
        });
        let (streams, keepers) = (Streams::default(), JoinSet::new());
        let mut supervisor = Self { config, file, site, gate, streams, keepers };
        supervisor.fill_table().await;
        supervisor
    }

    pub fn streams(&self) -> Streams {
        self.streams.clone()
    }

    pub fn registry(&self) -> Registry {
        self.site.registry.clone()
    }

    /// Reads the file again. New workers are started, and not waited for.
    pub async fn reload(&mut self) -> Result<Changes, ReloadError> {
        let new = self.read_file().inspect_err(|why| error!("cannot reload: {why}"))?;
        let mut changes = Changes::between(&self.config, &new);
        if !changes.security.is_empty() {
            let secured = self.secure(security_after(&self.config.security, &new.security)).await;
            changes.mishaps = secured.inspect_err(|why| error!("cannot reload: {why}"))?;
        }
        let changed = changes.changed.iter().filter_map(|(name, _)| new.stream(name));
        let ending = (changes.removed.iter().map(|name| (name, Directive::Quit)))
            .chain(changed.map(|it| (&it.name, Directive::Configure(Box::new(it.clone())))));
        let unclean = self.direct(ending).await;
        changes.mishaps.extend(unclean);
        for name in &changes.removed {
            self.site.registry.remove(name).await;
        }
        while self.keepers.try_join_next().is_some() {}
        self.direct(changes.changed.iter().map(|(name, _)| (name, Directive::Resume))).await;
        self.config.streams = new.streams;
        self.fill_table().await;
        let summary = changes.to_string().trim_end().replace('\n', ". ");
        match changes.need_restart.is_empty() {
            true => info!("reloaded: {summary}"),
            false => warn!("reloaded: {summary}"),
        }
        Ok(changes)
    }

    /// Stops every stream, and gives the number that did not stop cleanly.
    pub async fn stop(self) -> usize {
        let quitting = self.config.streams.iter().map(|it| (&it.name, Directive::Quit));
        let mishaps = self.direct(quitting).await;
        self.keepers.join_all().await;
        mishaps.len()
    }

    /// Gives each stream whose worker has not confirmed that it has applied it.
    async fn secure(&mut self, security: Security) -> Result<Vec<(String, String)>, TlsError> {
        self.gate.replace(&security)?;
        self.site.security.send_replace(security.clone());
        self.config.security = security;
        self.direct(self.config.streams.iter().map(|it| (&it.name, Directive::Secure))).await;
        // A worker takes its orders in turn, so its figures show that it has had this one.
        let streams = self.streams.status(None).await.streams.into_iter();
        let doubt = "its worker has not confirmed the new users and certificate; see `tpo status`";
        Ok(streams
            .filter(|it| it.stale && it.endpoint.is_some())
            .map(|it| (it.name, doubt.to_owned()))
            .collect())
    }

    fn read_file(&self) -> Result<Config, ReloadError> {
        Ok(Config::load(self.file.as_ref().ok_or(ReloadError::NoFile)?)?)
    }

    /// Gives each stream whose worker did not stop cleanly, and why.
    async fn direct(
        &self,
        directives: impl Iterator<Item = (&String, Directive)>,
    ) -> Vec<(String, String)> {
        let each = directives.map(|(name, directive)| async move {
            Some((name.clone(), self.streams.get(name)?.direct(directive).await?))
        });
        join_all(each.collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    /// Makes the table list the configured streams, and starts those that it lacked.
    async fn fill_table(&mut self) {
        let mut handles = Vec::new();
        for stream in self.config.streams.clone() {
            handles.push(match self.streams.get(&stream.name) {
                Some(handle) => handle,
                None => self.spawn_keeper(&stream).await,
            });
        }
        self.streams.set(handles);
    }

    async fn spawn_keeper(&mut self, stream: &StreamConfig) -> StreamHandle {
        let (keeper, handle) = Keeper::new(stream, self.site.clone()).await;
        // At the error level, so that no filter takes the name off a line that it lets through.
        self.keepers
            .spawn(keeper.run().instrument(error_span!("supervisor", stream = %stream.name)));
        handle
    }
}
