//! Encodes each row of an Arrow batch as a message: a row if a table owns its topic, or else fields.

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use tp_proto::fields::{Name, Value, Writer};
use tp_proto::subject::Subject;
use tp_proto::table::{Catalog, Cell, ColumnType, Misfit, RowWriter, Table};
use tp_proto::template::{Template, push_cell};
use tp_proto::time::Timestamp;

use super::array_cells::ArrayCells;
use super::collector::HeaderPart;
use super::types::JSON_EXTENSION;
use crate::any_json;

/// Where the header of each message comes from.
#[derive(Clone, Debug, Default)]
pub struct HeaderColumns {
    /// A template, or the name of a table. The default is the column `_topic`.
    pub topic: Option<String>,
    /// The default is the column `_time`, if there is one.
    pub time: Option<String>,
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EncodeError {
    /// The columns do not suit the request.
    Invalid(String),
    /// No field can hold a type or a value.
    Unencodable(String),
    /// The row does not fit its table.
    Misfit(Misfit),
}

impl From<Misfit> for EncodeError {
    fn from(misfit: Misfit) -> Self {
        Self::Misfit(misfit)
    }
}

pub struct Encoded<'a> {
    pub topic: &'a str,
    /// With a table the payload is a row, and with none it is fields.
    pub table: Option<&'a Table>,
    pub payload: &'a [u8],
    pub time: Option<Timestamp>,
    pub id: Option<u64>,
}

pub struct BatchEncoder {
    source: Source,
    /// The columns that are fields.
    fields: Vec<(usize, Name)>,
    /// Each column of the topic, and the text before it.
    holes: Vec<(String, usize)>,
    tail: String,
    time: Option<usize>,
    id: Option<usize>,
    catalog: Catalog,
    /// One for each table of the catalog.
    plans: Vec<Plan>,
    /// The table of every row, if the topic says which.
    only_table: Option<usize>,
    topic: String,
    payload: Vec<u8>,
    writer: RowWriter,
}

struct Source {
    names: Vec<String>,
    is_json: Vec<bool>,
    cells: Vec<ArrayCells>,
}

struct Plan {
    /// For each column of the table, the batch's.
    sources: Vec<Option<usize>>,
    /// The batch's fields that the table lacks.
    strays: Vec<usize>,
}

impl BatchEncoder {
    pub fn new(
        schema: &Schema,
        header: &HeaderColumns,
        catalog: Catalog,
    ) -> Result<Self, EncodeError> {
        let names = Vec::from_iter(schema.fields().iter().map(|it| it.name().clone()));
        let mut indexes = foldhash::HashMap::default();
        if let Some((_, name)) =
            names.iter().enumerate().find(|it| indexes.insert(&**it.1, it.0).is_some())
        {
            return Err(EncodeError::Invalid(format!(
                "two columns are named '{name}'; rename one"
            )));
        }
        let place = |name: &str| indexes.get(name).copied();
        let find = |name: &str| {
            let why = || format!("the table has no column {name:?}; it has {names:?}");
            place(name).ok_or_else(|| EncodeError::Invalid(why()))
        };
        let topic = header.topic.as_deref().or(place("_topic").map(|_| "{_topic}"));
        let why = || "give the rows a topic, such as 'TRADE.{sym}', or the name of a table".into();
        let topic = topic.ok_or_else(|| EncodeError::Invalid(why()))?;
        let only_table = catalog.tables().position(|it| topic == it.name() || topic == it.topic());
        let topic = only_table.map_or(topic, |index| catalog.declared()[index].table.topic());
        let Template { holes, tail } = topic.parse().map_err(EncodeError::Invalid)?;
        let holes = holes.into_iter().map(|(before, name)| Ok((before, find(&name)?)));
        let holes = holes.collect::<Result<_, EncodeError>>()?;
        let time = header.time.as_deref().map(find).transpose()?.or(place("_time"));
        let id = header.id.as_deref().map(find).transpose()?;
        let fields = (0..names.len())
            .filter(|it| HeaderPart::ALL.iter().all(|part| part.column() != names[*it]));
        let plan = |table: &Table| Plan {
            sources: table.columns().iter().map(|it| place(it.name())).collect(),
            strays: (fields.clone().filter(|it| table.index_of(&names[*it]).is_none()))
                .filter(|it| ![time, id].contains(&Some(*it)))
                .collect(),
        };
        let plans = catalog.tables().map(plan).collect();
        let fields = fields.map(|it| (it, Name::new(&names[it]))).collect();
        let is_json =
            schema.fields().iter().map(|it| it.extension_type_name() == Some(JSON_EXTENSION));
        let source = Source { names, is_json: is_json.collect(), cells: Vec::new() };
        let (topic, payload, writer) = Default::default();
        Ok(Self {
            source,
            fields,
            holes,
            tail,
            time,
            id,
            catalog,
            plans,
            only_table,
            topic,
            payload,
            writer,
        })
    }

    /// The tables that it was made for.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Whether a table or a column that it does not know of would change what it makes.
    pub fn depends_on_newer_tables(&self) -> bool {
        match self.only_table {
            Some(index) => !self.plans[index].strays.is_empty(),
            None => self.holes.is_empty() && !self.tail.contains('.'),
        }
    }

