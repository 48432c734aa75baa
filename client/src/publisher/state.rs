//! What a publisher's callers share with its task. It encodes each message, as a row if a table owns
//! its topic, completes its header, and adds it to the window.

use tp_proto::batch::Entry;
use tp_proto::packed::PackedMessage;
use tp_proto::table::{QuickWriter, RowWriter};
use tp_proto::utf8;

use super::window::Window;
use crate::error::invalid;
use crate::shared_state::Pushed;
use crate::{
    Cell, Encoding, ErrorKind, Fields, Header, Payload, PublishError, Row, Table, Timestamp,
};

pub(super) struct PublisherState {
    pub window: Window,
    highest_id: u64,
    /// Where fields are encoded.
    scratch: Vec<u8>,
    rows: RowWriter,
    quick: QuickWriter,
    /// Where that writes.
    room: Box<[u8; QuickWriter::ROOM]>,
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
        let ((scratch, rows, quick), room) = (Default::default(), Box::new([0; _]));
        Self { window, highest_id: 0, scratch, rows, quick, room }
    }

    #[inline]
    pub fn push(
        &mut self,
        topic: &str,
        payload: Payload<'_>,
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        let Self { window, highest_id, scratch, rows, .. } = self;
        if let Some(table) = window.tables().owner(topic.as_bytes()) {
            match payload.write_row(rows, table, topic) {
                Ok(()) => {
                    let header = Header { time: rows.time.or(header.time), ..*header };
                    return add(
                        window,
                        highest_id,
                        topic.as_bytes(),
                        (Encoding::ROW, &rows.bytes),
                        &header,
                    );
                }
                // The worker may be away because it is starting again with that very column.
                Err(misfit) if misfit.is_unknown_column() && !window.is_open() => window.recheck(),
                Err(misfit) => return Err(PublishError::single(invalid(misfit))),
            }
        }
        let payload = payload.encode(scratch).map_err(|it| PublishError::single(invalid(it)))?;
        add(window, highest_id, topic.as_bytes(), payload, header)
    }

    #[inline]
    pub fn push_cells(
        &mut self,
        table: &Table,
        mut cells: &[Cell<'_>],
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        let Self { window, highest_id, quick, room, .. } = self;
        if cells.len() <= table.columns().len()
            && window.takes(table)
            && let Some(row) = quick.write(table, &mut cells, &mut **room)
        {
            let (bytes, topic) = room[..row.topic_end].split_at(row.row_end);
            let header = Header { time: row.time.or(header.time), ..*header };
            return add(window, highest_id, topic, (Encoding::ROW, bytes), &header);
        }
        self.push_unusual(table, cells, header)
    }

    #[inline(never)]
    fn push_unusual(
        &mut self,
        table: &Table,
        cells: &[Cell<'_>],
        header: &Header<'_>,
    ) -> Result<Pushed, PublishError> {
        let Self { window, highest_id, rows, .. } = self;
        rows.write(table, cells).map_err(|misfit| PublishError::single(invalid(misfit)))?;
        let header = Header { time: rows.time.or(header.time), ..*header };
        if window.takes(table) {
            return add(
                window,
                highest_id,
                rows.topic.as_bytes(),
                (Encoding::ROW, &rows.bytes),
                &header,
            );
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
        match window.takes(row.table) {
            true => {
                add(window, highest_id, row.topic.as_bytes(), (Encoding::ROW, row.bytes), header)
            }
            false => self.push_by_name(row, header),
        }
    }

    /// Takes a row of `table`, or with none, encoded fields.
    #[inline(always)]
    pub fn push_packed(
        &mut self,
        table: Option<&Table>,
        message: PackedMessage<'_>,
        origin: &str,
    ) -> Result<Pushed, PublishError> {
        let PackedMessage { topic, payload: bytes, meta } = message;
        let header = Header { origin: Some(origin), id: meta.id, time: meta.time };
        if table.is_some_and(|it| self.window.takes(it)) {
            let Self { window, highest_id, .. } = self;
            return add(window, highest_id, topic, (Encoding::ROW, bytes), &header);
        }
        let topic = utf8::text(topic).unwrap_or_default();
        match table {
            Some(table) => self.push_by_name(EncodedRow { table, topic, bytes }, &header),
            None => self.push(topic, Payload::encoded(Encoding::FIELDS, bytes), &header),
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
        let cells = Row::new(row.table, row.bytes, header.time.unwrap_or_default()).cells();
        // Without its nulls, a row also fits the table as it was before they were added.
        let given = row.table.columns().iter().zip(cells).filter(|it| it.1 != Cell::Null);
        let fields: Fields = given.map(|it| (it.0.name().to_owned(), it.1.to_value())).collect();
        self.push(row.topic, (&fields).into(), header)
    }
}

/// The header must have its origin by now.
#[inline(always)]
fn add(
    window: &mut Window,
    highest_id: &mut u64,
    topic: &[u8],
    (encoding, payload): (Encoding, &[u8]),
    header: &Header<'_>,
) -> Result<Pushed, PublishError> {
    let id = match (header.id, window.group()) {
        (Some(id), _) => id,
        (None, Some(group)) => return Err(missing_id(group)),
        (None, None) => highest_id.saturating_add(1),
    };
    let origin = header.origin.unwrap_or_default().as_bytes();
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
