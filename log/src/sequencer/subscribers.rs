//! Where subscribers begin.

use tp_proto::position::{Bookmark, Cursor};
use tp_proto::wire::{Code, Refusal, Start};

use super::Sequencer;

impl Sequencer {
    /// Finds a start in a log whose visible part stops at `end`. With the cursor comes the reason
    /// for a reset, if the start is a bookmark that this log cannot vouch for.
    pub fn locate(&self, start: Start, end: Cursor) -> Result<(Cursor, Option<String>), Refusal> {
        let cursor = match start {
            Start::Earliest => self.oldest(),
            Start::Latest => end,
            Start::Position(position) if position > self.head().next => {
                return Err(Code::INVALID.because(format!(
                    "position {position} is beyond the end of the stream, whose next position \
                     is {}; start there or earlier",
                    self.head().next
                )));
            }
            Start::Position(position) => Cursor::at(position),
            Start::Bookmark(bookmark) => return Ok(self.vouch(&bookmark)),
            _ => return Err(Code::INVALID.because("this worker does not know that kind of start")),
        };
        Ok((cursor, None))
    }

    fn vouch(&self, bookmark: &Bookmark) -> (Cursor, Option<String>) {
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
