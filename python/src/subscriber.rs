//! A stream's subscriber: where it starts and ends, and what changes its course.

use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tp_client::{Bookmark, Error, Event, Position, Start, Subscriber, SubscriberBuilder};

use crate::call::Call;
use crate::client::set;
use crate::failure::Failure;
use crate::give::{Given, Plain};
use crate::home::Owned;
use crate::message::Message;
use crate::reader::{Shared, Source};
use crate::values::Time;

#[derive(FromPyObject)]
enum Place {
    RouteMessage(String),
    Position(i128),
    Time(Time),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Range {
    filters: Vec<String>,
    start: Option<Place>,
    last: Option<u64>,
    until: Option<Place>,
    direct: bool,
    timeout: Option<Duration>,
}

impl Range {
    pub fn apply(self, builder: SubscriberBuilder) -> Result<SubscriberBuilder, Failure> {
        let start = match (self.start, self.last) {
            (Some(_), Some(_)) => return Err(Failure::invalid("give start or last, and not both")),
            (None, last) => last.map(Start::Last),
            (Some(Place::Position(number)), _) => Some(Start::Position(position(number)?)),
            (Some(Place::Time(time)), _) => Some(Start::Time(time.0)),
            (Some(Place::RouteMessage(word)), _) => Some(match &*word {
                "earliest" => Start::Earliest,
                "latest" => Start::Latest,
                "roll" => Start::LastRoll,
                _ => Start::Bookmark(word.parse().map_err(|_| {
                    let choices =
                        "'earliest', 'latest', 'roll', a position, a datetime or a bookmark";
                    Failure::invalid(format_args!("start cannot be {word:?}; give {choices}"))
                })?),
            }),
        };
        let builder = set(builder.filters(self.filters).direct(self.direct), start, |it, start| {
            it.start(start)
        });
        let builder = set(builder, self.timeout, |it, timeout| it.timeout(timeout));
        Ok(match self.until {
            None => builder,
            Some(Place::Position(number)) => builder.until(position(number)?),
            Some(Place::Time(time)) => builder.until_time(time.0),
            Some(Place::RouteMessage(word)) if word == "end" => builder.until_end(true),
            Some(Place::RouteMessage(word)) => {
                let choices = "'end', a position or a datetime";
                return Err(Failure::invalid(format_args!(
                    "until cannot be {word:?}; give {choices}"
                )));
            }
        })
    }
}

fn position(number: i128) -> Result<Position, Failure> {
    let position = u64::try_from(number).ok().and_then(Position::new);
    position
        .ok_or_else(|| Failure::invalid(format_args!("{number} is no position; they count from 1")))
}

impl Source for Subscriber {
    type Event = Event;

    async fn next(&mut self) -> Result<Option<Event>, Error> {
        self.next().await
    }

    #[inline]
    fn next_at_hand(&mut self, py: Python<'_>) -> Option<Given> {
        self.next_in_batch().map(|it| Message::from(it).into_py_any(py))
    }
}

#[pyclass(frozen, module = "tpo._native")]
pub struct Course(pub Owned<Arc<Shared<Subscriber>>>);

#[pymethods]
impl Course {
    fn pause(&self) -> Result<Call, Failure> {
        self.0.call(|it| async move { Ok(it.turn().await?.pause()) })
    }

    fn resume(&self) -> Result<Call, Failure> {
        self.0.call(|it| async move { Ok(it.turn().await?.resume()) })
    }

    fn set_filters(&self, filters: Vec<String>) -> Result<Call, Failure> {
        self.0.call(|it| async move { Ok(it.turn().await?.set_filters(filters)?) })
    }

    fn bookmark(&self) -> Result<Call, Failure> {
        self.0.call(|it| async move { Ok(Plain(it.turn().await?.bookmark().to_string())) })
    }

    fn commit(&self, bookmark: Option<&str>) -> Result<Call, Failure> {
        let bookmark =
            bookmark.map(str::parse::<Bookmark>).transpose().map_err(Failure::invalid)?;
        self.0.call(|it| async move {
            let subscriber = it.turn().await?;
            Ok(match bookmark {
                Some(bookmark) => subscriber.commit_at(bookmark).await,
                None => subscriber.commit().await,
            }?)
        })
    }
}
