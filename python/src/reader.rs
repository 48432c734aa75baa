//! One Python-facing reader for every source of events, such as a subscriber or a group member.
//!
//! A read can wait for ever, and meanwhile another thread or task may want to pause, commit or
//! close. So a waiting read releases the source's lock for those, which is safe since every read
//! can be cancelled.

use std::sync::Arc;

use pyo3::prelude::*;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, watch};
use tp_client::Error;
use tp_client::blocking::{ProcessLocal, Runtime};

use crate::call::{Call, CallResult};
use crate::convert::{Converted, Direct, IntoPy};
use crate::error::CallError;

pub trait Source: Send + Sized + 'static {
    type Event: IntoPy + Send;

    /// Returns `None` at its end.
    fn next(&mut self) -> impl Future<Output = Result<Option<Self::Event>, Error>> + Send;

    /// The next event, if it is a message that has already been received.
    fn next_buffered(&mut self, _: Python<'_>) -> Option<Converted> {
        None
    }

    /// `is_clean` is false if an exception is the reason for closing.
    fn close(self, _is_clean: bool) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }
}

pub struct SharedSource<S> {
    /// This is `None` once the source is closed.
    source: Mutex<Option<S>>,
    /// How many callers are waiting for a read to release the lock.
    interruptions: watch::Sender<usize>,
}

struct Interruption<'a>(&'a watch::Sender<usize>);

impl Drop for Interruption<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|it| *it -= 1);
    }
}

impl<S: Source> SharedSource<S> {
    /// Returns a reader, and the controls that `wrap` makes for the same source.
    pub fn split<C>(
        runtime: Runtime,
        source: S,
        wrap: impl FnOnce(ProcessLocal<Arc<Self>>) -> C,
    ) -> Direct<(Reader, C)> {
        let shared = Arc::new(Self {
            source: Mutex::new(Some(source)),
            interruptions: watch::Sender::new(0),
        });
        Direct((Reader(runtime.bind(shared.clone())), wrap(runtime.bind(shared))))
    }

    async fn interrupt(&self) -> MutexGuard<'_, Option<S>> {
        self.interruptions.send_modify(|it| *it += 1);
        let _interruption = Interruption(&self.interruptions);
        self.source.lock().await
    }

    pub async fn lock(&self) -> Result<MappedMutexGuard<'_, S>, CallError> {
        MutexGuard::try_map(self.interrupt().await, Option::as_mut).map_err(|_| CallError::closed())
    }

    async fn read(&self) -> Result<Option<S::Event>, CallError> {
        let mut interruptions = self.interruptions.subscribe();
        loop {
            let Some(source) = &mut *self.source.lock().await else { return Ok(None) };
            tokio::select! {
                biased;
                event = source.next() => return Ok(event?),
                _ = interruptions.wait_for(|it| *it > 0) => {}
            }
        }
    }
}

trait Events: Send + Sync {
    fn next_buffered(&self, py: Python<'_>) -> Option<Converted>;
    fn next(self: Arc<Self>, runtime: Runtime) -> Call;
    fn close(self: Arc<Self>, runtime: Runtime, is_clean: bool) -> Call;
}

impl<S: Source> Events for SharedSource<S> {
    #[inline]
    fn next_buffered(&self, py: Python<'_>) -> Option<Converted> {
        self.source.try_lock().ok()?.as_mut()?.next_buffered(py)
    }

    fn next(self: Arc<Self>, runtime: Runtime) -> Call {
        Call::new(runtime, async move { self.read().await })
    }

    fn close(self: Arc<Self>, runtime: Runtime, is_clean: bool) -> Call {
        Call::new(runtime, async move {
            let Some(source) = self.interrupt().await.take() else { return Ok(()) };
            Ok(source.close(is_clean).await?)
        })
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Reader(ProcessLocal<Arc<dyn Events>>);

impl Reader {
    pub fn open(runtime: Runtime, source: impl Source) -> Direct<Self> {
        Direct(SharedSource::split(runtime, source, drop).0.0)
    }
}

#[pymethods]
impl Reader {
    fn next_buffered(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.0.get().map_err(CallError::from)?.next_buffered(py).transpose()
    }

    fn next(&self) -> CallResult {
        Ok(self.0.get()?.clone().next(self.0.runtime))
    }

    fn close(&self, is_clean: bool) -> CallResult {
        Ok(self.0.get()?.clone().close(self.0.runtime, is_clean))
    }
}
