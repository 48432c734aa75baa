//! Python bindings for the bus: publishing, subscribing, requests and fault-tolerant groups.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tp_client::blocking::{ProcessLocal, Runtime, set};
use tp_client::bus::group::{self, GroupBuilder, Member, MemberInfo, Monitor};
use tp_client::bus::{self, BusBuilder, Event, Replies, Subscriber};
use tp_client::{Error, ErrorKind};

use crate::call::{Call, CallResult, StartCall};
use crate::certified::{Confirmer, SenderSettings};
use crate::convert::{Converted, Direct, IntoPy};
use crate::error::CallError;
use crate::message::BusMessage;
use crate::payload::{MessageId, Outgoing, Time};
use crate::reader::{Reader, SharedSource, Source};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct BusSettings {
    daemon: Option<String>,
    origin: Option<String>,
    buffer_bytes: Option<usize>,
    timeout: Option<Duration>,
}

impl BusSettings {
    pub fn apply(self, builder: BusBuilder) -> BusBuilder {
        let builder = set(builder, self.daemon, |it, endpoint| it.daemon(&endpoint));
        let builder = set(builder, self.origin, |it, origin| it.origin(&origin));
        let builder = set(builder, self.buffer_bytes, |it, bytes| it.buffer_bytes(bytes));
        set(builder, self.timeout, |it, timeout| it.timeout(timeout))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct GroupSettings {
    weight: u32,
    active_goal: u32,
    heartbeat: Option<Duration>,
    preparation: Option<Duration>,
    activation: Option<Duration>,
}

impl GroupSettings {
    fn apply(self, builder: GroupBuilder) -> GroupBuilder {
        let builder = builder.weight(self.weight).active_goal(self.active_goal);
        let builder = set(builder, self.heartbeat, GroupBuilder::heartbeat);
        let builder = set(builder, self.preparation, GroupBuilder::preparation);
        set(builder, self.activation, GroupBuilder::activation)
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Bus {
    /// This is `None` once the bus is closed.
    connection: ProcessLocal<Arc<Mutex<Option<bus::Bus>>>>,
    builder: ProcessLocal<BusBuilder>,
}

impl Bus {
    pub fn connect(runtime: Runtime, builder: BusBuilder) -> Call {
        Call::new(runtime, async move {
            let bus = builder.clone().connect().await?;
            let connection = runtime.bind(Arc::new(Mutex::new(Some(bus))));
            Ok(Direct(Self { connection, builder: runtime.bind(builder) }))
        })
    }

    fn connection(&self) -> Result<bus::Bus, CallError> {
        let connection = self.connection.get()?.lock().unwrap_or_else(PoisonError::into_inner);
        connection.clone().ok_or_else(CallError::closed)
    }

    fn call<R, F>(&self, work: impl FnOnce(bus::Bus) -> F) -> CallResult
    where
        R: IntoPy + Send + 'static,
        F: Future<Output = Result<R, CallError>> + Send + 'static,
    {
        Ok(Call::new(self.builder.runtime, work(self.connection()?)))
    }
}

#[pymethods]
impl Bus {
    /// Returns a call only if the message has to wait for room.
    fn publish(
        &self,
        subject: &str,
        payload: &Bound<'_, PyAny>,
        origin: Option<&str>,
        id: Option<MessageId>,
        time: Option<Time>,
    ) -> Result<Option<Call>, CallError> {
        let (bus, message) =
            (self.connection()?, Outgoing::new(subject, payload)?.with(origin, id, time));
        match bus.try_publish_with(subject, message.payload(), message.header()) {
            Err(error) if error.kind() == ErrorKind::Full => {}
            result => return Ok(result.map(|()| None)?),
        }
        let it = message.into_owned();
        self.call(
            |bus| async move { Ok(bus.publish_with(&it.topic, it.payload(), it.header()).await?) },
        )
        .map(Some)
    }

    fn flush(&self) -> CallResult {
        self.call(|bus| async move { Ok(bus.flush().await?) })
    }

    /// If the call is cancelled, the connection stays open with its unsent messages.
    fn close(&self) -> CallResult {
        let bus = self.connection().ok();
        self.connection.call(|connection| async move {
            let Some(bus) = bus else { return Ok(()) };
            let flushed = bus.flush().await;
            *connection.lock().unwrap_or_else(PoisonError::into_inner) = None;
            Ok(flushed?)
        })
    }

    fn request(&self, subject: &str, payload: &Bound<'_, PyAny>, timeout: Duration) -> CallResult {
        let it = Outgoing::new(subject, payload)?.into_owned();
        self.call(|bus| async move {
            Ok(Event::Message(bus.request(&it.topic, it.payload(), timeout).await?))
        })
    }

    fn request_many(
        &self,
        subject: &str,
        payload: &Bound<'_, PyAny>,
        timeout: Duration,
    ) -> CallResult {
        let (runtime, it) = (self.builder.runtime, Outgoing::new(subject, payload)?.into_owned());
        self.call(|bus| async move {
            Ok(Reader::open(runtime, bus.request_many(&it.topic, it.payload(), timeout).await?))
        })
    }

    fn publish_with_reply(
        &self,
        subject: &str,
        payload: &Bound<'_, PyAny>,
        inbox: String,
    ) -> CallResult {
        let it = Outgoing::new(subject, payload)?.into_owned();
        self.call(|bus| async move {
            Ok(bus.publish_with_reply(&it.topic, it.payload(), &inbox).await?)
        })
    }

    fn subscribe(&self, filters: Vec<String>, queue: Option<String>) -> CallResult {
        let runtime = self.builder.runtime;
        self.builder.call(|it| async move {
            let subscriber = match queue {
                Some(queue) => it.subscribe_queue(&queue, filters).await?,
                None => it.subscribe(filters).await?,
            };
            Ok(SharedSource::split(runtime, subscriber, Filters))
        })
    }

    fn inbox(&self) -> CallResult {
        let runtime = self.builder.runtime;
        self.builder.call(|it| async move {
            let subscriber = it.inbox().await?;
            let subject =
                Arc::new(Mutex::new(subscriber.inbox_subject().unwrap_or_default().into()));
            let inbox = Inbox { subscriber, subject: subject.clone() };
            Ok(SharedSource::split(runtime, inbox, |_| InboxSubject(subject)))
        })
    }

    fn certified_sender(&self, name: &str, settings: SenderSettings) -> CallResult {
        self.builder.call(|it| settings.connect(self.builder.runtime, it.certified_sender(name)))
    }

    fn certified_listener(
        &self,
        name: &str,
        filters: Vec<String>,
        ledger: Option<PathBuf>,
        is_explicit: bool,
    ) -> CallResult {
        let runtime = self.builder.runtime;
        self.builder.call(|it| {
            let it = it.certified_listener(name).explicit(is_explicit);
            let it = set(it, ledger, |it, directory| it.ledger(directory));
            async move { Ok(SharedSource::split(runtime, it.subscribe(filters).await?, Confirmer)) }
        })
    }

    fn join(&self, group: String, settings: GroupSettings) -> CallResult {
        let runtime = self.builder.runtime;
        self.builder.call(|it| async move {
            let member = settings.apply(it.group(&group)).join().await?;
            let activity = Box::new(member.activity());
            Ok(SharedSource::split(runtime, member, |it| Membership(it, activity)))
        })
    }

    fn monitor(&self, group: String) -> CallResult {
        let runtime = self.builder.runtime;
        self.builder
            .call(|it| async move { Ok(Reader::open(runtime, it.group(&group).monitor().await?)) })
    }
}

impl Source for Subscriber {
    type Event = Event;

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        self.next().await.map(Some)
    }

    #[inline]
    fn next_buffered(&mut self, py: Python<'_>) -> Option<Converted> {
        self.next_in_batch().map(|it| BusMessage::from(it).into_py_any(py))
    }

    async fn close(self, is_clean: bool) -> Result<(), Error> {
        if is_clean {
            self.close().await;
        }
        Ok(())
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Filters(ProcessLocal<Arc<SharedSource<Subscriber>>>);

#[pymethods]
impl Filters {
    fn add(&self, filters: Vec<String>) -> CallResult {
        self.0.call(|it| async move { Ok(it.lock().await?.add_filters(filters).await?) })
    }

    fn remove(&self, filters: Vec<String>) -> CallResult {
        self.0.call(|it| async move { Ok(it.lock().await?.remove_filters(filters).await?) })
    }
}

/// Keeps its subject where it can be read while another thread waits for a message.
struct Inbox {
    subscriber: Subscriber,
    subject: Arc<Mutex<String>>,
}

impl Source for Inbox {
    type Event = Event;

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        let event = self.subscriber.next().await?;
        let mut subject = self.subject.lock().unwrap_or_else(PoisonError::into_inner);
        self.subscriber.inbox_subject().unwrap_or_default().clone_into(&mut subject);
        Ok(Some(event))
    }

    fn next_buffered(&mut self, py: Python<'_>) -> Option<Converted> {
        self.subscriber.next_buffered(py)
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct InboxSubject(Arc<Mutex<String>>);

#[pymethods]
impl InboxSubject {
    fn get(&self) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Source for Replies {
    type Event = Event;

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        self.next().await
    }
}

impl Source for Member {
    type Event = group::Event;

    async fn next(&mut self) -> Result<Option<group::Event>, Error> {
        self.next().await.map(Some)
    }

    async fn close(self, _: bool) -> Result<(), Error> {
        self.leave().await;
        Ok(())
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Membership(ProcessLocal<Arc<SharedSource<Member>>>, Box<dyn Fn() -> bool + Send + Sync>);

#[pymethods]
impl Membership {
    fn is_active(&self) -> Result<bool, CallError> {
        Ok(self.0.get().map(|_| self.1())?)
    }

    fn set_weight(&self, weight: u32) -> CallResult {
        self.0.call(|it| async move { it.lock().await.map(|it| it.set_weight(weight)) })
    }
}

impl Source for Monitor {
    type Event = Vec<MemberInfo>;

    async fn next(&mut self) -> Result<Option<Vec<MemberInfo>>, Error> {
        self.next().await.map(Some)
    }
}
