//! Converts a stored batch's rows to named fields for the bus, which knows no tables, and back.

use super::{Catalog, Row, RowWriter, TableFinder};
use crate::batch::{BatchBuilder, BatchDecoder, Encoding, Entry, Slot};
use crate::position::Position;
use crate::record::{Envelope, Kind, Record};

/// Gives a whole record as one or more that cover the same positions, with fields in place of rows.
/// Fields can be far larger than rows, so each part is made only when it is asked for.
pub fn rows_to_fields(catalog: Catalog, record: Record) -> impl Iterator<Item = Record> {
    let envelope = *record.envelope();
    let mut whole = (catalog.is_empty() || envelope.kind != Kind::Batch).then(|| record.clone());
    let (mut decoder, mut finder) = (BatchDecoder::default(), TableFinder::default());
    let (mut builder, mut fields) = (BatchBuilder::default(), Vec::new());
    let mut pending = whole.is_none().then(|| decoder.next(record.body()).ok()?).flatten();
    std::iter::from_fn(move || {
        let Some(first) = pending else { return whole.take() };
        while let Some(slot) = pending {
            let mut entry = slot.entry(record.body());
            if let Some(index) = finder.find(&catalog, envelope.position, &slot, record.body()) {
                let table = &catalog.declared()[usize::from(index)].table;
                fields.clear();
                Row::new(table, entry.payload, entry.time).encode_fields(&mut fields);
                entry = Entry { encoding: Encoding::FIELDS, payload: &fields, ..entry };
            }
            if !builder.has_room(entry.payload.len()) {
                break;
            }
            builder.push(&entry).ok()?;
            pending = decoder.next(record.body()).ok()?;
        }
        Some(finish(&mut builder, envelope, envelope.position.plus(first.offset.into())))
    })
}

/// Undoes [`rows_to_fields`] for one part. It is `None` if some fields are not a row after all.
pub fn fields_to_rows(catalog: &Catalog, record: Record) -> Option<Record> {
    let (envelope, batch) = (*record.envelope(), record.body());
    if catalog.is_empty() || envelope.kind != Kind::Batch {
        return Some(record);
    }
    let (mut decoder, mut finder) = (BatchDecoder::default(), TableFinder::default());
    let (mut builder, mut writer) = (BatchBuilder::default(), RowWriter::default());
    while let Some(slot @ Slot { encoding, .. }) = decoder.next(batch).ok()? {
        let mut entry = slot.entry(batch);
        if let Some(index) = finder.find(catalog, envelope.position, &slot, batch) {
            let (table, topic) = (&catalog.declared()[usize::from(index)].table, entry.topic);
            writer
                .write_payload(table, str::from_utf8(topic).ok()?, encoding, entry.payload)
                .ok()?;
            entry = Entry { encoding: Encoding::ROW, payload: &writer.bytes, ..entry };
        }
        builder.push(&entry).ok()?;
    }
    Some(finish(&mut builder, envelope, envelope.position))
}

fn finish(builder: &mut BatchBuilder, envelope: Envelope, position: Position) -> Record {
    let (body, count) = builder.finish();
    Record::new(Envelope { position, count, ..envelope.around(&body) }, &body)
}
