//! Puts the rows of a stream's archive before those of its log, for a read between two times.

use std::path::{Path, PathBuf};

use tp_proto::days::{ArchivedDay, Between, DayList};
use tp_table::archive::{Query, read_between};
use tp_table::arrow::BatchCollector;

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
        let (list, times, start) = self.list_days(admin).await?;
        let Some(path) = path.map(Path::to_owned).or(list.archive.as_ref().map(PathBuf::from))
        else {
            return self.report_missing(&list, &[], "the stream no longer has `archive`");
        };
        let (asked, filters) =
            (self.subscriber.filters().to_vec(), self.subscriber.reader.filters.clone());
        let query = Query { times, asked, filters, history: list.history.clone(), start };
        let spare = BatchCollector::new(&[], None).map_err(invalid)?;
        let (mut collector, root) = (std::mem::replace(&mut self.collector, spare), path.clone());
        let reading = move || (read_between(&root, &query, &mut collector), collector);
        let (found, collector) =
            tokio::task::spawn_blocking(reading).await.map_err(|_| runtime_gone())?;
        self.collector = collector;
        let found = found.map_err(invalid)?;
        let cause = found.problem.unwrap_or_else(|| format!("{} lacks them", path.display()));
        self.report_missing(&list, &found.covered, &cause)
    }

    /// In place of that, only checks that the log has all the days that the range of times needs.
    pub async fn check_archive(&mut self, admin: &mut Admin) -> Result<(), Error> {
        let (list, ..) = self.list_days(admin).await?;
        self.report_missing(&list, &[], "a read in batches does not take the archive")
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

    /// `covered` has the positions, in order, for which the archive has given what it has.
    fn report_missing(
        &mut self,
        list: &DayList,
        covered: &[std::ops::Range<Position>],
        cause: &str,
    ) -> Result<(), Error> {
        let (times, start) = (self.subscriber.reader.between, self.subscriber.bookmark().next());
        let is_missing = |day: &&ArchivedDay| {
            let reach = |at: Position, it: &std::ops::Range<Position>| {
                if it.contains(&at) { it.end } else { at }
            };
            times.is_some_and(|it| it.overlaps(day.earliest, day.latest))
                && covered.iter().fold(day.first, reach) < day.next.min(start)
        };
        let missing = Vec::from_iter(list.archived_before(start).filter(is_missing));
        if missing.is_empty() || self.options.allow_gaps {
            let gap =
                |day: &&ArchivedDay| Gap { first: day.first, last: day.next.min(start).minus(1) };
            self.new_losses.extend(missing.iter().map(gap).map(Event::Gap));
            return Ok(());
        }
        let mut dates = Vec::from_iter(missing.iter().map(|day| day.date.to_string()));
        dates.dedup();
        Err(ErrorKind::Lost.because(format_args!(
            "the log no longer has {}, and {cause}; read where the archive is, or allow gaps",
            dates.join(", ")
        )))
    }
}
