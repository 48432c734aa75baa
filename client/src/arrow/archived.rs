//! Puts the rows of a stream's archive before those of its log, for a read between two times.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tp_proto::days::{ArchivedDay, Between, DayList};
use tp_table::archive::{Found, Query, read_between};

use super::BatchReader;
use crate::error::{invalid, runtime_gone};
use crate::{Admin, Error, ErrorKind, Event, Gap, Position};

impl BatchReader {
    /// Makes the first batch begin with the rows in the subscriber's [range of
    /// times](crate::SubscriberBuilder::between) that the archive has from before its start. Call it
    /// first. This needs the feature `archive`.
    ///
    /// The archive is read from `path`, or else from where its node has it. Days that cannot be read
    /// there are an error that names them, or are gaps if those are allowed.
    pub async fn include_archive(
        &mut self,
        admin: &mut Admin,
        path: Option<&Path>,
    ) -> Result<(), Error> {
        if self.has_read {
            return Err(invalid("call `include_archive` once, and before the first batch"));
        }
        let (list, times, start) = self.list_days(admin).await?;
        let Some(path) = path.map(Path::to_owned).or(list.archive.as_ref().map(PathBuf::from))
        else {
            return self.report_missing(
                &list,
                &Found::default(),
                "the stream no longer has `archive`",
            );
        };
        let (asked, filters) =
            (self.subscriber.filters().to_vec(), self.subscriber.reader.filters.clone());
        let query = Query { times, asked, filters, history: list.history.clone(), start };
        // The reader keeps its own collector until this one is full, in case the call is cancelled.
        let (mut collector, root) = (self.options.collector()?, path.clone());
        let reading = move || (read_between(&root, &query, &mut collector), collector);
        let (found, collector) =
            tokio::task::spawn_blocking(reading).await.map_err(|_| runtime_gone())?;
        let found = found.map_err(invalid)?;
        let lacks = || format!("{} lacks them", path.display());
        let cause = found.problem.clone().unwrap_or_else(lacks);
        self.report_missing(&list, &found, &cause)?;
        (self.collector, self.has_read) = (collector, true);
        Ok(())
    }

    /// In place of that, only checks that the log has all the days that the range of times needs.
    pub async fn check_archive(&mut self, admin: &mut Admin) -> Result<(), Error> {
        let (list, ..) = self.list_days(admin).await?;
        self.report_missing(&list, &Found::default(), "a read in batches does not take the archive")
    }

    async fn list_days(
        &mut self,
        admin: &mut Admin,
    ) -> Result<(DayList, Between, Position), Error> {
        let times = self.subscriber.reader.between;
        let times =
            times.ok_or_else(|| invalid("the archive is read between two times; give those"))?;
        Ok((admin.day_list().await?, times, self.subscriber.bookmark().next()))
    }

    fn report_missing(&mut self, list: &DayList, found: &Found, cause: &str) -> Result<(), Error> {
        let start = self.subscriber.bookmark().next();
        let Some(times) = self.subscriber.reader.between else { return Ok(()) };
        let is_missing = |positions: &Range<Position>| {
            let reach = |at, it: &Range<Position>| if it.contains(&at) { it.end } else { at };
            found.covered.iter().fold(positions.start, reach) < positions.end
        };
        let positions = |day: &ArchivedDay| day.first..day.next.min(start);
        let days = list.archived_before(start).filter(|it| times.overlaps(it.earliest, it.latest));
        let days = Vec::from_iter(days.filter(|day| is_missing(&positions(day))));
        let lost = list.unarchived_losses(times.from).into_iter().filter(is_missing);
        let all = days.iter().map(|day| positions(day)).chain(lost).chain(found.holes.clone());
        let gaps = Vec::from_iter(all.map(|it| Gap { first: it.start, last: it.end.minus(1) }));
        let Some(gap) = gaps.first().filter(|_| !self.options.allow_gaps) else {
            self.new_losses.extend(gaps.into_iter().map(Event::Gap));
            return Ok(());
        };
        let mut dates = Vec::from_iter(days.iter().map(|day| day.date.to_string()));
        dates.dedup();
        Err(ErrorKind::Lost.because(match dates.is_empty() {
            true => format!("{gap}, and no archive has them; ask for later times, or allow gaps"),
            false => format!(
                "the log no longer has {}, and {cause}; read where the archive is, or allow gaps",
                dates.join(", ")
            ),
        }))
    }
}
