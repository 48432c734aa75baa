//! Infers a table's schema from the user's options and its rows: each column's type, the decimal
//! mark and the date order. A row that is going to be rejected decides none of the types.

use super::cell_type::GivenType;
use super::header::{RisingIds, TimeColumns, id_of, non_empty};
use super::names::{find, list, type_in};
use super::rows::text::Syntax;
use super::rows::{Row, Rows, Step};
use super::schema::Column;
use super::stats::{ColumnStats, Example};
use super::{CellType, DateOrder, DecimalMark, Error, Options, Schema, TableFile};
use crate::cell::quote;
use crate::time::{TimeError, TimeParser};

pub(super) struct Inference<'a> {
    options: &'a Options,
    time_parser: TimeParser,
    separator: Option<u8>,
    header_line: Option<u64>,
    /// The types that the file itself gives, by column.
    own_types: Vec<(usize, GivenType)>,
    export_columns: Vec<usize>,
    notes: Vec<String>,
    stats: Vec<ColumnStats>,
    declared: Vec<Option<GivenType>>,
    is_field: Vec<bool>,
    /// The columns that give the header, or `None` while JSON has yet to show one of them.
    header: Option<HeaderColumns>,
    ids: Option<RisingIds>,
}

struct HeaderColumns {
    topic: Vec<usize>,
    time: Option<TimeColumns>,
    id: Option<usize>,
}

impl<'a> Inference<'a> {
    pub fn new(table: &TableFile, options: &'a Options) -> Self {
        let (export_columns, mut notes) = (table.export_columns(), table.notes.clone());
        let (separator, own_types) = match &table.rows {
            Rows::Text(rows) => {
                let types = [CellType::Int, CellType::Time, CellType::Text, CellType::Json];
                (
                    rows.separator(),
                    export_columns.iter().copied().zip(types.map(GivenType::from)).collect(),
                )
            }
            Rows::Batches(rows) => {
                (None, rows.types().into_iter().map(GivenType::from).enumerate().collect())
            }
        };
        if table.is_export() {
            let header = export_columns.iter().filter(|it| Some(**it) != table.other_column());
            let names = Vec::from_iter(header.map(|it| &*table.rows.names()[*it]));
            notes.push(names.join(", ") + " are an export's header, and not fields");
        }
        Self {
            options,
            time_parser: options.time_parser(),
            separator,
            header_line: table.header_line,
            own_types,
            export_columns,
            notes,
            stats: Vec::new(),
            declared: Vec::new(),
            is_field: Vec::new(),
            header: None,
            ids: options.dedup.then(|| RisingIds::new(options.per_topic)),
        }
    }

    pub fn read(&mut self, rows: &mut Rows, limit: usize) -> Result<(), Error> {
        for _ in 0..limit {
            match rows.next()? {
                Step::Row(Ok(())) => {}
                Step::Row(Err(_)) => continue,
                Step::Idle | Step::End => break,
            }
            if self.stats.len() < rows.names().len() {
                // In JSON, a key that a flag names may first appear in a later row.
                self.declare(rows.names())
                    .or_else(|error| self.separator.map_or(Ok(()), |_| Err(error)))?;
            }
            self.add(rows.row());
        }
        Ok(())
    }

    fn add(&mut self, row: &Row) {
        let mut fits = true;
        for (cell, span) in row.cells().zip(&row.spans) {
            self.is_field[cell.column] |= span.is_field;
            if let Some(given) = &self.declared[cell.column] {
                fits &= self.stats[cell.column].add_given(cell, row.line, &self.time_parser, given);
            }
        }
        if !fits || !self.has_header(row) {
            return;
        }
        for cell in row.cells() {
            let (stats, given) =
                (&mut self.stats[cell.column], self.declared[cell.column].as_ref());
            if self.options.suggests_table {
                stats.count_distinct(cell, given);
            }
            if given.is_none() {
                stats.add(cell, row.line, &self.time_parser);
            }
        }
    }

    /// Whether the row has a topic, a time and an id, as far as the flags ask for them.
    fn has_header(&mut self, row: &Row) -> bool {
        let Some(HeaderColumns { topic, time, id }) = &self.header else { return false };
        let mut needed = topic.iter().copied().chain(time.iter().flat_map(|it| it.all()));
        let has_time = |it: TimeColumns| {
            it.of_day.is_none()
                || matches!(it.parse(row, &self.time_parser), Ok(_) | Err(TimeError::NeedsOrder))
        };
        if needed.any(|it| non_empty(row.cell(it), "").is_err()) || !time.is_none_or(has_time) {
            return false;
        }
        let Some(cell) = id.map(|it| row.cell(it)) else { return true };
        let id = id_of(cell.number(DecimalMark::Point))
            .or_else(|| id_of(cell.number(DecimalMark::Comma)));
        let topic = topic
            .iter()
            .filter(|_| self.options.per_topic)
            .flat_map(|it| [row.cell(*it).text, "\n"]);
        // A table's topic is not known here, so ids that count within it are not checked.
        let ids =
            self.ids.as_mut().filter(|_| self.options.topic.is_some() || !self.options.per_topic);
        id.is_some_and(|id| {
            ids.is_none_or(|it| it.add(&String::from_iter(topic), cell.column, id).is_ok())
        })
    }

