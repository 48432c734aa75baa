//! Lends a received message's fields to C, as arrays of `tpo_field` that last until the next event.

use tp_client::{Cell, Fields, FieldsError, Row, Value};

use crate::status::{Outcome, invalid};
use crate::value::*;

/// Owns whatever the lent fields point to, apart from the message itself. All of that is on the
/// heap, so it stays in place as these lists grow.
#[derive(Default)]
pub(crate) struct FieldsView {
    fields: Vec<tpo_field>,
    is_filled: bool,
    decoded: Vec<Value>,
    nested_fields: Vec<Vec<tpo_field>>,
    lists: Vec<Vec<tpo_value>>,
}

impl FieldsView {
    #[inline]
    pub fn forget(&mut self) {
        self.is_filled = false;
    }

    /// The fields of the current message, which has this row, or else what `decode` gives.
    pub fn fields(
        &mut self,
        row: Option<Row<'_>>,
        decode: impl FnOnce() -> Result<Fields, FieldsError>,
    ) -> Outcome<&[tpo_field]> {
        if !self.is_filled {
            let mut fields = std::mem::take(&mut self.fields);
            fields.clear();
            *self = Self::default();
            match row {
                Some(row) => {
                    let cells = row.table().columns().iter().zip(row.cells());
                    fields.extend(cells.map(|(column, cell)| self.field(column.name(), cell)));
                }
                None => {
                    let decoded = decode().map_err(invalid)?;
                    fields.extend(decoded.iter().map(|(name, it)| self.field(name, it.into())));
                    self.decoded.push(decoded.into());
                }
            }
            (self.fields, self.is_filled) = (fields, true);
        }
        Ok(&self.fields)
    }

    fn field(&mut self, name: &str, cell: Cell<'_>) -> tpo_field {
        tpo_field { name: tpo_str::of(name), value: self.value(cell) }
    }

    fn value(&mut self, cell: Cell<'_>) -> tpo_value {
        let (mut data, mut scale) = (tpo_value_data { uuid: [0; 16] }, 0);
        let r#type;
        match cell {
            Cell::Bool(it) => (r#type, data.i64) = (TPO_BOOL, it.into()),
            Cell::Int(it) => (r#type, data.i64) = (TPO_INT, it),
            Cell::UInt(it) => (r#type, data.u64) = (TPO_UINT, it),
            Cell::Float(it) => (r#type, data.f64) = (TPO_FLOAT, it),
            Cell::Text(it) => (r#type, data.str) = (TPO_TEXT, tpo_str::of(it)),
            Cell::Bytes(it) => (r#type, data.str) = (TPO_BYTES, tpo_str::of(it)),
            Cell::Timestamp(it) => (r#type, data.i64) = (TPO_TIMESTAMP, it.as_nanos()),
            Cell::Timespan(it) => (r#type, data.i64) = (TPO_TIMESPAN, it.as_nanos()),
            Cell::Date(it) => (r#type, data.i64) = (TPO_DATE, it.as_days().into()),
            Cell::Uuid(it) => (r#type, data.uuid) = (TPO_UUID, it.into_bytes()),
            Cell::Decimal(it) => {
                let units = tpo_int128 { low: it.units() as u64, high: (it.units() >> 64) as i64 };
                (r#type, data.decimal, scale) = (TPO_DECIMAL, units, it.scale().into());
            }
            Cell::List(cells) => {
                let items = Vec::from_iter(cells.map(|it| self.value(it)));
                let list = tpo_value_list { items: items.as_ptr(), count: items.len() };
                self.lists.push(items);
                (r#type, data.list) = (TPO_LIST, list);
            }
            Cell::Any(_) => {
                let decoded = cell.to_value();
                let value = match &decoded {
                    Value::Fields(fields) => self.nested(fields),
                    other => self.value(other.into()),
                };
                self.decoded.push(decoded);
                return value;
            }
            _ => r#type = TPO_NULL,
        }
        tpo_value { r#type, scale, r#as: data }
    }

    fn nested(&mut self, fields: &Fields) -> tpo_value {
        let items = Vec::from_iter(fields.iter().map(|(name, it)| self.field(name, it.into())));
        let fields = tpo_field_list { items: items.as_ptr(), count: items.len() };
        self.nested_fields.push(items);
        tpo_value { r#type: TPO_FIELDS, scale: 0, r#as: tpo_value_data { fields } }
    }
}
