//! The Python classes of received messages. Each holds a copy of its own bytes, since Python
//! programs keep messages, and a borrowed one would keep its whole batch in memory.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tp_client::{Encoding, Timestamp, bus};

use crate::error::CallError;
use crate::payload::{decode, timestamp};

struct Body {
    /// The topic, the origin and the payload.
    bytes: Vec<u8>,
    origin_start: usize,
    payload_start: usize,
    id: u64,
    time: Timestamp,
    encoding: Encoding,
    decoded: PyOnceLock<Py<PyAny>>,
}

impl Body {
    #[inline]
    fn new(
        [topic, origin]: [&str; 2],
        id: u64,
        time: Timestamp,
        encoding: Encoding,
        payload: &[u8],
    ) -> Self {
        let bytes = [topic.as_bytes(), origin.as_bytes(), payload].concat();
        let (origin_start, payload_start) = (topic.len(), topic.len() + origin.len());
        Self { bytes, origin_start, payload_start, id, time, encoding, decoded: PyOnceLock::new() }
    }

    fn text(&self, range: std::ops::Range<usize>) -> &str {
        str::from_utf8(&self.bytes[range]).unwrap_or_default()
    }
}

/// PyO3 takes a class's methods in one block, so this adds those that both classes have.
macro_rules! message_methods {
    ($class:ident, $topic:ident, { $($methods:tt)* }) => {
        #[pymethods]
        impl $class {
            /// The subject that it was published to.
            #[getter]
            fn $topic(&self) -> &str {
                self.body.text(0..self.body.origin_start)
            }

            /// Who made it.
            #[getter]
            fn origin(&self) -> &str {
                self.body.text(self.body.origin_start..self.body.payload_start)
            }

            /// Its number within its origin.
            #[getter]
            fn id(&self) -> u64 {
                self.body.id
            }

            /// When its publisher says that it was made.
            #[getter]
            fn time<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                timestamp(py, self.body.time)
            }

            /// A dict, a str or bytes, as it was published.
            #[getter]
            fn payload(&self, py: Python<'_>) -> Result<Py<PyAny>, CallError> {
                let decode = || decode(py, self.body.encoding, self.raw()).map(Bound::unbind);
                if self.body.encoding != Encoding::FIELDS {
                    return decode();
                }
                Ok(self.body.decoded.get_or_try_init(py, decode)?.clone_ref(py))
            }

            /// The payload's bytes, which for a dict are CBOR.
            #[getter]
            fn raw(&self) -> &[u8] {
                &self.body.bytes[self.body.payload_start..]
            }

            fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
                let payload = self.payload(py).map(|it| it.into_bound(py));
                let payload = payload.or_else(|_| decode(py, Encoding::RAW, self.raw()))?;
                Ok(format!("<{} {} {}>", stringify!($class), self.$topic(), payload.repr()?))
            }

            $($methods)*
        }
    };
}

/// One message of a stream.
#[pyclass(frozen, module = "tpo")]
pub struct Message {
    body: Body,
    /// Its number in the stream.
    #[pyo3(get)]
    position: u64,
    logged: Timestamp,
}

impl From<&tp_client::Message> for Message {
    #[inline]
    fn from(it: &tp_client::Message) -> Self {
        let body =
            Body::new([it.topic(), it.origin()], it.id(), it.time(), it.encoding(), it.payload());
        Self { body, position: it.position().get(), logged: it.logged() }
    }
}

message_methods!(Message, topic, {
    /// When the worker took it in. This never runs backwards.
    #[getter]
    fn logged<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        timestamp(py, self.logged)
    }
});

/// One message of the bus.
#[pyclass(frozen, module = "tpo")]
pub struct BusMessage {
    body: Body,
    /// If it is a request, the subject that reaches its sender.
    #[pyo3(get)]
    reply_subject: Option<String>,
    /// The original of a certified message, which is needed to confirm it.
    pub certified: Option<Box<bus::Message>>,
}

impl From<&bus::Message> for BusMessage {
    #[inline]
    fn from(it: &bus::Message) -> Self {
        let body =
            Body::new([it.subject(), it.origin()], it.id(), it.time(), it.encoding(), it.payload());
        let certified = it.ledger_id().map(|_| Box::new(it.clone()));
        Self { body, reply_subject: it.reply_subject(), certified }
    }
}

message_methods!(BusMessage, subject, {
    /// If it came as certified, the random id of its sender's ledger, in which `id` is its number.
    #[getter]
    fn ledger_id(&self) -> Option<u64> {
        self.certified.as_ref()?.ledger_id()
    }
});
