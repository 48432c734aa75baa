//! Parses and prints the single values of `ems.yaml`: names, paths, flags, sizes and durations.
//! Each error says what to write instead.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use jiff::fmt::friendly::{SpanParser, SpanPrinter};
use jiff::{SignedDuration, SpanRelativeTo};
use tp_log::settings::Deliver;
use tp_net::access::ANY;
use tp_proto::bus::participant;
use tp_proto::subject::Filter;

const MAX_NAME_BYTES: usize = 128;

/// Examples of lists, for errors.
pub const FILTERS: &str = "[\"STOCK.>\"]";
pub const NAMES: &str = "[one, two], or [\"*\"] for all";

/// The characters are limited because a stream's name is also the name of its directory.
pub fn name(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err(format!("use 1 to {MAX_NAME_BYTES} ASCII letters, digits, _ and -"))
    }
}

/// A relative path starts from `folder`.
pub fn path(text: &str, folder: &Path) -> Result<PathBuf, String> {
    if text.is_empty() || text.contains('\0') {
        Err("write a path, such as ./tpo-data".to_owned())
    } else if text.starts_with(['~', '$']) {
        Err("~ and variables are not expanded, so write the path in full".to_owned())
    } else {
        Ok(folder.join(text))
    }
}

pub fn flag(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        other => Err(match nearest(other, &["true", "false"]) {
            Some(word) => format!("did you mean {word}?"),
            None => "write true or false".to_owned(),
        }),
    }
}

pub fn deliver(text: &str) -> Result<Deliver, String> {
    let modes = [Deliver::Durable, Deliver::Written];
    let found = modes.into_iter().find(|mode| text.eq_ignore_ascii_case(show_deliver(*mode)));
    found.ok_or_else(|| match nearest(text, &modes.map(show_deliver)) {
        Some(word) => format!("did you mean {word}?"),
        None => "write durable or written".to_owned(),
    })
}

pub fn show_deliver(deliver: Deliver) -> &'static str {
    match deliver {
        Deliver::Durable => "durable",
        Deliver::Written => "written",
    }
}

pub fn count(text: &str) -> Result<u64, String> {
    let count = text.replace('_', "").parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| "write a whole number above zero, such as 1000000".to_owned())
}

pub fn ratio(text: &str) -> Result<f64, String> {
    let ratio = text.parse().ok().filter(|ratio| *ratio > 0.0 && *ratio <= 1.0);
    ratio.ok_or_else(|| "write a number above 0 and at most 1, such as 0.25".to_owned())
}

pub fn size(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let Ok(ByteSize(bytes)) = text.replace('_', "").parse() else {
        return Err("write a size such as 64MiB, 64 MB or a number of bytes".to_owned());
    };
    if range.contains(&bytes) {
        Ok(bytes)
    } else {
        Err(format!("it must be from {} to {}", show_size(*range.start()), show_size(*range.end())))
    }
}

/// Never rounds, so that what is shown can be read back.
pub fn show_size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(bits, _)| bytes.trailing_zeros() >= *bits) {
        Some((bits, unit)) => format!("{}{unit}", bytes >> bits),
        None => format!("{bytes}B"),
    }
}

/// A duration above zero. A day is 24 hours. Months and years have no fixed length.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0) {
        return Err(format!("a duration needs its unit, as in {text}s; use ms, s, m, h or d"));
    }
    SpanParser::new()
        .parse_span(text)
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .ok()
        .filter(SignedDuration::is_positive)
        .map(SignedDuration::unsigned_abs)
        .ok_or_else(|| "write a duration above zero, such as 500ms, 5s, 10m, 2h or 7d".to_owned())
}

pub fn show_duration(duration: Duration) -> String {
    SpanPrinter::new().unsigned_duration_to_string(&duration)
}

pub fn check_filter(text: &str) -> Result<(), String> {
    text.parse::<Filter>().map(drop).map_err(|error| error.to_string())
}

/// Accepts a certified name, the name of a fault-tolerant group, or [`ANY`].
pub fn check_bus_name(text: &str) -> Result<(), String> {
    if text == ANY { Ok(()) } else { participant::check_name(text).map_err(|it| it.to_string()) }
}

/// The spelling that was probably meant, if any is close.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let fold = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let word = fold(word);
    let scored = known.iter().map(|key| (strsim::jaro_winkler(&word, &fold(key)), *key));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 >= 0.8).map(|best| best.1)
}
