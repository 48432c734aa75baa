//! Reads a stream's log files directly, for a replay on the worker's own host. The reads run on
//! blocking threads.

use std::path::PathBuf;

use tp_log::{Directory, LogError, Reader};
use tp_proto::position::{Cursor, StreamId};
use tp_proto::record::{Anchor, Record};

const READ_BYTES: usize = 1 << 20;

/// One connection's reader of the files. An error is reported to the worker, which then serves the
/// replay itself.
pub(super) struct LogFiles {
    path: Option<PathBuf>,
    stream: StreamId,
    /// Kept between reads, since it remembers where it was.
    reader: Option<Reader<Directory>>,
}

impl LogFiles {
    pub fn new(path: Option<PathBuf>, stream: StreamId) -> Self {
        Self { path, stream, reader: None }
    }

    /// Checks that these files are the worker's own, and not a copy that has diverged.
    pub async fn check(&mut self, anchor: Anchor) -> Result<(), String> {
        self.with_reader(move |reader| reader.check_anchor(anchor)).await
    }

    /// The next records after `from`, of which at least one ends beyond it.
    pub async fn read(&mut self, from: Cursor, until: Cursor) -> Result<Vec<Record>, String> {
        let records = self.with_reader(move |reader| reader.read(from, until, READ_BYTES)).await?;
        if records.iter().any(|record| record.envelope().end() > Some(from)) {
            Ok(records)
        } else {
            Err(format!("the files hold nothing at position {}", from.next))
        }
    }

    async fn with_reader<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Reader<Directory>) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, String> {
        let path = self.path.as_ref().ok_or("the log's path is not known")?;
        let fresh = || Reader::new(Directory::new(path.clone()), self.stream);
        let mut reader = self.reader.take().unwrap_or_else(fresh);
        let done = tokio::task::spawn_blocking(move || (work(&mut reader), reader)).await;
        let (result, reader) = done.map_err(|error| error.to_string())?;
        self.reader = Some(reader);
        result.map_err(|error| error.to_string())
    }
}
