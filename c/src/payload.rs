//! Reads the payload and the header of a message that a C caller publishes.

use std::cell::Cell;
use std::ffi::c_char;

use tp_client::blocking::set;
use tp_client::{Encoding, Header, Payload, Timestamp};
use tp_proto::fields::Writer;

use crate::input::{check_flags, optional_text, required};
use crate::status::{Outcome, invalid};
use crate::value::{TPO_BYTES, TPO_FIELDS, TPO_TEXT, tpo_value, type_name};

/// The most memory that a thread keeps for encoding fields.
const KEPT_BYTES: usize = 64 << 10;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The header's `id`, or its `time`, counts even if it is 0. A feed that numbers from 0 needs this.
pub const TPO_HAS_ID: u64 = 0x100000;
pub const TPO_HAS_TIME: u64 = 0x200000;

/// The parts of a message's header that its publisher may set. A member that is zero has its default.
///
/// It has no `size`, since a member that a later release adds is read only if a new flag is set.
#[repr(C)]
pub struct tpo_header {
    /// The message's source. By default, the handle's origin.
    pub origin: *const c_char,
    /// Its number within its origin. By default, the next. In a dedup group it must be set.
    pub id: u64,
    /// When it was made, in nanoseconds since 1970. By default, now.
    pub time: i64,
    /// `TPO_HAS_ID` and `TPO_HAS_TIME`.
    pub flags: u64,
}

#[inline]
pub(crate) unsafe fn header<'a>(given: *const tpo_header) -> Outcome<Header<'a>> {
    let Some(given) = given.as_ref() else { return Ok(Header::new()) };
    let header = set(Header::new(), optional_text(given.origin, "origin")?, Header::origin);
    check_flags(given.flags, TPO_HAS_ID | TPO_HAS_TIME)?;
    let id = Some(given.id).filter(|&it| it != 0 || given.flags & TPO_HAS_ID != 0);
    let time = Some(given.time).filter(|&it| it != 0 || given.flags & TPO_HAS_TIME != 0);
    Ok(set(set(header, id, Header::id), time.map(Timestamp::from_nanos), Header::time))
}

#[inline(always)]
pub(crate) unsafe fn with_payload<T>(
    value: *const tpo_value,
    action: impl FnOnce(Payload<'_>) -> Outcome<T>,
) -> Outcome<T> {
    let value = required(value, "payload")?;
    match value.r#type {
        TPO_BYTES => action(value.r#as.str.bytes("payload")?.into()),
        TPO_TEXT => action(value.r#as.str.text("payload")?.into()),
        TPO_FIELDS => with_fields(value, action),
        other => {
            let advice = "a payload is TPO_TEXT, TPO_BYTES or TPO_FIELDS";
            Err(invalid(format_args!("{advice}, and not {}", type_name(other)?)))
        }
    }
}

#[inline(never)]
unsafe fn with_fields<T>(
    value: &tpo_value,
    action: impl FnOnce(Payload<'_>) -> Outcome<T>,
) -> Outcome<T> {
    let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    encode_fields(value, &mut scratch)?;
    let outcome = action(Payload::encoded(Encoding::FIELDS, &scratch));
    if scratch.capacity() <= KEPT_BYTES {
        let _ = SCRATCH.try_with(|it| it.set(scratch));
    }
    outcome
}

unsafe fn encode_fields(value: &tpo_value, out: &mut Vec<u8>) -> Outcome {
    let fields = value.fields()?;
    out.clear();
    let mut writer = Writer::new(out, fields.len());
    for field in fields {
        writer.text(field.name.text("a field's name")?);
        let written = match field.value.to_cell()? {
            Some(cell) => cell.write(&mut writer),
            None => writer.value(&field.value.to_value(1)?),
        };
        written.map_err(invalid)?;
    }
    Ok(())
}
