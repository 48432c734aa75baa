//! Converts the client's results and events to Python objects, whose classes are in
//! `tpo/_records.py`.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use tp_client::bus::certified::{Debt, Expired, Notice};
use tp_client::bus::{self, LossCause, group};
use tp_client::{Day, Event, Position, PublisherInfo, Table, Timestamp, Topic, Totals, Watermark};

use crate::message::{BusMessage, Message};
use crate::payload::timestamp;
use crate::shutdown::in_python;

pub type Converted = PyResult<Py<PyAny>>;

pub trait IntoPy {
    fn into_py(self, py: Python<'_>) -> Converted;
}

/// Wraps a value that PyO3 can convert by itself.
pub struct Direct<T>(pub T);

impl<T: for<'py> IntoPyObject<'py>> IntoPy for Direct<T> {
    fn into_py(self, py: Python<'_>) -> Converted {
        self.0.into_py_any(py)
    }
}

fn record<'py>(py: Python<'py>, class: &str, fields: impl IntoPyObject<'py>) -> Converted {
    in_python(py, || Ok(py.import("tpo._records")?.call_method1("make", (class, fields))?.unbind()))
}

impl IntoPy for () {
    fn into_py(self, py: Python<'_>) -> Converted {
        Ok(py.None())
    }
}

impl<T: IntoPy> IntoPy for Option<T> {
    fn into_py(self, py: Python<'_>) -> Converted {
        self.map_or_else(|| Ok(py.None()), |it| it.into_py(py))
    }
}

impl<T: IntoPy> IntoPy for Vec<T> {
    fn into_py(self, py: Python<'_>) -> Converted {
        self.into_iter().map(|it| it.into_py(py)).collect::<PyResult<Vec<_>>>()?.into_py_any(py)
    }
}

impl IntoPy for Position {
    fn into_py(self, py: Python<'_>) -> Converted {
        self.get().into_py_any(py)
    }
}

impl IntoPy for Timestamp {
    fn into_py(self, py: Python<'_>) -> Converted {
        timestamp(py, self).map(Bound::unbind)
    }
}

impl IntoPy for Totals {
    fn into_py(self, py: Python<'_>) -> Converted {
        let Self { published, acknowledged, stored, duplicates, late, unverifiable, .. } = self;
        let (id, position) = (self.acknowledged_id, self.position.map(Position::get));
        let dropped = self.dropped;
        let all = (
            published,
            acknowledged,
            stored,
            duplicates,
            late,
            unverifiable,
            id,
            position,
            dropped,
        );
        record(py, "Totals", all)
    }
}

impl IntoPy for Table {
    fn into_py(self, py: Python<'_>) -> Converted {
        let columns = self.columns().iter().map(|it| (it.name(), it.kind().to_string()));
        record(py, "Schema", (self.name(), self.topic(), columns.into_py_dict(py)?))
    }
}

fn date(
    py: Python<'_>,
    date: Option<tp_client::Date>,
) -> PyResult<Option<Bound<'_, pyo3::types::PyDate>>> {
    let civil = date.map(|it| it.civil());
    civil
        .map(|it| pyo3::types::PyDate::new(py, it.year().into(), it.month() as u8, it.day() as u8))
        .transpose()
}

impl IntoPy for Day {
    fn into_py(self, py: Python<'_>) -> Converted {
        let (first, last) = (self.positions.start.get(), self.positions.end.before());
        record(py, "Day", (date(py, self.date)?, first, last, self.is_archived, self.is_in_log))
    }
}

impl IntoPy for PublisherInfo {
    fn into_py(self, py: Python<'_>) -> Converted {
        record(py, "PublisherInfo", (self.label, self.address, self.user, self.group))
    }
}

impl IntoPy for Topic {
    fn into_py(self, py: Python<'_>) -> Converted {
        record(py, "Topic", (self.name, self.messages, self.position.get(), self.time.into_py(py)?))
    }
}

impl IntoPy for Watermark {
    fn into_py(self, py: Python<'_>) -> Converted {
        record(py, "Watermark", (self.origin, self.topic, self.id, self.updated.into_py(py)?))
    }
}

impl IntoPy for Event {
    fn into_py(self, py: Python<'_>) -> Converted {
        match self {
            Self::Message(message) => Message::from(&message).into_py_any(py),
            Self::CaughtUp => record(py, "CaughtUp", ()),
            Self::Gap(gap) => record(py, "Gap", (gap.to_string(), gap.first.get(), gap.last.get())),
            Self::Reset(it) => record(py, "Reset", (it.to_string(), it.next.get(), it.reason)),
            Self::Roll(it) => {
                let (time, day) = (it.time.into_py(py)?, date(py, it.day)?);
                record(py, "Roll", (it.number, it.date, it.next.get(), time, day))
            }
            other => unknown(&other),
        }
    }
}

impl IntoPy for bus::Event {
    fn into_py(self, py: Python<'_>) -> Converted {
        match self {
            Self::Message(message) => BusMessage::from(&message).into_py_any(py),
            Self::Loss(loss) => {
                let cause = match loss.cause {
                    LossCause::Network => "network",
                    LossCause::SlowConsumer => "slow_consumer",
                    LossCause::Reconnected => "reconnected",
                    LossCause::Unregistered => "unregistered",
                    LossCause::Unconverted => "unconverted",
                    LossCause::Queue => "queue",
                    other => return unknown(&other),
                };
                record(py, "Loss", (loss.to_string(), cause, loss.count, loss.sender))
            }
            Self::Expired(expired) => expired.into_py(py),
            Self::NameInUse => Notice::NameInUse.into_py(py),
            other => unknown(&other),
        }
    }
}

impl IntoPy for Expired {
    fn into_py(self, py: Python<'_>) -> Converted {
        let all = (self.to_string(), self.sender, self.listener, self.first, self.last, self.count);
        record(py, "Expired", all)
    }
}

impl IntoPy for Notice {
    fn into_py(self, py: Python<'_>) -> Converted {
        match self {
            Self::Registered { listener, .. } => record(py, "Registered", (listener,)),
            Self::Expired(expired) => expired.into_py(py),
            Self::HeldUp { listener, .. } => record(py, "HeldUp", (listener,)),
            Self::NameInUse => record(py, "NameInUse", ()),
            other => unknown(&other),
        }
    }
}

impl IntoPy for Debt {
    fn into_py(self, py: Python<'_>) -> Converted {
        record(py, "Debt", (self.listener, self.next, self.messages, self.is_present))
    }
}

impl IntoPy for group::Event {
    fn into_py(self, py: Python<'_>) -> Converted {
        match self {
            Self::Prepare => record(py, "Prepare", ()),
            Self::Activate => record(py, "Activate", ()),
            Self::Deactivate => record(py, "Deactivate", ()),
            Self::Disagreement { member, active_goal, .. } => {
                record(py, "Disagreement", (member, active_goal))
            }
            other => unknown(&other),
        }
    }
}

impl IntoPy for group::MemberInfo {
    fn into_py(self, py: Python<'_>) -> Converted {
        record(py, "MemberInfo", (self.id, self.label, self.weight, self.is_active))
    }
}

/// The error for a variant that has been added to `tp-client` but not yet to this file.
fn unknown(event: &impl std::fmt::Debug) -> Converted {
    Err(pyo3::exceptions::PyNotImplementedError::new_err(format!("{event:?} has no Python class")))
}
