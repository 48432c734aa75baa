//! The binding's error type, which can be made without the GIL and later becomes a Python
//! exception. `tpo/_errors.py` chooses the exception's class.

use std::fmt::Display;

use pyo3::prelude::*;
use tp_client::blocking::Forked;
use tp_client::{Error, PublishError};

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Client(#[from] Error),
    #[error(transparent)]
    Publish(#[from] PublishError),
    /// The name of an `ErrorKind`, or of one that only the package has, and a message.
    #[error("{1}")]
    Binding(&'static str, String),
    #[error(transparent)]
    Forked(#[from] Forked),
    #[error(transparent)]
    Python(#[from] PyErr),
}

impl CallError {
    pub fn invalid(message: impl Display) -> Self {
        Self::Binding("Invalid", message.to_string())
    }

    pub fn closed() -> Self {
        Self::Binding("Closed", "it has been closed".into())
    }
}

impl From<CallError> for PyErr {
    fn from(error: CallError) -> Self {
        let (kind, unknown, not_written) = match error {
            CallError::Client(ref it) if it.has_no_responders() => ("NoResponders".into(), 0, 0),
            CallError::Client(ref it) => (format!("{:?}", it.kind()), 0, 0),
            CallError::Publish(ref it) => {
                (format!("{:?}", it.kind()), it.unknown(), it.not_written())
            }
            CallError::Binding(kind, _) => (kind.into(), 0, 0),
            CallError::Forked(_) => ("Forked".into(), 0, 0),
            CallError::Python(error) => return error,
        };
        let arguments = (kind, error.to_string(), unknown, not_written);
        Python::attach(|py| {
            let make = || py.import("tpo._errors")?.call_method1("make", arguments);
            crate::shutdown::in_python(py, make).map_or_else(|error| error, Self::from_value)
        })
    }
}
