//! The public [`Admin`] handle, which lists a stream's tables and topics, lists and changes its dedup
//! groups and named subscribers, and rolls it to a new day.

use std::fmt;
use std::time::Duration;

use tp_proto::admin::{AdminRequest, AdminResponse, NameStats, TopicStats};
use tp_proto::stats::GroupStats;
use tp_proto::subject::check_name;
use tp_proto::table::Catalog;

use crate::admin_connection::AdminConnection;
use crate::dialer::Dialer;
use crate::error::{broken_protocol, invalid};
use crate::subscriber::check_filters;
use crate::{Client, Date, Error, ErrorKind, Position, Table, Timestamp, Watermark};

/// Administers one stream. [`Client::admin`] makes it, and it connects when first used.
///
/// What a method reports or changes is on disk by the time that it returns.
///
/// ```no_run
/// # async fn run(client: tp_client::Client) -> Result<(), tp_client::Error> {
/// let mut admin = client.admin("trades");
/// for named in admin.names().await? {
///     println!("{} is {} behind", named.name, named.lag);
/// }
/// admin.roll().await?;
/// # Ok(())
/// # }
/// ```
pub struct Admin(pub(crate) AdminConnection);

/// A dedup group. Its counts survive a restart of the worker, apart from `disagreements`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DedupGroup {
    /// The group's name.
    pub name: String,
    /// Whether ids count within an origin and topic, rather than within an origin.
    pub per_topic: bool,
    /// How many watermarks it has.
    pub watermarks: u64,
    /// How many ranges of skipped ids it remembers.
    pub skipped: u64,
    /// How many messages it dropped because it had them already.
    pub duplicates: u64,
    /// How many messages it stored from a range that had been skipped.
    pub late: u64,
    /// How many messages it dropped without being able to tell whether it had them.
    pub unverifiable: u64,
    /// How many of the duplicates differed from the stored message, since the worker started.
    pub disagreements: u64,
}

/// A topic that has messages in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// The subject.
    pub name: String,
    /// How many of its messages the log has.
    pub messages: u64,
    /// The position of its last value. That is its last message, unless a later one came late.
    pub position: Position,
    /// The header time of its last value.
    pub time: Timestamp,
}

/// A named subscriber's committed position.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedSubscriber {
    /// The name that it subscribes under.
    pub name: String,
    /// The position that it would start from.
    pub next: Position,
    /// How many positions lie between there and the end.
    pub lag: u64,
    /// When it last committed.
    pub updated: Timestamp,
    /// Whether the name is in use.
    pub is_connected: bool,
}

/// The result of [`Admin::roll`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rolled {
    /// Which of the stream's rolls it was.
    pub number: u64,
    /// The position of the new day's first message.
    pub next: Position,
}

/// The day that a stream with a schedule is in.
#[derive(Clone, Copy, Debug)]
pub struct OpenDay {
    /// The date that its roll will have.
    pub date: Date,
    /// The number of the roll that began it, or 0.
    pub roll: u64,
    /// The oldest position on disk.
    pub oldest: Position,
}

impl Admin {
    pub(crate) fn new(client: Client, stream: &str) -> Self {
        Self(AdminConnection::new(Dialer::new(client, stream.to_owned(), false), None))
    }

