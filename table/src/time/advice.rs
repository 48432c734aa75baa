//! Says which times a number could mean, and which flags give each of them.

use jiff::civil::date;
use tp_proto::calendar::Timespan;

use super::{NANOS_PER_DAY, NANOS_PER_SECOND, TimeError, TimeParser};

const FORMATS: [&str; 19] = [
    "s",
    "ms",
    "us",
    "ns",
    "excel",
    "%Y%m%d",
    "%Y%m%d%H",
    "%Y%m%d%H%M",
    "%Y%m%d%H%M%S",
    "%Y%m%d%H%M%S%f",
    "%y%m%d",
    "%y%m%d%H%M",
    "%y%m%d%H%M%S",
    "%H%M",
    "%H%M%S",
    "%H%M%S.%f",
    "%H%M%S%3f",
    "%H%M%S%6f",
    "%H%M%S%9f",
];

/// Any small number is a time just after midnight in some unit, so those are not offered.
const EARLIEST_OF_DAY: i128 = 15 * 60 * NANOS_PER_SECOND;
const YEAR: i128 = 365 * NANOS_PER_DAY;

impl TimeParser {
    /// Goes on from the quoted `text` in an error message.
    #[cold]
    pub fn explain(&self, text: &str, error: TimeError) -> String {
        if error != TimeError::NeedsUnit {
            return error.to_string();
        }
        let offer = |name: &str| {
            let (format, text) = (name.parse().ok()?, text.trim_ascii());
            let name = if name.contains('%') { format!("'{name}'") } else { name.into() };
            let on_day_0 = Self { date: Some(date(1970, 1, 1)), ..Self::default() };
            match Self::default().read_as(text, &format)? {
                Err(TimeError::NeedsDate) => {
                    let nanos = on_day_0.read_as(text, &format)?.ok()?.as_nanos();
                    let date = if self.date.is_some() { "" } else { " --date DATE" };
                    let clock = Timespan::from_nanos(nanos);
                    (i128::from(nanos) >= EARLIEST_OF_DAY)
                        .then(|| format!("--time-format {name}{date} for {clock}"))
                }
                _ => {
                    let time = self.read_as(text, &format)?.ok()?;
                    (YEAR..130 * YEAR)
                        .contains(&time.as_nanos().into())
                        .then(|| format!("--time-format {name} for {time}"))
                }
            }
        };
        match Vec::from_iter(FORMATS.into_iter().filter_map(offer)).join(", or ") {
            none if none.is_empty() => format!(
                "{error}; give its unit or its pattern with --time-format, and --date if it is a time \
                 of day"
            ),
            offers => format!("{error}; pass {offers}"),
        }
    }
}