    /// Takes the batch whose rows are to be encoded.
    pub fn load(&mut self, batch: &RecordBatch) -> Result<(), EncodeError> {
        let fields = batch.schema_ref().fields();
        if !fields.iter().map(|it| it.name()).eq(&self.source.names) {
            return Err(EncodeError::Invalid("a batch has other columns than the first".into()));
        }
        let cells = fields.iter().zip(batch.columns()).map(|(field, array)| {
            ArrayCells::new(field, array).map_err(|kind| {
                EncodeError::Unencodable(format!(
                    "cannot encode column '{}': no field can hold {kind}; cast it to a number, text \
                     or a timestamp",
                    field.name()
                ))
            })
        });
        self.source.cells = cells.collect::<Result<_, _>>()?;
        Ok(())
    }

    #[inline]
    pub fn encode(&mut self, row: usize) -> Result<Encoded<'_>, EncodeError> {
        let index = match self.only_table {
            Some(index) => Some(index),
            None => self.make_topic(row).map(|()| self.catalog.index_of(self.topic.as_bytes()))?,
        };
        match index {
            Some(index) => self.write_row(index, row)?,
            None => self.write_fields(row)?,
        }
        let Self { source, writer, .. } = self;
        let own_time = writer.time.filter(|_| index.is_some());
        let time = self.time.filter(|_| own_time.is_none()).map(|column| {
            let time = ColumnType::Timestamp
                .convert(source.get(column, row, &mut Value::Null)?)
                .and_then(Cell::as_timestamp);
            time.ok_or_else(|| source.fault(column, "has no timestamp"))
        });
        let id = self.id.map(|column| {
            let id = source.get(column, row, &mut Value::Null)?.as_u64();
            id.ok_or_else(|| source.fault(column, "has no whole number from 0, as an id is"))
        });
        let table = index.map(|it| &self.catalog.declared()[it].table);
        let (topic, payload) = match table {
            Some(_) => (&*writer.topic, &*writer.bytes),
            None => (&*self.topic, &*self.payload),
        };
        Ok(Encoded {
            topic,
            table,
            payload,
            time: own_time.or(time.transpose()?),
            id: id.transpose()?,
        })
    }

    fn make_topic(&mut self, row: usize) -> Result<(), EncodeError> {
        let Self { source, topic, .. } = self;
        topic.clear();
        for (before, column) in &self.holes {
            topic.push_str(before);
            match source.get(*column, row, &mut Value::Null)? {
                Cell::Text(whole) if source.names[*column] == "_topic" => topic.push_str(whole),
                cell if push_cell(topic, cell) => {}
                _ => return Err(source.fault(*column, "has no value that a topic can hold")),
            }
        }
        topic.push_str(&self.tail);
        Subject::check(topic.as_bytes())
            .map_err(|error| EncodeError::Unencodable(error.to_string()))
    }

    fn write_fields(&mut self, row: usize) -> Result<(), EncodeError> {
        self.payload.clear();
        let mut out = Writer::new(&mut self.payload, self.fields.len());
        for (column, name) in &self.fields {
            out.name(name);
            let written = self.source.get(*column, row, &mut Value::Null)?.write(&mut out);
            written.map_err(|error| self.source.fault(*column, &format!("is unfit: {error}")))?;
        }
        Ok(())
    }

    #[inline]
    fn write_row(&mut self, index: usize, row: usize) -> Result<(), Misfit> {
        let (table, plan) = (&self.catalog.declared()[index].table, &self.plans[index]);
        let (source, writer, copy) = (&self.source, &mut self.writer, &mut Value::Null);
        let out_of_range = |at: usize| {
            Misfit::in_column(table, &source.names[at], format_args!("it {OUT_OF_RANGE}"))
        };
        // A batch of several tables' rows has the columns of all, so a null is no fault.
        for &at in &plan.strays {
            match source.cells[at].get(row, copy).ok_or_else(|| out_of_range(at))? {
                Cell::Null => {}
                cell => return Err(Misfit::unknown_column(table, &source.names[at], cell)),
            }
        }
        writer.begin();
        for (column, at) in table.columns().iter().zip(&plan.sources) {
            let Some(at) = *at else {
                writer.push_missing(table, &self.topic)?;
                continue;
            };
            match source.cells[at].get(row, copy).ok_or_else(|| out_of_range(at))? {
                Cell::Text(json) if source.is_json[at] && *column.kind() == ColumnType::Any => {
                    let value = any_json::parse(json)
                        .map_err(|it| Misfit::in_column(table, column.name(), it))?;
                    writer.push(table, &(&value).into())?
                }
                cell => writer.push(table, &cell)?,
            }
        }
        if self.only_table.is_some() {
            writer.finish(table)
        } else {
            writer.finish_on(table, &self.topic)
        }
    }
}

pub(crate) const OUT_OF_RANGE: &str =
    "has a value that no field can hold, such as a time outside the years 1677 to 2262";

impl Source {
    #[inline]
    fn get<'a>(
        &'a self,
        column: usize,
        row: usize,
        copy: &'a mut Value,
    ) -> Result<Cell<'a>, EncodeError> {
        self.cells[column].get(row, copy).ok_or_else(|| self.fault(column, OUT_OF_RANGE))
    }

    #[cold]
    fn fault(&self, column: usize, cause: &str) -> EncodeError {
        EncodeError::Unencodable(format!("column '{}' {cause}", self.names[column]))
    }
}