    /// How long a call may wait for an absent worker. By default there is no limit.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = Some(timeout);
        self
    }

    /// Lists the tables that the stream's log has, of those that this user's grants reach.
    pub async fn tables(&mut self) -> Result<Vec<Table>, Error> {
        Ok(self.0.tables().await?.tables().cloned().collect())
    }

    /// The same, with what the log knows of their past.
    #[doc(hidden)]
    pub async fn catalog(&mut self) -> Result<Catalog, Error> {
        self.0.tables().await
    }

    /// Lists the topics that match any of `filters`, such as `[">"]`, sorted by name. It has only
    /// those that this user may subscribe to.
    pub async fn topics<T: AsRef<str>>(
        &mut self,
        filters: impl IntoIterator<Item = T>,
    ) -> Result<Vec<Topic>, Error> {
        let filters: Vec<String> = filters.into_iter().map(|it| it.as_ref().to_owned()).collect();
        check_filters(&filters, &[])?;
        let (_, pages) = self.0.call_with_pages(AdminRequest::ListTopics(filters)).await?;
        Ok(sorted_topics(pages.topics))
    }

    /// Makes [`Self::topics`] fail, and not list more than this many.
    #[doc(hidden)]
    #[must_use]
    pub fn max_topics(mut self, count: usize) -> Self {
        self.0.max_topics = count;
        self
    }

    /// Finds who published the message at a position. On a node with users, asking about another
    /// user's message needs `admin` or `monitor`.
    pub async fn publisher_at(
        &mut self,
        position: Position,
    ) -> Result<crate::PublisherInfo, Error> {
        match self.0.call(AdminRequest::FindPublisher(position)).await? {
            AdminResponse::Publisher(sender) => Ok(*sender),
            _ => Err(wrong_response()),
        }
    }

    /// Lists the stream's dedup groups, sorted by name.
    pub async fn groups(&mut self) -> Result<Vec<DedupGroup>, Error> {
        let AdminResponse::Groups(groups) = self.0.call(AdminRequest::ListGroups).await? else {
            return Err(wrong_response());
        };
        let mut groups: Vec<_> = groups.into_iter().map(group).collect();
        groups.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }

    /// Lists a group's watermarks, sorted by origin and topic. An unknown group is
    /// [`NotFound`](crate::ErrorKind::NotFound).
    pub async fn watermarks(&mut self, group: &str) -> Result<Vec<Watermark>, Error> {
        let request = AdminRequest::ListWatermarks(checked("group", group)?);
        let mut watermarks = self.0.call_with_pages(request).await?.1.watermarks;
        watermarks.sort_unstable_by(|a, b| (&a.origin, &a.topic).cmp(&(&b.origin, &b.topic)));
        Ok(watermarks.into_iter().map(Watermark::from_wire).collect())
    }

    /// Clears a group's watermarks, or those of one origin, so that their ids are accepted again.
    /// Returns how many there were. If the response is lost, the error is
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    pub async fn reset_group(&mut self, group: &str, origin: Option<&str>) -> Result<u64, Error> {
        let group = checked("group", group)?;
        let origin = origin.map(|origin| checked("origin", origin)).transpose()?;
        match self.0.call(AdminRequest::ResetGroup { group, origin }).await? {
            AdminResponse::Cleared(count) => Ok(count),
            _ => Err(wrong_response()),
        }
    }

    /// Lists the stream's named subscribers, sorted by name.
    pub async fn names(&mut self) -> Result<Vec<NamedSubscriber>, Error> {
        let AdminResponse::Names(names) = self.0.call(AdminRequest::ListNames).await? else {
            return Err(wrong_response());
        };
        let mut names: Vec<_> = names.into_iter().map(named_subscriber).collect();
        names.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(names)
    }

    /// Forgets a named subscriber. While it is connected, this is [`NameInUse`](crate::ErrorKind::NameInUse).
    pub async fn remove_name(&mut self, name: &str) -> Result<(), Error> {
        match self.0.call(AdminRequest::RemoveName(checked("name", name)?)).await? {
            AdminResponse::Done => Ok(()),
            _ => Err(wrong_response()),
        }
    }

    #[doc(hidden)]
    pub async fn open_day(&mut self) -> Result<OpenDay, Error> {
        match self.0.call(AdminRequest::OpenDay).await? {
            AdminResponse::OpenDay { date, roll, oldest, .. } => {
                Ok(OpenDay { date: date.parse().map_err(broken_protocol)?, roll, oldest })
            }
            _ => Err(wrong_response()),
        }
    }

    /// The name of the zone of the stream's `roll`, if it has one.
    #[doc(hidden)]
    pub async fn roll_zone(&mut self) -> Result<Option<String>, Error> {
        match self.0.call(AdminRequest::OpenDay).await {
            Ok(AdminResponse::OpenDay { zone, .. }) => Ok(zone),
            Ok(_) => Err(wrong_response()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Rolls if the open day has this date, and does nothing if that has ended.
    #[doc(hidden)]
    pub async fn end_day(&mut self, date: &str) -> Result<(), Error> {
        self.0.call(AdminRequest::EndDay(date.into())).await.map(drop)
    }

    /// Ends the day now. A retry would roll twice, so if the response is lost, the error is
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    pub async fn roll(&mut self) -> Result<Rolled, Error> {
        match self.0.call(AdminRequest::Roll).await? {
            AdminResponse::Rolled { number, next } => Ok(Rolled { number, next }),
            _ => Err(wrong_response()),
        }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("timeout", &self.0.timeout).finish_non_exhaustive()
    }
}

fn group(it: GroupStats) -> DedupGroup {
    DedupGroup {
        name: it.name,
        per_topic: it.per_topic,
        watermarks: it.watermarks,
        skipped: it.skipped,
        duplicates: it.duplicates,
        late: it.late,
        unverifiable: it.unverifiable,
        disagreements: it.disagreements,
    }
}

/// A topic that was removed and came back during the listing is in it twice.
fn sorted_topics(mut all: Vec<TopicStats>) -> Vec<Topic> {
    all.sort_unstable_by(|a, b| a.topic.cmp(&b.topic).then(b.position.cmp(&a.position)));
    all.dedup_by(|later, first| later.topic == first.topic);
    let topic = |TopicStats { topic, messages, position, time }| Topic {
        name: topic,
        messages,
        position,
        time,
    };
    all.into_iter().map(topic).collect()
}

fn named_subscriber(stats: NameStats) -> NamedSubscriber {
    let NameStats { name, next, lag, updated, connected } = stats;
    NamedSubscriber { name, next, lag, updated, is_connected: connected }
}

fn checked(what: &'static str, name: &str) -> Result<String, Error> {
    check_name(what, name.as_bytes()).map(str::to_owned).map_err(invalid)
}

pub(crate) fn wrong_response() -> Error {
    broken_protocol("it answered another question")
}
