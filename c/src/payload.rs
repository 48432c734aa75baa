//! Reads the payload and the header of a message that a C caller publishes.

use std::cell::Cell;
use std::ffi::c_char;

use tp_client::blocking::set;
use tp_client::{Encoding, Header, Payload, Timestamp};
use tp_proto::fields::Writer;

use crate::input::{nonzero, optional_text, required};
use crate::status::{Outcome, invalid};
use crate::value::{TPO_BYTES, TPO_FIELDS, TPO_TEXT, tpo_value, type_name};

/// The most memory that a thread keeps for encoding fields.
const KEPT_BYTES: usize = 64 << 10;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The parts of a message's header that its publisher may set. A member that is zero has its default.
#[repr(C)]
pub struct tpo_header {
    /// The message's source. By default, the handle's origin.
    pub origin: *const c_char,
    /// Its number within its origin. By default, the next. In a dedup group it must be set.
    pub id: u64,
    /// When it was made, in nanoseconds since 1970. By default, now.
    pub time: i64,
}

#[inline]
pub(crate) unsafe fn header<'a>(given: *const tpo_header) -> Outcome<Header<'a>> {
    let Some(given) = given.as_ref() else { return Ok(Header::new()) };
    let header = set(Header::new(), optional_text(given.origin, "origin")?, Header::origin);
    let header = set(header, nonzero(given.id), Header::id);
    Ok(set(header, nonzero(given.time).map(Timestamp::from_nanos), Header::time))
}

#[inline(always)]
pub(crate) unsafe fn with_payload<T>(
    value: *const tpo_value,
    action: impl FnOnce(Payload<'_>) -> Outcome<T>,
) -> Outcome<T> {
    let (value, mut scratch) = (required(value, "payload")?, Vec::new());
    let payload = match value.r#type {
        TPO_BYTES => value.r#as.str.bytes("payload")?.into(),
        TPO_TEXT => value.r#as.str.text("payload")?.into(),
        TPO_FIELDS => {
            scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
            encode_fields(value, &mut scratch)?;
            Payload::encoded(Encoding::FIELDS, &scratch)
        }
        other => {
            let advice = "a payload is TPO_TEXT, TPO_BYTES or TPO_FIELDS";
            return Err(invalid(format_args!("{advice}, and not {}", type_name(other)?)));
        }
    };
    let outcome = action(payload);
    if (1..=KEPT_BYTES).contains(&scratch.capacity()) {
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
