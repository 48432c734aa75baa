//! The public [`Day`] type, and the part of [`Admin`] that lists and trims days.

use std::ops::Range;

use tp_proto::admin::{AdminRequest, AdminResponse};
use tp_proto::days::{ArchivedDay, DayList};

use crate::admin::wrong_response;
use crate::{Admin, Bookmark, Date, Error, Position};

/// What lies between two rolls. Rolls by hand can give several days one date.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Day {
    /// The date of the roll that ends it. The open day has none.
    pub date: Option<Date>,
    /// Its positions, less any that have been removed from a day that the log still has a part of.
    pub positions: Range<Position>,
    /// Whether the archive has it.
    pub is_archived: bool,
    /// Whether the log has it.
    pub is_in_log: bool,
}

impl Admin {
    /// Lists the days that the log has, oldest first. The last is the open day.
    pub async fn days(&mut self) -> Result<Vec<Day>, Error> {
        Ok(self.all_days().await?.into_iter().filter(|day| day.is_in_log).collect())
    }

    /// The same, after the days that only the archive has.
    pub async fn all_days(&mut self) -> Result<Vec<Day>, Error> {
        let list = self.day_list().await?;
        let removed = list.archived_before(list.oldest()).filter(|day| day.next <= list.oldest());
        let removed = removed.map(|day| Day {
            date: Some(day.date),
            positions: day.first..day.next,
            is_archived: true,
            is_in_log: false,
        });
        let stored = list.days.iter().map(|day| Day {
            date: day.date,
            positions: day.positions(),
            is_archived: list.is_archived(day),
            is_in_log: true,
        });
        Ok(removed.chain(stored).collect())
    }

    /// Removes the days `before` this date from the log, and returns the positions that were removed.
    /// If the stream has an archive, it waits up to a minute for a check of that, and removes nothing
    /// unless all of those days are found there.
    pub async fn trim(&mut self, before: Date) -> Result<Range<Position>, Error> {
        match self.0.call(AdminRequest::Trim(before)).await? {
            AdminResponse::Trimmed(was, now) => Ok(was..now),
            _ => Err(wrong_response()),
        }
    }

    #[doc(hidden)]
    pub async fn day_list(&mut self) -> Result<DayList, Error> {
        match self.0.call(AdminRequest::ListDays).await? {
            AdminResponse::Days(list) => Ok(*list),
            _ => Err(wrong_response()),
        }
    }

    /// It takes the connection, since one whose wait is abandoned is of no more use.
    #[doc(hidden)]
    pub async fn await_trim(mut self) -> Result<(), Error> {
        self.0.call(AdminRequest::AwaitTrim).await.map(drop)
    }

    #[doc(hidden)]
    pub async fn mark_archived(
        &mut self,
        end: Bookmark,
        day: Option<ArchivedDay>,
    ) -> Result<(), Error> {
        self.0.call(AdminRequest::MarkArchived(end, day)).await.map(drop)
    }
}
