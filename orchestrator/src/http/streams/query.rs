//! Reads what a request for a stream asks for, from its path and its query.

#[derive(Debug)]
pub enum QueryError {
    UnknownRoute,
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    Topics,
    LastAsJson,
    /// With these columns, or else those of the first message.
    LastAsCsv(Vec<String>),
    Events,
    Tables,
    Days,
}

pub struct Query {
    pub stream: String,
    pub wanted: Wanted,
    pub filters: Vec<String>,
}

impl Query {
    pub fn parse(stream: String, route: &str, query: &str) -> Result<Self, QueryError> {
        let (mut wanted, known): (_, &[&str]) = match route {
            "topics" => (Wanted::Topics, &["filter"]),
            "last" => (Wanted::LastAsJson, &["filter", "format", "columns"]),
            "events" => (Wanted::Events, &["filter"]),
            "tables" => (Wanted::Tables, &[]),
            "days" => (Wanted::Days, &[]),
            _ => return Err(QueryError::UnknownRoute),
        };
        let invalid = QueryError::Invalid;
        let (mut filters, mut columns) = (Vec::new(), Vec::new());
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match (&*name, &*value) {
                // Some clients add this to get past caches.
                ("_", _) => {}
                (name, _) if !known.contains(&name) => {
                    return Err(invalid(format!(
                        "{route} has no parameter {name:?}; it takes {known:?}"
                    )));
                }
                ("filter", _) => filters.push(value.into_owned()),
                ("columns", _) if value.split(',').any(str::is_empty) => {
                    return Err(invalid("a column's name is empty; write columns=A,B".into()));
                }
                ("columns", _) => columns.extend(value.split(',').map(str::to_owned)),
                (_, "json") => wanted = Wanted::LastAsJson,
                (_, "csv") => wanted = Wanted::LastAsCsv(Vec::new()),
                _ => return Err(invalid(format!("the format is json or csv, and not {value:?}"))),
            }
        }
        match &mut wanted {
            Wanted::LastAsCsv(chosen) => *chosen = columns,
            _ if !columns.is_empty() => return Err(invalid("columns needs format=csv".into())),
            _ => {}
        }
        filters.extend(filters.is_empty().then(|| ">".to_owned()));
        Ok(Self { stream, wanted, filters })
    }

    pub fn has_wildcard(&self) -> bool {
        self.filters.iter().any(|it| it.contains(['*', '>']))
    }

    pub fn is_endless(&self) -> bool {
        self.wanted == Wanted::Events
    }

    pub fn media_type(&self) -> &'static str {
        match self.wanted {
            Wanted::LastAsCsv(_) => "text/csv; charset=utf-8",
            Wanted::Events => "text/event-stream",
            _ => "application/json",
        }
    }
}
