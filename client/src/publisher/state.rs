//! What a publisher's callers share with its task. It encodes each message, as a row if a table owns
//! its topic, completes its header, and adds it to the window.

use tp_proto::batch::Entry;
use tp_proto::table::RowWriter;

use super::window::Window;
use crate::error::invalid;
use crate::shared_state::Pushed;
use crate::{Cell, Encoding, ErrorKind, Header, Payload, PublishError, Row, Table, Timestamp};

pub(super) struct PublisherState {
    pub window: Window,
    highest_id: u64,
    /// Where fields are encoded.
    scratch: Vec<u8>,
    rows: RowWriter,
}

/// A row that has been encoded for a table.
#[derive(Clone, Copy, Debug)]
pub struct EncodedRow<'a> {
    /// The table.
    pub table: &'a Table,
    /// The topic that the row's values make.
    pub topic: &'a str,
    /// Its bytes. If it has a time, the header must be given that.
    pub bytes: &'a [u8],
}

impl PublisherState {
    pub fn new(window: Window) -> Self {
        Self { window, highest_id: 0, scratch: Vec::new(), rows: RowWriter::default() }
    }

    #[inline]
    pub fn push(
        &mut self,
        topic: &str,
        payload: Payload<'_>,
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        let Self { window, highest_id, scratch, rows } = self;
        if let Some(table) = window.tables().owner(topic.as_bytes()) {
            match payload.write_row(rows, table, topic) {
                Ok(()) => {
                    let header = Header { time: rows.time.or(header.time), ..*header };
                    return add(window, highest_id, topic, (Encoding::ROW, &rows.bytes), &header);
                }
                // The worker may be away because it is starting again with that very column.
                Err(misfit) if misfit.is_unknown_column() && !window.is_open() => window.recheck(),
                Err(misfit) => return Err(PublishError::single(invalid(misfit))),
            }
        }
        let payload = payload.encode(scratch).map_err(|it| PublishError::single(invalid(it)))?;
        add(window, highest_id, topic, payload, header)
    }

    #[inline]
    pub fn push_cells(
        &mut self,
        table: &Table,
        cells: &[Cell<'_>],
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        let Self { window, highest_id, rows, .. } = self;
        rows.write(table, cells).map_err(|misfit| PublishError::single(invalid(misfit)))?;
        let header = Header { time: rows.time.or(header.time), ..*header };
        if window.takes(table, &rows.topic) {
            return add(window, highest_id, &rows.topic, (Encoding::ROW, &rows.bytes), &header);
        }
        let (topic, bytes) = (rows.topic.clone(), rows.bytes.clone());
        self.push_by_name(EncodedRow { table, topic: &topic, bytes: &bytes }, &header)
    }

    #[inline]
    pub fn push_encoded(
        &mut self,
        row: EncodedRow<'_>,
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        let Self { window, highest_id, .. } = self;
        match window.takes(row.table, row.topic) {
            true => add(window, highest_id, row.topic, (Encoding::ROW, row.bytes), header),
            false => self.push_by_name(row, header),
        }
    }

    /// Takes a row whose table is from another stream, or is newer or older than this one's.
    #[cold]
    fn push_by_name(
        &mut self,
        row: EncodedRow<'_>,
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        if self.window.is_open() && self.window.tables().owner(row.topic.as_bytes()).is_none() {
            let (name, topic) = (row.table.name(), row.topic);
            return Err(PublishError::single(invalid(format_args!(
                "no table of the stream owns {topic}, as table {name:?} did; see `tpo tables`"
            ))));
        }
        let fields = Row::new(row.table, row.bytes, header.time.unwrap_or_default()).to_fields();
        self.push(row.topic, (&fields).into(), header)
    }
}

/// The header must have its origin by now.
#[inline(always)]
fn add(
    window: &mut Window,
    highest_id: &mut u64,
    topic: &str,
    (encoding, payload): (Encoding, &[u8]),
    header: &Header<'_>,
) -> Result<Pushed, PublishError> {
    let id = match (header.id, window.group()) {
        (Some(id), _) => id,
        (None, Some(group)) => return Err(missing_id(group)),
        (None, None) => highest_id.saturating_add(1),
    };
    let (topic, origin) = (topic.as_bytes(), header.origin.unwrap_or_default().as_bytes());
    let time = header.time.unwrap_or_else(Timestamp::now);
    let pushed = window.push(&Entry { topic, origin, id, time, encoding, payload })?;
    if matches!(pushed, Pushed::Joined | Pushed::Began) {
        *highest_id = id.max(*highest_id);
    }
    Ok(pushed)
}

#[cold]
fn missing_id(group: &str) -> PublishError {
    PublishError::single(ErrorKind::Invalid.because(format_args!(
        "a message in dedup group {group:?} needs an id from its source, since a twin or a later \
         run must give the same message the same id; pass Header::new().id(..) to publish_with"
    )))
}
