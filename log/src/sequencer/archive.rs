//! Records how far the archive has got, and removes whole days on request.

use tp_proto::calendar::Date;
use tp_proto::days::{ArchivedDay, DayList, DaySpan, History};
use tp_proto::position::{Bookmark, Cursor, Position};
use tp_proto::wire::{Code, Refusal};

use super::Sequencer;
use crate::Now;
use crate::segment::TABLES_VERSION;
use crate::state::Change;

impl Sequencer {
    /// Adds what the state knows to the days that have been read from the files.
    pub fn day_list(&self, days: Vec<DaySpan>) -> DayList {
        let epochs = self.state.epochs.iter().map(|&(epoch, start)| (epoch, start.next)).collect();
        let oldest = self.segments.oldest();
        DayList {
            days,
            history: History { stream: self.stream(), epochs },
            removed_until: (oldest.start.next > Position::FIRST).then_some(oldest.logged),
            archive: self.settings.archive.as_ref().map(|path| path.display().to_string()),
            archived: self.state.archived.clone(),
        }
    }

    /// Records that the archive has every day up to `end`, of which `day` is the last.
    pub fn mark_archived(
        &mut self,
        end: &Bookmark,
        day: Option<ArchivedDay>,
        now: Now,
    ) -> Result<(), Refusal> {
        let reset = self.check_bookmark(end).1;
        let is_new = end.cursor > self.archived_end();
        let is_unended = is_new && end.cursor > self.state.last_roll;
        if self.settings.archive.is_none() || reset.is_some() || is_unended {
            return Err(Code::INVALID.because("that is no day of this log's archive"));
        }
        self.checked_archive = end.cursor.next;
        if !is_new {
            return Ok(());
        }
        let change = Change::Archived(end.cursor, day);
        if self.segments.tail.header.version < TABLES_VERSION {
            // The record needs a segment of the later version.
            self.state.change(&change, self.state.logged);
            self.rotate(now);
        }
        self.change(&change, now);
        Ok(())
    }

    fn archived_end(&self) -> Cursor {
        self.state.archived.as_ref().map_or(Cursor::START, |it| it.end)
    }

    /// Whether what the log lacks may be removed from its other copies. That is not so for segments
    /// that must have been deleted by hand.
    pub fn is_removal_intended(&self) -> bool {
        let is_archived = self.oldest().next <= self.archived_end().next;
        self.settings.may_expire() && (self.settings.archive.is_none() || is_archived)
    }

    /// The position from which the log must be kept for the archive's sake, if it has one.
    pub(super) fn unarchived(&self) -> Option<Position> {
        self.settings.archive.is_some().then_some(self.checked_archive)
    }

    /// Drops the oldest of these `days` for as long as they are `before` the date.
    pub fn trim(&mut self, days: &[DaySpan], before: Date) -> Result<(), Refusal> {
        if self.settings.replicas > 0 && !self.settings.may_expire() {
            return Err(Code::INVALID.because(
                "the standbys of a replicated stream remove nothing unless it has `retention` or \
                 `archive`; add one of those first",
            ));
        }
        let earlier = || days.iter().take_while(|day| day.date.is_some_and(|it| it < before));
        let is_lacking = |day: &&DaySpan| {
            !day.positions().is_empty() && self.unarchived().is_some_and(|it| it < day.end.next)
        };
        if let Some(date) = earlier().find(is_lacking).and_then(|day| day.date) {
            return Err(Code::INVALID.because(format!(
                "the archive lacks {date}, so nothing was removed; see `tpo status`, or trim only \
                 the days before that"
            )));
        }
        let end = earlier().last().map_or(Position::FIRST, |day| day.end.next);
        let durable = self.durable.anchor.segment;
        // The segment after a day's last begins at the day's end, and has its roll.
        let mut has_messages = self.oldest().next < end;
        let keep_from = self.segments.drop_oldest_while(|_, next| {
            std::mem::replace(&mut has_messages, next.start.next < end)
                && next.start.next <= end
                && next.number <= durable
        });
        self.keep_from = keep_from.or(self.keep_from);
        Ok(())
    }
}