    /// Applies every flag that it can, and fails if there is one that it cannot.
    fn declare(&mut self, names: &[String]) -> Result<(), Error> {
        let options = self.options;
        self.stats.resize_with(names.len(), ColumnStats::default);
        self.is_field.resize(names.len(), false);
        self.declared = vec![None; names.len()];
        let mut declarations = Vec::from_iter(self.own_types.iter().cloned().map(Ok));
        let time = options.time_field.as_ref().map(|it| TimeColumns::find(names, it)).transpose();
        if let Ok(Some(TimeColumns { first, of_day: None })) = time {
            declarations.push(Ok((first, CellType::Time.into())));
        }
        if let Some(table) = &options.table {
            let given = |(index, name): (_, &String)| Some(Ok((index, type_in(table, name)?)));
            declarations.extend(names.iter().enumerate().filter_map(given));
        }
        let types = &options.types.0;
        declarations.extend(types.iter().enumerate().map(|(index, (name, kind))| match name {
            Some(name) => Ok((find(names, name, "--types")?, kind.clone())),
            None if types.len() == names.len() => Ok((index, kind.clone())),
            None => {
                Err(Error::Usage(format!("--types has {} types; {}", types.len(), list(names))))
            }
        }));
        for (column, kind) in declarations.iter().flatten() {
            self.declared[*column] = Some(kind.clone());
        }
        let topic = Vec::from_iter(
            options.topic_columns().into_iter().map(|it| find(names, it, "--topic")),
        );
        topic.iter().flatten().for_each(|it| self.stats[*it].is_in_topic = true);
        let topic = topic.into_iter().filter(|_| options.topic.is_some()).collect::<Result<_, _>>();
        let id = options.id_field.as_ref().map(|it| find(names, it, "--id-field")).transpose();
        self.header = Some(HeaderColumns { time: time?, topic: topic?, id: id? });
        declarations.into_iter().try_for_each(|declaration| declaration.map(drop))
    }

    pub fn finish(mut self, rows: &Rows) -> Result<Schema, Error> {
        let names = rows.names();
        self.check_paths(rows)?;
        if !names.is_empty() {
            self.declare(names)?;
        }
        if let (
            Some(HeaderColumns { time: Some(TimeColumns { of_day: Some(_), .. }), .. }),
            Some(_),
        ) = (&self.header, self.options.date)
        {
            return Err(Error::Usage(
                "--time-field names a column for the date, so leave out --date".into(),
            ));
        }
        let decimal =
            self.options.decimal.map_or_else(|| self.decimal(names), |it| Ok(Some(it)))?;
        self.time_parser.order =
            self.time_parser.order.map_or_else(|| self.date_order(names), |it| Ok(Some(it)))?;
        let is_json = matches!(rows, Rows::Text(_)) && self.separator.is_none();
        let mut columns = Vec::new();
        for (index, (name, stats)) in names.iter().zip(&self.stats).enumerate() {
            let column = Column::new(name, self.declared[index].clone());
            let is_field =
                if is_json { self.is_field[index] } else { !self.export_columns.contains(&index) };
            let (guess, why) = stats.kind(decimal).filter(|_| !column.is_declared).unzip();
            let kind = column.kind.or(guess);
            if let Some(why) = why.flatten().filter(|_| is_field) {
                self.notes.push(format!("column {} is text, {why}", quote(name)));
            }
            if let (Some(CellType::Int | CellType::Float), Some(sign)) =
                (kind, stats.numbers(decimal).currency)
            {
                self.notes.push(format!("column {} is numbers, without their {sign}", quote(name)));
            }
            let suggested = column.exact.clone().unwrap_or_else(|| stats.suggest(kind));
            columns.push(Column {
                kind,
                suggested,
                is_field,
                is_in_topic: stats.is_in_topic,
                ..column
            });
        }
        let is_given = self.options.table.is_some()
            || matches!(rows, Rows::Batches(_))
            || (self.options.has_types() && columns.iter().all(|it| it.is_declared));
        let (syntax, has_ambiguous_points) = (self.describe(rows), self.has_ambiguous_points());
        let Self { time_parser, notes, .. } = self;
        Ok(Schema { columns, decimal, has_ambiguous_points, is_given, syntax, time_parser, notes })
    }

