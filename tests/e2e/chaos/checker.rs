//! Holds the clients' histories to the guarantees. It knows nothing of nodes or faults.
//!
//! Histories are streamed, and only the reference's is kept, at 17 bytes for each message.

use std::collections::BTreeMap;

use super::feed::{Key, TWINS, twin_sends};
use super::journal::Entry;

pub type Violation = String;

macro_rules! require {
    ($condition:expr, $($violation:tt)+) => {
        if !$condition {
            return Err(format!($($violation)+));
        }
    };
}

/// The whole stream, as the reference subscriber saw it.
#[derive(Default)]
pub struct Log {
    /// By position, less one.
    keys: Vec<Key>,
    /// For each source, whether each id is there.
    present: BTreeMap<u64, Vec<bool>>,
}

impl Log {
    /// Checks that no position is missing, no message is there twice, and each source but the
    /// twins' is in order with no holes.
    pub fn from_reference(history: impl IntoIterator<Item = Entry>) -> Result<Self, Violation> {
        let mut log = Self::default();
        for entry in history {
            let next = log.keys.len() as u64 + 1;
            let key = match entry {
                Entry::Message(position, key) if position == next => key,
                _ => return Err(format!("the reference got `{entry}` for position {next}")),
            };
            require!(!log.has(key), "{key:?} is stored twice, again at {next}");
            let (ids, id) = (log.present.entry(key.source).or_insert(vec![false]), key.id as usize);
            let is_in_order = key.source == TWINS || id == ids.len();
            require!(is_in_order, "{key:?} at {next} is out of order: id {} is due", ids.len());
            ids.resize(ids.len().max(id + 1), false);
            ids[id] = true;
            log.keys.push(key);
        }
        Ok(log)
    }

    fn has(&self, key: Key) -> bool {
        self.present.get(&key.source).and_then(|ids| ids.get(key.id as usize)) == Some(&true)
    }

    /// Checks that every acknowledged message is there, and counts them.
    pub fn check_publisher(
        &self,
        history: impl IntoIterator<Item = Entry>,
        twin: Option<u64>,
    ) -> Result<u64, Violation> {
        let (mut checked, mut count) = (BTreeMap::new(), 0);
        for entry in history {
            let Entry::Acknowledged(Key { source, id: last }) = entry else {
                return Err(format!("a publisher recorded `{entry}`"));
            };
            let ids = checked.insert(source, last).unwrap_or(0) + 1..=last;
            for id in ids.filter(|id| twin.is_none_or(|twin| twin_sends(twin, *id))) {
                let key = Key { source, id };
                require!(self.has(key), "{key:?} was acknowledged and is lost");
                count += 1;
            }
        }
        Ok(count)
    }

    /// Checks that each matching position came once and in order, with the reference's content, or
    /// lay in a gap. Counts the messages and the gaps.
    pub fn check_subscriber(
        &self,
        history: impl IntoIterator<Item = Entry>,
        filtered: bool,
    ) -> Result<(u64, u64), Violation> {
        let end = self.keys.len() as u64 + 1;
        let at = |position: u64| self.keys[position as usize - 1];
        let matches = |position: u64| !filtered || at(position).matches_filter();
        let pass_over = |from: u64, to: u64| match (from..to).find(|it| matches(*it)) {
            Some(position) => Err(format!("position {position} was skipped with no gap")),
            None => Ok(()),
        };
        let (mut next, mut messages, mut gaps) = (1, 0, 0);
        for entry in history {
            let (first, last) = match entry {
                Entry::Message(position, _) => (position, position),
                Entry::Gap(first, last) => (first, last),
                Entry::Rewind => {
                    next = 1;
                    continue;
                }
                Entry::Place(_) => continue,
                _ => return Err(format!("it got `{entry}` before position {next}")),
            };
            require!(first >= next, "`{entry}` goes back from position {next}");
            require!(first <= last && last < end, "`{entry}` is outside the log");
            pass_over(next, first)?;
            if let Entry::Message(_, key) = entry {
                require!(key == at(first), "position {first} changed: {:?}, {key:?}", at(first));
                require!(matches(first), "position {first} does not match the filter");
                messages += 1;
            } else {
                gaps += 1;
            }
            next = last + 1;
        }
        pass_over(next, end)?;
        Ok((messages, gaps))
    }

    /// Checks that each snapshot had every topic's last value at its moment, and counts them.
    pub fn check_snapshots(
        &self,
        history: impl IntoIterator<Item = Entry>,
    ) -> Result<u64, Violation> {
        let (mut last_values, mut next, mut count) = ([0; 3], 1, 0);
        let at = |position: u64| self.keys[position as usize - 1];
        for entry in history {
            let Entry::Snapshot(moment, positions) = entry else {
                return Err(format!("it got `{entry}`"));
            };
            require!(moment >= next, "`{entry}` goes back from position {next}");
            require!(moment <= self.keys.len() as u64 + 1, "`{entry}` is outside the log");
            for position in std::mem::replace(&mut next, moment)..moment {
                let (key, last) = (at(position), &mut last_values[at(position).topic_index()]);
                let is_newer = |it: Key| it.source == TWINS && it.id > key.id;
                // What fills a twin's gap does not displace a value that came after it at the source.
                if !(key.source == TWINS && *last > 0 && is_newer(at(*last))) {
                    *last = position;
                }
            }
            require!(positions == last_values, "`{entry}` should have had {last_values:?}");
            count += 1;
        }
        Ok(count)
    }

