//! Connecting. Settings come as dicts, from the keyword arguments in `tpo/_client.py`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use tp_discovery::{ADDRESS_VARIABLE, DEFAULT_ADDRESS};
use tp_net::Credentials;

use crate::bus::{Bus, BusSettings};
use crate::call::Call;
use crate::failure::Failure;
use crate::give::Plain;
use crate::home::{Home, Owned};
use crate::publisher::Publisher;
use crate::reader::Shared;
use crate::subscriber::{Course, Range};
use crate::tables;

/// Applies a builder's method, if there is a value for it.
pub fn set<B, T>(builder: B, value: Option<T>, method: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => method(builder, value),
        None => builder,
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    discovery: Option<String>,
    token: Option<String>,
    token_file: Option<PathBuf>,
    ca: Option<PathBuf>,
    insecure: Option<bool>,
    label: String,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct PublisherSettings {
    origin: Option<String>,
    dedup: Option<String>,
    per_topic: bool,
    trust_ids: bool,
    reset_at_roll: bool,
    buffer_bytes: Option<usize>,
    timeout: Option<Duration>,
    lazy: bool,
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Client(Owned<tp_client::Client>);

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python<'_>, settings: Settings) -> Result<Self, Failure> {
        let Settings { discovery, token, token_file, ca, insecure, label } = settings;
        let home = Home::current(py)?;
        let _entered = home.enter();
        let credentials = Credentials::from_env(token_file.as_deref(), ca.as_deref())
            .map_err(Failure::invalid)?;
        let discovery =
            discovery.or_else(|| std::env::var(ADDRESS_VARIABLE).ok().filter(|it| !it.is_empty()));
        let client = tp_client::Client::new(discovery.as_deref().unwrap_or(DEFAULT_ADDRESS))?
            .credentials(credentials)
            .label(&label);
        let client = set(client, insecure, |it, insecure| it.insecure(insecure));
        Ok(Self(home.own(token.map_or(Ok(client.clone()), |token| client.token(&token))?)))
    }

    fn publisher(&self, stream: &str, settings: PublisherSettings) -> Result<Call, Failure> {
        let (home, builder) =
            (self.0.home, self.0.get()?.publisher(stream).per_topic(settings.per_topic));
        let builder = builder.trust_ids(settings.trust_ids).reset_at_roll(settings.reset_at_roll);
        let builder = set(builder, settings.origin, |it, origin| it.origin(&origin));
        let builder = set(builder, settings.dedup, |it, group| it.dedup(&group));
        let builder = set(builder, settings.buffer_bytes, |it, bytes| it.buffer_bytes(bytes));
        let builder = set(builder, settings.timeout, |it, timeout| it.timeout(timeout));
        Ok(Call::new(home, async move {
            let publisher =
                if settings.lazy { builder.connect_lazily() } else { builder.connect().await };
            Ok(Plain(Publisher(home.own(Arc::new(publisher?)))))
        }))
    }

    fn subscribe(
        &self,
        stream: &str,
        range: Range,
        name: Option<&str>,
        via_bus: bool,
    ) -> Result<Call, Failure> {
        let (home, client) = (self.0.home, self.0.get()?);
        let builder = set(range.apply(client.subscriber(stream))?, name, |it, name| it.name(name));
        let builder = set(builder, via_bus.then(|| client.bus()), |it, bus| it.via_bus(bus));
        Ok(Call::new(
            home,
            async move { Ok(Shared::split(home, builder.connect().await?, Course)) },
        ))
    }

    fn read(&self, stream: &str, range: Range, wish: tables::Wish) -> Result<Call, Failure> {
        let builder = range.apply(self.0.get()?.subscriber(stream))?;
        Ok(Call::new(self.0.home, tables::read(builder, wish)))
    }

    fn bus(&self, settings: BusSettings) -> Result<Call, Failure> {
        Ok(Bus::connect(self.0.home, settings.apply(self.0.get()?.bus())))
    }
}