    /// Reports the paths into JSON that have led nowhere.
    fn check_paths(&mut self, rows: &Rows) -> Result<(), Error> {
        let Rows::Text(rows) = rows else { return Ok(()) };
        let Syntax::Json(json) = &rows.syntax else { return Ok(()) };
        if let (Some(path), [], 1..) =
            (&self.options.row, &rows.names[..], rows.left_out.without_row.count)
        {
            return Err(Error::Usage(format!(
                "--row names {path:?}, but no line has an object there, or an array of them"
            )));
        }
        for name in json.chosen().filter(|it| !rows.names.contains(it)) {
            self.notes.push(format!(
                "no row has been seen with a value for {}; check its path in --columns",
                quote(name)
            ));
        }
        Ok(())
    }

    fn describe(&self, rows: &Rows) -> String {
        let rows = match rows {
            Rows::Text(rows) => rows,
            Rows::Batches(rows) => return format!("format: {}", rows.format),
        };
        let encoding = rows.encoding.name();
        let separator = match &rows.syntax {
            Syntax::Json(json) => {
                return format!("encoding: {encoding}\nformat: {}", json.describe());
            }
            Syntax::Delimited(syntax) => match syntax.dialect.separator {
                b',' => "comma (,)".into(),
                b';' => "semicolon (;)".into(),
                b'\t' => "tab".into(),
                other => format!("{:?}", char::from(other)),
            },
        };
        let header = self.header_line.map_or("none".into(), |line| format!("line {line}"));
        format!("encoding: {encoding}\nformat: CSV\nseparator: {separator}\nheader: {header}")
    }

    /// The first example in a column that is declared as one of `kinds`, or that could be.
    fn example(
        &self,
        names: &[String],
        kinds: &[CellType],
        could_be: impl Fn(&ColumnStats) -> bool,
        pick: impl Fn(&ColumnStats) -> &Example,
    ) -> Option<String> {
        names.iter().zip(&self.stats).zip(&self.declared).find_map(|((name, stats), declared)| {
            let counts =
                declared.as_ref().map_or_else(|| could_be(stats), |it| kinds.contains(&it.cells));
            let example = pick(stats).0.as_ref().filter(|_| counts)?;
            Some(format!("{example}, in column {},", quote(name)))
        })
    }

    /// Semicolons are the separator of the countries that put a point between thousands.
    fn has_ambiguous_points(&self) -> bool {
        self.separator == Some(b';')
    }

    fn decimal(&self, names: &[String]) -> Result<Option<DecimalMark>, Error> {
        let kinds = [CellType::Int, CellType::Float];
        let has_points = |it: &ColumnStats| it.with_point.is_whole_column();
        let has_commas = |it: &ColumnStats| it.with_comma.is_whole_column();
        let point = self.example(names, &kinds, has_points, |it| &it.with_point.proof);
        let comma = self.example(names, &kinds, has_commas, |it| &it.with_comma.proof);
        let ambiguous_point = self.example(names, &kinds, has_points, |it| &it.ambiguous_point);
        let ambiguous_comma = self.example(names, &kinds, has_commas, |it| &it.ambiguous_comma);
        let ambiguous =
            ambiguous_comma.or(ambiguous_point.clone().filter(|_| self.has_ambiguous_points()));
        let question = match (point, comma, ambiguous) {
            (Some(point), Some(comma), _) => {
                format!("{point} has a decimal point, and {comma} has a decimal comma")
            }
            (Some(_), None, _) => return Ok(Some(DecimalMark::Point)),
            (None, Some(_), _) => return Ok(Some(DecimalMark::Comma)),
            (None, None, Some(ambiguous)) => {
                format!("{ambiguous} could have decimals or thousands")
            }
            (None, None, None) => return Ok(ambiguous_point.map(|_| DecimalMark::Point)),
        };
        Err(Error::Content(format!("{question}; pass --decimal point or --decimal comma")))
    }

    fn date_order(&self, names: &[String]) -> Result<Option<DateOrder>, Error> {
        let example = |pick: fn(&ColumnStats) -> &Example| {
            self.example(names, &[CellType::Time], ColumnStats::is_all_times, pick)
        };
        let (day, month) = (example(|it| &it.day_first), example(|it| &it.month_first));
        match (day, month, example(|it| &it.ambiguous_date)) {
            (Some(day), Some(month), _) => Err(Error::Content(format!(
                "{day} has the day first, and {month} has the month first; mend the file, or pass \
                 --date-order"
            ))),
            (Some(_), None, _) => Ok(Some(DateOrder::DayFirst)),
            (None, Some(_), _) => Ok(Some(DateOrder::MonthFirst)),
            (None, None, Some(ambiguous)) => {
                Err(Error::Content(format!("{ambiguous} {}", TimeError::NeedsOrder)))
            }
            (None, None, None) => Ok(None),
        }
    }
}
