//! Reads a time by a `strptime` pattern.
//!
//! `strptime` lets any number lack its leading zero, and takes digits greedily, so `%H%M%S` would
//! read 01:30:00, stored as the integer 13000, as 13:00:00. Numbers that touch must therefore have
//! all their digits, and a clock or a date that was stored as an integer gets its zeros back first.

use std::borrow::Cow;

use jiff::fmt::strtime::BrokenDownTime;

use super::TimeError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    runs: Vec<Run>,
}

/// Numbers with nothing between them, as in `%H%M%S`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Run {
    /// Where it is in the pattern.
    start: usize,
    numbers: usize,
    digits: usize,
    has_date: bool,
    has_clock: bool,
    has_fraction: bool,
    /// Whether that fraction may have any length, which `digits` then does not count.
    is_open: bool,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Self {
        let (mut runs, mut run, mut at) = (Vec::new(), Run::default(), 0);
        while at <= text.len() {
            let (digits, is_date, length) = match text.as_bytes()[at..] {
                [b'%', b'Y', ..] => (4, true, 2),
                [b'%', b'j', ..] => (3, true, 2),
                [b'%', b'y' | b'm' | b'd', ..] => (2, true, 2),
                [b'%', b'H' | b'I' | b'M' | b'S', ..] => (2, false, 2),
                [b'%', count @ b'1'..=b'9', b'f', ..] => (usize::from(count - b'0'), false, 3),
                [b'%', b'f', ..] => (0, false, 2),
                ref other => {
                    at += 1 + usize::from(other.starts_with(b"%%"));
                    runs.push(std::mem::replace(&mut run, Run { start: at, ..Run::default() }));
                    continue;
                }
            };
            (run.numbers, run.digits, run.is_open) =
                (run.numbers + 1, run.digits + digits, digits == 0);
            (run.has_date, run.has_clock) = (run.has_date || is_date, run.has_clock || !is_date);
            run.has_fraction |= text[at..at + length].ends_with('f');
            at += length;
        }
        runs.retain(|it| it.numbers > 1);
        Self { text: text.into(), runs }
    }

    /// Whether a date in the usual order, year, month and day, could be misread as this pattern.
    pub(super) fn has_day_after_year(&self) -> bool {
        self.text.starts_with("%Y") && self.text.find("%d") < self.text.find("%m")
    }

    /// Returns `None` if `text` does not match.
    pub(super) fn parse(&self, text: &str) -> Option<Result<BrokenDownTime, TimeError>> {
        let mut text = Cow::from(text);
        for run in &self.runs {
            let start = BrokenDownTime::parse_prefix(&self.text[..run.start], &*text).ok()?.1;
            let rest = text.get(start..)?;
            let found = rest.bytes().take_while(u8::is_ascii_digit).count();
            let has_zeros = rest.starts_with('0') && found > 1;
            if found > run.digits && run.is_open && !run.has_date && !has_zeros && found % 3 != 0 {
                return Some(Err(TimeError::NeedsWidth));
            }
            if found > run.digits && run.has_fraction && !run.is_open {
                return None;
            }
            if found < run.digits {
                let most_zeros = match run {
                    Run { is_open: true, .. } | Run { has_date: true, has_clock: true, .. } => 0,
                    Run { has_date: true, .. } => 1,
                    _ => run.digits - 1,
                };
                (run.digits - found <= most_zeros && !has_zeros).then_some(())?;
                text.to_mut().insert_str(start, &"0".repeat(run.digits - found));
            }
        }
        BrokenDownTime::parse(&self.text, &*text).ok().map(Ok)
    }
}
