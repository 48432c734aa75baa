//! The Python binding for a stream's subscriber: the range that it reads, and its controls, such as
//! pause and commit.

use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tp_client::blocking::{ProcessLocal, set};
use tp_client::{Bookmark, Error, Event, Position, Start, Subscriber, SubscriberBuilder};

use crate::call::{CallResult, StartCall};
use crate::convert::{Converted, Direct};
use crate::error::CallError;
use crate::message::Message;
use crate::payload::Time;
use crate::reader::{SharedSource, Source};

#[derive(FromPyObject)]
enum Endpoint {
    Text(String),
    Position(i128),
    Time(Time),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Range {
    filters: Vec<String>,
    start: Option<Endpoint>,
    last: Option<u64>,
    day: Option<String>,
    between: Option<(Time, Time)>,
    until: Option<Endpoint>,
    direct: bool,
    timeout: Option<Duration>,
}

impl Range {
    /// Whether it asks for a range of header times, from wherever those are kept.
    pub fn reaches_archive(&self) -> bool {
        self.between.is_some() && self.start.is_none() && self.day.is_none()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub fn apply(self, builder: SubscriberBuilder) -> Result<SubscriberBuilder, CallError> {
        let start = match (self.start, self.last) {
            (Some(_), Some(_)) => {
                return Err(CallError::invalid("give start or last, and not both"));
            }
            (None, last) => last.map(Start::Last),
            (Some(Endpoint::Position(number)), _) => Some(Start::Position(position(number)?)),
            (Some(Endpoint::Time(time)), _) => Some(Start::Time(time.0)),
            (Some(Endpoint::Text(word)), _) => Some(match &*word {
                "earliest" => Start::Earliest,
                "latest" => Start::Latest,
                "roll" => Start::LastRoll,
                "snapshot" => Start::Snapshot,
                _ => Start::Bookmark(word.parse().map_err(|_| {
                    let choices =
                        "'earliest', 'latest', 'roll', 'snapshot', a position, a datetime or a bookmark";
                    CallError::invalid(format_args!("start cannot be {word:?}; give {choices}"))
                })?),
            }),
        };
        let day = self.day.map(|it| it.parse().map(Start::Day)).transpose();
        let start = match (start, day.map_err(CallError::invalid)?) {
            (Some(_), Some(_)) => return Err(CallError::invalid("a day is a start of its own")),
            (start, day) => start.or(day),
        };
        let builder = set(builder, self.between, |it, (from, until)| it.between(from.0, until.0));
        let builder = builder.filters(self.filters).direct(self.direct);
        let builder = set(builder, start, |it, start| it.start(start));
        let builder = set(builder, self.timeout, |it, timeout| it.timeout(timeout));
        Ok(match self.until {
            None => builder,
            Some(Endpoint::Position(number)) => builder.until(position(number)?),
            Some(Endpoint::Time(time)) => builder.until_time(time.0),
            Some(Endpoint::Text(word)) if word == "end" => builder.until_end(true),
            Some(Endpoint::Text(word)) => {
                let why = format!("until cannot be {word:?}; give 'end', a position or a datetime");
                return Err(CallError::invalid(why));
            }
        })
    }
}

fn position(number: i128) -> Result<Position, CallError> {
    let position = u64::try_from(number).ok().and_then(Position::new);
    position
        .ok_or_else(|| CallError::invalid(format!("{number} is no position; they count from 1")))
}

impl Source for Subscriber {
    type Event = Event;

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        self.next().await
    }

    #[inline]
    fn next_buffered(&mut self, py: Python<'_>) -> Option<Converted> {
        self.next_in_batch().map(|it| Message::from(it).into_py_any(py))
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct SubscriberControl(pub ProcessLocal<Arc<SharedSource<Subscriber>>>);

#[pymethods]
impl SubscriberControl {
    fn pause(&self) -> CallResult {
        self.0.call(|it| async move { Ok(it.lock().await?.pause()) })
    }

    fn resume(&self) -> CallResult {
        self.0.call(|it| async move { Ok(it.lock().await?.resume()) })
    }

    fn set_filters(&self, filters: Vec<String>) -> CallResult {
        self.0.call(|it| async move { Ok(it.lock().await?.set_filters(filters)?) })
    }

    fn bookmark(&self) -> CallResult {
        self.0.call(|it| async move { Ok(Direct(it.lock().await?.bookmark().to_string())) })
    }

    fn commit(&self, bookmark: Option<&str>) -> CallResult {
        let bookmark =
            bookmark.map(str::parse::<Bookmark>).transpose().map_err(CallError::invalid)?;
        self.0.call(|it| async move {
            let subscriber = it.lock().await?;
            Ok(match bookmark {
                Some(bookmark) => subscriber.commit_at(bookmark).await,
                None => subscriber.commit().await,
            }?)
        })
    }
}
