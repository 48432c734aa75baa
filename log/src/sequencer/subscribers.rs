//! Resolves a subscriber's requested start, such as a position, time or bookmark, to a log cursor.

use tp_proto::position::{Bookmark, Cursor};
use tp_proto::wire::{Code, Refusal, Start};

use super::Sequencer;

impl Sequencer {
    /// Resolves a start in a log whose visible part stops at `end`. It also returns the reason for
    /// a reset, if the start is a bookmark that is not in this log's history.
    ///
    /// Some kinds of start need the records themselves, so the cursor is only where to search from:
    /// forwards for a time or a day, and backwards for the last N.
    pub fn locate(
        &self,
        start: Start,
        name: Option<&str>,
        end: Cursor,
    ) -> Result<(Cursor, Option<String>), Refusal> {
        let cursor = match start {
            Start::Earliest | Start::Snapshot | Start::Day(_) => self.oldest(),
            Start::Latest | Start::Last(_) => end,
            Start::LastRoll => self.state.last_roll,
            // The start of the newest segment whose predecessors were all logged before `time`. If
            // retention has removed it, its start is unknown, so this is the stream's very start.
            Start::Time(time) => {
                let header = self.segments.headers().rfind(|it| it.logged < time);
                header.map_or(Cursor::START, |it| it.start)
            }
            Start::Committed => {
                let name = name.ok_or_else(|| Code::INVALID.because("that start needs a name"))?;
                self.committed_at(name).unwrap_or(self.oldest())
            }
            Start::Position(position) if position > self.head().next => {
                return Err(Code::INVALID.because(format!(
                    "position {position} is beyond the end of the stream, whose next position \
                     is {}; start there or earlier",
                    self.head().next
                )));
            }
            Start::Position(position) => Cursor::at(position),
            Start::Bookmark(bookmark) => return Ok(self.check_bookmark(&bookmark)),
            _ => return Err(Code::INVALID.because("this worker does not know that kind of start")),
        };
        Ok((cursor, None))
    }

    pub(super) fn check_bookmark(&self, bookmark: &Bookmark) -> (Cursor, Option<String>) {
        let reset = |cursor, why: &str| (cursor, Some(why.to_owned()));
        if bookmark.stream != self.stream() {
            return reset(self.oldest(), "the stream's log has been wiped or replaced");
        }
        match self.state.end_of_epoch(bookmark) {
            Some(end) if bookmark.cursor <= end => (bookmark.cursor, None),
            Some(end) => reset(end, "the log has lost messages that were delivered from it"),
            None => reset(
                self.oldest(),
                "the log does not know the run that the bookmark is from; it may be a backup",
            ),
        }
    }
}
