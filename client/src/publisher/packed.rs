//! Publishes a run of messages that were encoded elsewhere, many for each taking of the lock.

use std::ops::Range;

use tp_proto::packed::Packed;

use super::Publisher;
use crate::shared_state::Pushed;
use crate::{PublishError, Table};

/// The background task waits for the lock meanwhile.
const MESSAGES_PER_LOCK: usize = 256;

impl Publisher {
    /// Buffers these rows of `table`, or with none, these encoded fields. It takes each out of the
    /// `range` once it is buffered, so an error concerns the first that is left.
    #[doc(hidden)]
    pub async fn publish_packed(
        &self,
        (messages, range): (&Packed, &mut Range<usize>),
        table: Option<&Table>,
        origin: &str,
    ) -> Result<(), PublishError> {
        range.end = range.end.min(messages.len());
        while range.start < range.end {
            self.shared
                .push_when_possible(|| self.push_run(messages, range, table, origin))
                .await?;
        }
        Ok(())
    }

    fn push_run(
        &self,
        messages: &Packed,
        range: &mut Range<usize>,
        table: Option<&Table>,
        origin: &str,
    ) -> Result<Pushed, PublishError> {
        let mut state = self.shared.lock();
        for message in range.clone().take(MESSAGES_PER_LOCK).filter_map(|it| messages.get(it)) {
            match state.push_packed(table, message, origin)? {
                Pushed::Joined => {}
                Pushed::Began => self.shared.work.notify_one(),
                refused => {
                    self.shared.work.notify_one();
                    return Ok(refused);
                }
            }
            range.start += 1;
        }
        Ok(Pushed::Joined)
    }
}
