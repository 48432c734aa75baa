//! The Python binding for `Client`, which opens publishers, subscribers and bus connections.
//! Settings arrive as dicts, made from the keyword arguments in `tpo/_client.py`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use tp_client::blocking::{ProcessLocal, Runtime, set};
use tp_client::{Admin, Position, SubscriberBuilder};

use crate::bus::{Bus, BusSettings};
use crate::call::{Call, CallResult};
use crate::convert::Direct;
use crate::error::CallError;
use crate::publisher::Publisher;
use crate::reader::{Reader, SharedSource};
use crate::subscriber::{Range, SubscriberControl};
use crate::tables;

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
pub struct Client(ProcessLocal<tp_client::Client>);

#[pymethods]
impl Client {
    #[new]
    fn new(settings: Settings) -> Result<Self, CallError> {
        let Settings { discovery, token, token_file, ca, insecure, label } = settings;
        // Holding the GIL keeps any other thread from forking meanwhile.
        let runtime = Runtime::current().map_err(PyErr::from)?;
        let _entered = runtime.enter();
        let (token_file, ca) = (token_file.as_deref(), ca.as_deref());
        let client = tp_client::Client::from_env_or(discovery.as_deref(), token_file, ca)?;
        let client = client.label(&label);
        let client = set(client, insecure, |it, insecure| it.insecure(insecure));
        Ok(Self(runtime.bind(token.map_or(Ok(client.clone()), |token| client.token(&token))?)))
    }

    fn publisher(&self, stream: &str, settings: PublisherSettings) -> CallResult {
        let (runtime, builder) =
            (self.0.runtime, self.0.get()?.publisher(stream).per_topic(settings.per_topic));
        let builder = builder.trust_ids(settings.trust_ids).reset_at_roll(settings.reset_at_roll);
        let builder = set(builder, settings.origin, |it, origin| it.origin(&origin));
        let builder = set(builder, settings.dedup, |it, group| it.dedup(&group));
        let builder = set(builder, settings.buffer_bytes, |it, bytes| it.buffer_bytes(bytes));
        let builder = set(builder, settings.timeout, |it, timeout| it.timeout(timeout));
        Ok(Call::new(runtime, async move {
            let publisher =
                if settings.lazy { builder.connect_lazily() } else { builder.connect().await };
            Ok(Direct(Publisher(runtime.bind(Arc::new(publisher?)))))
        }))
    }

    fn subscribe(
        &self,
        stream: &str,
        range: Range,
        name: Option<&str>,
        via_bus: bool,
        conflate: bool,
    ) -> CallResult {
        let (runtime, client) = (self.0.runtime, self.0.get()?);
        let builder = set(range.apply(client.subscriber(stream))?, name, |it, name| it.name(name));
        let bus = via_bus.then(|| client.bus());
        let builder = set(builder.conflate(conflate), bus, |it, bus| it.via_bus(bus));
        Ok(Call::new(runtime, async move {
            Ok(SharedSource::split(runtime, builder.connect().await?, SubscriberControl))
        }))
    }

    fn read(&self, stream: &str, range: Range, options: tables::ReadOptions) -> CallResult {
        let (builder, admin) = self.open_range(stream, range)?;
        Ok(Call::new(self.0.runtime, tables::read(builder, admin, options)))
    }

    fn read_batches(&self, stream: &str, range: Range, options: tables::ReadOptions) -> CallResult {
        let (runtime, (builder, admin)) = (self.0.runtime, self.open_range(stream, range)?);
        Ok(Call::new(runtime, async move {
            let mut reader = tables::open(builder, options).await?;
            if let Some(mut admin) = admin {
                reader.check_archive(&mut admin).await?;
            }
            Ok(Reader::open(runtime, reader))
        }))
    }

    fn days(&self, stream: &str, all: bool, timeout: Option<Duration>) -> CallResult {
        let mut admin = self.admin(stream, timeout)?;
        Ok(Call::new(self.0.runtime, async move {
            Ok(if all { admin.all_days().await } else { admin.days().await }?)
        }))
    }

    fn roll(&self, stream: &str, timeout: Option<Duration>) -> CallResult {
        let mut admin = self.admin(stream, timeout)?;
        Ok(Call::new(self.0.runtime, async move { Ok(admin.roll().await?.next) }))
    }

    fn trim(&self, stream: &str, before: &str, timeout: Option<Duration>) -> CallResult {
        let before = before.parse().map_err(CallError::invalid)?;
        let mut admin = self.admin(stream, timeout)?;
        Ok(Call::new(self.0.runtime, async move {
            let removed = admin.trim(before).await?;
            Ok(crate::convert::Direct((removed.start.get(), removed.end.get())))
        }))
    }

    fn reset_stream(&self, stream: String) -> CallResult {
        let client = self.0.get()?.clone();
        Ok(Call::new(self.0.runtime, async move { Ok(client.reset_stream(&stream).await?) }))
    }

    fn publisher_at(&self, stream: &str, position: i128, timeout: Option<Duration>) -> CallResult {
        let position = position.try_into().ok().and_then(Position::new);
        let position = position.ok_or_else(|| CallError::invalid("positions count from 1"))?;
        let mut admin = self.admin(stream, timeout)?;
        Ok(Call::new(self.0.runtime, async move { Ok(admin.publisher_at(position).await?) }))
    }

    fn tables(&self, stream: &str, timeout: Option<Duration>) -> CallResult {
        let mut admin = self.admin(stream, timeout)?;
        Ok(Call::new(self.0.runtime, async move { Ok(admin.tables().await?) }))
    }

    fn topics(&self, stream: &str, filters: Vec<String>, timeout: Option<Duration>) -> CallResult {
        let mut admin = self.admin(stream, timeout)?;
        Ok(Call::new(self.0.runtime, async move { Ok(admin.topics(filters).await?) }))
    }

    fn bus(&self, settings: BusSettings) -> CallResult {
        Ok(Bus::connect(self.0.runtime, settings.apply(self.0.get()?.bus())))
    }
}

impl Client {
    fn admin(&self, stream: &str, timeout: Option<Duration>) -> Result<Admin, CallError> {
        Ok(set(self.0.get()?.admin(stream), timeout, |it, limit| it.timeout(limit)))
    }

    /// The subscriber for a range, and a way to ask about the archive if the range reaches that.
    fn open_range(
        &self,
        stream: &str,
        range: Range,
    ) -> Result<(SubscriberBuilder, Option<Admin>), CallError> {
        let admin = range.reaches_archive().then(|| self.admin(stream, range.timeout()));
        Ok((range.apply(self.0.get()?.subscriber(stream))?, admin.transpose()?))
    }
}
