//! Python bindings for the senders and listeners of certified delivery.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use tp_client::blocking::{ProcessLocal, Runtime, set};
use tp_client::bus::Event;
use tp_client::bus::certified::{self, Listener, Options, SenderBuilder};
use tp_client::{Error, ErrorKind};

use crate::call::{Call, CallResult, StartCall, is_unflushed};
use crate::convert::{Converted, Direct, IntoPy};
use crate::error::CallError;
use crate::message::BusMessage;
use crate::payload::{Outgoing, Time};
use crate::reader::{SharedSource, Source};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct SenderSettings {
    ledger: Option<PathBuf>,
    listeners: Vec<String>,
    limit_bytes: Option<u64>,
    time_limit: Option<Duration>,
}

impl SenderSettings {
    pub async fn connect(
        self,
        runtime: Runtime,
        builder: SenderBuilder,
    ) -> Result<Direct<Sender>, CallError> {
        let builder = self.listeners.iter().fold(builder, |it, name| it.listener(name));
        let builder = set(builder, self.ledger, |it, directory| it.ledger(directory));
        let builder = set(builder, self.limit_bytes, SenderBuilder::limit_bytes);
        let builder = set(builder, self.time_limit, SenderBuilder::time_limit);
        Ok(Direct(Sender(runtime.bind(Arc::new(builder.connect().await?)))))
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Sender(ProcessLocal<Arc<certified::Sender>>);

#[derive(IntoPyObject)]
enum Published {
    Done(u64),
    Pending(Call),
}

#[pymethods]
impl Sender {
    /// Returns the message's number, or a call for it if the message has to wait for room.
    fn publish(
        &self,
        subject: &str,
        payload: &Bound<'_, PyAny>,
        time: Option<Time>,
        time_limit: Option<Duration>,
    ) -> Result<Published, CallError> {
        let options = set(Options::new(), time.map(|it| it.0), Options::time);
        let (options, message) =
            (set(options, time_limit, Options::time_limit), Outgoing::new(subject, payload)?);
        match self.0.get()?.try_publish_with(subject, message.payload(), options) {
            Err(error) if error.kind() == ErrorKind::Full => {}
            result => return Ok(Published::Done(result?)),
        }
        let it = message.into_owned();
        let call = self.0.call(|sender| async move {
            Ok(Direct(sender.publish_with(&it.topic, it.payload(), options).await?))
        });
        call.map(Published::Pending)
    }

    fn flush(&self) -> CallResult {
        self.0.call(|it| async move { Ok(it.flush().await?) })
    }

    fn settled(&self) -> CallResult {
        self.0.call(|it| async move { Ok(it.settled().await?) })
    }

    fn close(&self) -> CallResult {
        self.0.call(|it| async move { Ok(it.close().await?) })
    }

    fn add_listener(&self, name: String) -> CallResult {
        self.0.call(|it| async move { Ok(it.add_listener(&name).await?) })
    }

    fn remove_listener(&self, name: String) -> CallResult {
        self.0.call(|it| async move { Ok(Direct(it.remove_listener(&name).await?)) })
    }

    fn next_notice(&self) -> CallResult {
        self.0.call(|it| async move { Ok(it.next_notice().await?) })
    }

    fn is_unflushed(&self) -> bool {
        self.0.get().is_ok_and(|it| is_unflushed(self.0.runtime, it.flush()))
    }

    fn debts(&self, py: Python<'_>) -> Converted {
        self.0.get().map_err(CallError::from)?.debts().into_py(py)
    }
}

impl Source for Listener {
    type Event = Event;

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        self.next().await.map(Some)
    }

    /// After an exception, the message that was being handled is left unconfirmed.
    async fn close(mut self, is_clean: bool) -> Result<(), Error> {
        if is_clean { Listener::close(&mut self).await } else { self.abandon().await }
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Confirmer(pub ProcessLocal<Arc<SharedSource<Listener>>>);

#[pymethods]
impl Confirmer {
    fn confirm(&self, message: &BusMessage) -> CallResult {
        let message = message.certified.clone();
        self.0.call(|it| async move {
            let Some(message) = message else { return Ok(()) };
            Ok(it.lock().await?.confirm(&message).await?)
        })
    }
}
