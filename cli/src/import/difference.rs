//! Says how a row differs from the message that is stored under its id.

use tp_client::{Fields, Message, Table, Value};

use super::read_ahead::Row;

#[derive(Default)]
pub struct Difference {
    /// The first thing that differs.
    pub text: Option<String>,
    /// Whether one field is all that differs, and its stored value is the beginning of its new one.
    pub was_cut: bool,
    /// Whether it differs only by floats in place of integers.
    pub is_alike: bool,
}

impl Difference {
    pub fn of(row: Row<'_>, table: Option<&Table>, stored: &Message) -> Option<Self> {
        let new = match table {
            Some(table) => {
                tp_client::Row::new(table, row.payload, row.time.unwrap_or_default()).to_fields()
            }
            None => Fields::decode(row.payload).ok()?,
        };
        let old = stored.fields().ok()?;
        let changed = new.iter().map(|(name, value)| (name, value, old.get(name)));
        // NaN does not equal itself.
        let changed = Vec::from_iter(
            changed.filter(|it| format!("{:?}", Some(it.1)) != format!("{:?}", it.2)),
        );
        let field = changed.first().map(|(name, value, was)| match was {
            Some(was) => format!("{name} is {value:?}, and was {was:?}"),
            None => format!("{name} is new"),
        });
        let topic =
            (row.topic != stored.topic()).then(|| format!("its topic was {}", stored.topic()));
        let time = row
            .time
            .filter(|it| *it != stored.time())
            .map(|_| format!("its time was {}", stored.time()));
        let mut changed = changed.into_iter().filter(|it| Some(loosely(it.1)) != it.2.map(loosely));
        let is_alike = changed.clone().next().is_none()
            && topic.is_none()
            && time.is_none()
            && old.len() == new.len();
        let was_cut = changed
            .next()
            .is_some_and(|(_, value, was)| was.is_some_and(|it| is_beginning(it, value)))
            && changed.next().is_none();
        Some(Self { text: field.or(topic).or(time), was_cut, is_alike })
    }
}

/// A value as text that is the same for an integer and for the float that equals it.
pub fn loosely(value: &Value) -> String {
    match value {
        Value::Int(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        other => format!("{other:?}"),
    }
}

/// Whether `part` is what would be read from the first characters of `whole`.
fn is_beginning(part: &Value, whole: &Value) -> bool {
    let written = |value: &Value| match value {
        Value::Null => Some(String::new()),
        Value::Text(text) => Some(text.clone()),
        Value::Int(value) => Some(value.to_string()),
        Value::UInt(value) => Some(value.to_string()),
        Value::Float(value) => Some(value.to_string()),
        Value::Decimal(value) if value.scale() == 0 => Some(value.to_string()),
        Value::Decimal(value) => {
            Some(value.to_string().trim_end_matches('0').trim_end_matches('.').into())
        }
        Value::Timestamp(time) => {
            Some(time.to_string().trim_end_matches(['0', '.', ':', 'Z']).into())
        }
        Value::Timespan(span) => Some(span.to_string().trim_end_matches(['0', '.', ':']).into()),
        _ => None,
    };
    written(part).zip(written(whole)).is_some_and(|(part, whole)| whole.starts_with(&part))
}
