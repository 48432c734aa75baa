//! Fuzzes the parser of the queries of a stream's HTTP routes. An accepted query must mean the same
//! once it is written out again, whatever its filters and columns contain.

#![no_main]

// The module is private to the supervisor, and needs nothing else of it.
#[path = "../../../orchestrator/src/http/streams/query.rs"]
mod query;

use query::{Query, QueryError, Wanted};

const ROUTES: [&str; 6] = ["last", "topics", "events", "tables", "days", "other"];

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let route = ROUTES[usize::from(input.0) % ROUTES.len()];
    let query = match Query::parse("s".into(), route, input.1) {
        Ok(query) => query,
        Err(QueryError::UnknownRoute) => return assert_eq!(route, "other"),
        Err(QueryError::Invalid(reason)) => return assert!(!reason.contains(['\r', '\n'])),
    };
    assert_eq!(query.is_endless(), query.media_type() == "text/event-stream");
    assert!(!query.filters.is_empty());

    let mut written = form_urlencoded::Serializer::new(String::new());
    if matches!(query.wanted, Wanted::Tables | Wanted::Days) {
        assert!(query.has_wildcard());
    } else {
        written.extend_pairs(query.filters.iter().map(|it| ("filter", it)));
    }
    if let Wanted::LastAsCsv(columns) = &query.wanted {
        written.append_pair("format", "csv");
        written.extend_pairs(columns.iter().map(|it| ("columns", it)));
    }
    let again = Query::parse(query.stream, route, &written.finish()).unwrap();
    assert_eq!((again.wanted, again.filters), (query.wanted, query.filters));
});
