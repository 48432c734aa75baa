//! Computes when each row is due under `tpo import --rate` or `--speed`. Times count from the first
//! row, so delays do not accumulate.

use std::time::Duration;

use tp_client::Timestamp;

const MAX_DELAY: Duration = Duration::from_secs(100 * 365 * 86_400);

pub enum Pace {
    Rate { per_second: f64, rows: u64 },
    Speed { factor: f64, first: Option<Timestamp> },
}

impl Pace {
    pub fn new(rate: Option<f64>, speed: Option<f64>) -> Option<Self> {
        let by_rate = rate.map(|per_second| Self::Rate { per_second, rows: 0 });
        by_rate.or(speed.map(|factor| Self::Speed { factor, first: None }))
    }

    /// How long after the first row the next is due. One whose time runs backwards is overdue.
    pub fn due(&mut self, time: Option<Timestamp>) -> Duration {
        let seconds = match (self, time) {
            (Self::Rate { per_second, rows }, _) => {
                std::mem::replace(rows, *rows + 1) as f64 / *per_second
            }
            (Self::Speed { factor, first }, Some(time)) => {
                time.since(*first.get_or_insert(time)).as_secs_f64() / *factor
            }
            (Self::Speed { .. }, None) => 0.0,
        };
        Duration::try_from_secs_f64(seconds).map_or(MAX_DELAY, |it| it.min(MAX_DELAY))
    }
}

/// Notices the first time in a file that is earlier than the one before it.
#[derive(Default)]
pub struct TimeOrder {
    last: Option<Timestamp>,
    has_warned: bool,
}

impl TimeOrder {
    pub fn check(&mut self, time: Option<Timestamp>, unit: &str, line: u64) -> Option<String> {
        let is_backwards = self.last.replace(time?) > time;
        (is_backwards && !std::mem::replace(&mut self.has_warned, true)).then(|| {
            format!(
                "its times run backwards, first at {unit} {line}. --speed sends such rows at once; \
                 sort the file by time to replay them at their pace"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(mut pace: Pace, seconds: [i64; 4]) -> [u128; 4] {
        seconds.map(|it| pace.due(Some(Timestamp::from_nanos(it * 1_000_000_000))).as_millis())
    }

    #[test]
    fn a_rate_spaces_rows_evenly_and_a_speed_scales_their_own_gaps() {
        assert_eq!(millis(Pace::new(Some(4.0), None).unwrap(), [5, 9, 1, 6]), [0, 250, 500, 750]);
        assert_eq!(millis(Pace::new(None, Some(2.0)).unwrap(), [5, 9, 1, 6]), [0, 2000, 0, 500]);
        assert_eq!(
            millis(Pace::new(None, Some(1e-300)).unwrap(), [0, 1, 1, 1])[1],
            MAX_DELAY.as_millis()
        );
    }
}
