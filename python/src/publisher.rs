//! The Python binding for a stream's publisher.

use std::sync::Arc;

use pyo3::prelude::*;
use tp_client::ErrorKind;
use tp_client::blocking::ProcessLocal;

use crate::call::{Call, CallResult, StartCall, is_unflushed};
use crate::convert::{Converted, IntoPy};
use crate::error::CallError;
use crate::payload::{MessageId, Outgoing, Time};
use crate::tables;

#[pyclass(frozen, module = "tpo._native")]
pub struct Publisher(pub ProcessLocal<Arc<tp_client::Publisher>>);

#[pymethods]
impl Publisher {
    /// Returns a call only if the message has to wait for room.
    fn publish(
        &self,
        topic: &str,
        payload: &Bound<'_, PyAny>,
        origin: Option<&str>,
        id: Option<MessageId>,
        time: Option<Time>,
    ) -> Result<Option<Call>, CallError> {
        let message = Outgoing::new(topic, payload)?.with(origin, id, time);
        match self.0.get()?.try_publish_with(topic, message.payload(), message.header()) {
            Err(error) if error.kind() == ErrorKind::Full => {}
            result => return Ok(result.map(|()| None)?),
        }
        let message = message.into_owned();
        let publish = async move |it: Arc<tp_client::Publisher>| {
            Ok(it.publish_with(&message.topic, message.payload(), message.header()).await?)
        };
        self.0.call(publish).map(Some)
    }

    fn publish_table(
        &self,
        capsule: &Bound<'_, PyAny>,
        options: tables::PublishOptions,
    ) -> CallResult {
        let batches = tables::import(capsule)?;
        self.0.call(|it| tables::publish(it, batches, options))
    }

    fn flush(&self) -> CallResult {
        self.0.call(|it| async move { Ok(it.flush().await?) })
    }

    fn close(&self) -> CallResult {
        self.0.call(|it| async move { Ok(it.close().await?) })
    }

    fn is_unflushed(&self) -> bool {
        self.0.get().is_ok_and(|it| is_unflushed(self.0.runtime, it.flush()))
    }

    fn totals(&self, py: Python<'_>) -> Converted {
        self.0.get().map_err(CallError::from)?.totals().into_py(py)
    }

    fn watermarks(&self, py: Python<'_>) -> Converted {
        self.0.get().map_err(CallError::from)?.watermarks().unwrap_or_default().into_py(py)
    }

    fn origin(&self) -> Result<&str, CallError> {
        Ok(self.0.get()?.origin())
    }
}
