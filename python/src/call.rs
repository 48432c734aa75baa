//! Wraps a Rust future as a Python object, which a thread can block on or an asyncio loop can poll.

use std::os::fd::{AsRawFd, RawFd};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::{PyGenericAlias, PyType};
use tp_client::blocking::{EventFdWaker, ProcessLocal, Runtime};

use crate::convert::IntoPy;
use crate::error::CallError;
use crate::logging;

/// How often a blocking wait lets Python handle signals.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// How often an asyncio wait passes on the client's warnings.
const WARNING_PERIOD: Duration = Duration::from_secs(1);

/// A call, or the reason that it could not be started.
pub type CallResult = Result<Call, CallError>;

type Outcome = Result<Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>, CallError>;
type Work = ProcessLocal<Pin<Box<dyn Future<Output = Outcome> + Send>>>;

#[pyclass(module = "tpo._native")]
pub struct Call {
    /// This is `None` once the call has ended. The lock only makes it `Sync`.
    work: Mutex<Option<Work>>,
    deadline: Option<Instant>,
    event_fd: Option<Arc<EventFdWaker>>,
}

impl Call {
    pub fn new<T: IntoPy + Send + 'static>(
        runtime: Runtime,
        future: impl Future<Output = Result<T, CallError>> + Send + 'static,
    ) -> Self {
        let work = async {
            let value = future.await?;
            Outcome::Ok(Box::new(|py: Python<'_>| value.into_py(py)))
        };
        let work: Work = runtime.bind(Box::pin(work));
        Self { work: Mutex::new(Some(work)), deadline: None, event_fd: None }
    }

    fn work(&mut self) -> &mut Option<Work> {
        self.work.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Polls it once, with `waker` or else by parking this thread for up to a signal's period.
    fn step(&mut self, waker: Option<&Waker>) -> Poll<Outcome> {
        let left = self.time_left(SIGNAL_PERIOD);
        let work = self.work().as_mut().ok_or_else(CallError::closed)?;
        let (runtime, future) = (work.runtime, work.get_mut()?.as_mut());
        match waker {
            Some(waker) => runtime.poll(future, waker),
            None => runtime.poll_or_park(future, left),
        }
    }

    /// The time until the deadline, but no more than `most`.
    fn time_left(&self, most: Duration) -> Duration {
        self.deadline.map_or(most, |it| it.saturating_duration_since(Instant::now()).min(most))
    }

    fn step_in_time(&mut self, waker: Option<&Waker>) -> Poll<Outcome> {
        let is_last = self.time_left(Duration::MAX).is_zero();
        match self.step(waker) {
            Poll::Pending if is_last => Poll::Ready(Err(CallError::Binding(
                "TimedOut",
                "the call's timeout has passed".into(),
            ))),
            polled => polled,
        }
    }

    /// Signals are handled before each step, so Ctrl-C during a wait never loses a message.
    fn block(&mut self, py: Python<'_>) -> Outcome {
        loop {
            match py.detach(|| self.step_in_time(None)) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => py.check_signals().and_then(|()| logging::forward(py))?,
            }
        }
    }
}

#[pymethods]
impl Call {
    /// Sets its timeout.
    fn within(mut this: PyRefMut<'_, Self>, timeout: Option<Duration>) -> PyRefMut<'_, Self> {
        this.deadline = timeout.and_then(|it| Instant::now().checked_add(it));
        this
    }

    /// Blocks until it ends. An exception cancels it.
    fn wait(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let outcome = self.block(py);
        self.cancel();
        outcome?(py)
    }

    /// Returns its result in a tuple, or `None` if it must be polled again: when `fileno` is
    /// readable, or after `seconds_left`.
    fn poll(&mut self, py: Python<'_>) -> PyResult<Option<(Py<PyAny>,)>> {
        let polled = py.detach(|| {
            // Most calls end at once, and never need a descriptor.
            if self.event_fd.is_none()
                && let ended @ Poll::Ready(_) = self.step(Some(Waker::noop()))
            {
                return Ok(ended);
            }
            let event_fd = self.event_fd.clone().map_or_else(EventFdWaker::new, Ok)?;
            event_fd.clear();
            self.event_fd = Some(event_fd.clone());
            std::io::Result::Ok(self.step_in_time(Some(&event_fd.into())))
        });
        match polled? {
            Poll::Pending => logging::forward(py).map(|()| None),
            Poll::Ready(outcome) => {
                self.cancel();
                Ok(Some((outcome?(py)?,)))
            }
        }
    }

    fn fileno(&self) -> Result<RawFd, CallError> {
        self.event_fd.as_ref().map(|it| it.as_raw_fd()).ok_or_else(CallError::closed)
    }

    fn seconds_left(&self) -> f64 {
        self.time_left(WARNING_PERIOD).as_secs_f64()
    }

    fn cancel(&mut self) {
        (*self.work(), self.event_fd) = (None, None);
    }

    #[classmethod]
    fn __class_getitem__<'py>(
        class: &Bound<'py, PyType>,
        item: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyGenericAlias>> {
        PyGenericAlias::new(class.py(), class, item)
    }
}

/// Starts a call on a clone of a process's own value.
pub trait StartCall<T> {
    fn call<R, F>(&self, work: impl FnOnce(T) -> F) -> CallResult
    where
        R: IntoPy + Send + 'static,
        F: Future<Output = Result<R, CallError>> + Send + 'static;
}

impl<T: Clone> StartCall<T> for ProcessLocal<T> {
    fn call<R, F>(&self, work: impl FnOnce(T) -> F) -> CallResult
    where
        R: IntoPy + Send + 'static,
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        Ok(Call::new(self.runtime, work(self.get()?.clone())))
    }
}

/// Whether `flush` would have to wait, or would report a loss.
pub fn is_unflushed<T, E>(runtime: Runtime, flush: impl Future<Output = Result<T, E>>) -> bool {
    !matches!(runtime.poll(pin!(flush), Waker::noop()), Poll::Ready(Ok(_)))
}