    /// Checks that on each connection, a q subscriber got a run of the log's rows. Counts them.
    pub fn check_rows(&self, history: impl IntoIterator<Item = Entry>) -> Result<u64, Violation> {
        let (mut rows, mut is_first, mut count) =
            (self.keys.iter().filter(|it| it.is_row()), true, 0);
        for entry in history {
            match entry {
                Entry::Rewind => is_first = true,
                Entry::Row(key) => {
                    let due = if is_first { rows.find(|it| **it == key) } else { rows.next() };
                    require!(due == Some(&key), "it got {key:?}, where {due:?} was due");
                    (is_first, count) = (false, count + 1);
                }
                _ => return Err(format!("it got `{entry}`")),
            }
        }
        Ok(count)
    }
}

mod tests {
    use super::Entry::{Acknowledged, Gap, Message, Reset, Rewind, Row, Snapshot};
    use super::*;

    const PLAIN: u64 = 7;

    fn log(source: u64, ids: &[u64]) -> Result<Log, Violation> {
        Log::from_reference((1..).zip(ids).map(|(at, &id)| Message(at, Key { source, id })))
    }

    fn seen(position: u64) -> Entry {
        Message(position, Key { source: PLAIN, id: position })
    }

    #[track_caller]
    fn assert_caught<T>(outcome: Result<T, Violation>, part: &str) {
        let violation = outcome.err().expect("the checker missed it");
        assert!(violation.contains(part), "{violation}");
    }

    #[test]
    fn a_repeat_reorder_or_hole_in_the_log_is_caught() {
        assert_caught(log(PLAIN, &[1, 2, 2]), "twice");
        assert_caught(log(TWINS, &[2, 1, 2]), "twice");
        assert_caught(log(PLAIN, &[1, 3, 2]), "out of order");
        assert_caught(log(PLAIN, &[2]), "out of order");
        assert_caught(Log::from_reference([seen(1), Gap(2, 2), seen(3)]), "for position 2");
        assert_caught(Log::from_reference([seen(1), seen(3)]), "for position 2");
    }

    #[test]
    fn the_loss_of_an_acknowledged_message_is_caught() {
        let ack = |source, id| [Acknowledged(Key { source, id })];
        let plain = log(PLAIN, &[1, 2]).unwrap();
        assert_eq!(plain.check_publisher(ack(PLAIN, 2), None), Ok(2));
        assert_caught(plain.check_publisher(ack(PLAIN, 3), None), "lost");

        let ids: Vec<_> = (1..=30).rev().filter(|id| twin_sends(1, *id)).collect();
        let twins = log(TWINS, &ids).unwrap();
        assert_eq!(twins.check_publisher(ack(TWINS, 30), Some(1)), Ok(29));
        assert_caught(twins.check_publisher(ack(TWINS, 30), Some(0)), "id: 25");
    }

    #[test]
    fn a_subscriber_that_strays_from_the_log_is_caught() {
        let log = log(PLAIN, &[1, 2, 3, 4]).unwrap();
        let check = |history: &[Entry], filtered| log.check_subscriber(history.to_vec(), filtered);
        assert_eq!(check(&[seen(1), Rewind, Gap(1, 2), seen(3), seen(4)], false), Ok((3, 1)));
        assert_eq!(check(&[seen(1), seen(4)], true), Ok((2, 0)));

        assert_caught(check(&[seen(1), seen(3), seen(2)], false), "2 was skipped");
        assert_caught(check(&[Gap(1, 2), seen(4)], false), "3 was skipped");
        assert_caught(check(&[seen(1)], true), "4 was skipped");
        assert_caught(check(&[seen(1), seen(1)], false), "goes back");
        assert_caught(check(&[Message(1, Key { source: PLAIN, id: 2 })], false), "changed");
        assert_caught(check(&[seen(1), seen(2)], true), "filter");
        assert_caught(check(&[Gap(1, 4), seen(5)], false), "outside");
        assert_caught(check(&[seen(1), Reset], false), "reset");
    }

    #[test]
    fn a_stale_snapshot_and_a_missed_row_are_caught() {
        let log = log(TWINS, &[2, 4, 1, 5, 8]).unwrap();
        assert_eq!(log.check_snapshots([Snapshot(4, [0, 2, 1]), Snapshot(6, [0, 2, 5])]), Ok(2));
        assert_caught(log.check_snapshots([Snapshot(4, [0, 3, 1])]), "should have had");
        assert_caught(log.check_snapshots([Snapshot(6, [0, 2, 4])]), "should have had");

        let row = |id| Row(Key { source: TWINS, id });
        assert_eq!(log.check_rows([row(2), Rewind, row(8)]), Ok(2));
        assert_caught(log.check_rows([row(2), row(8)]), "was due");
        assert_caught(log.check_rows([row(5), Rewind, row(5)]), "was due");
    }
}
