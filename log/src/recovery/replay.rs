//! Rebuilding the state from the newest segment, and finding where its records stop.

use std::collections::VecDeque;

use tp_proto::position::Position;
use tp_proto::record::{Kind, Record};

use crate::checkpoint::Checkpoint;
use crate::dedup::Sifted;
use crate::error::{Damage, LogError};
use crate::scanner::Scanner;
use crate::state::State;
use crate::storage::File;

/// A segment, read as far as its records go. The scanner stands at that place.
pub(super) struct Replayed {
    pub state: State,
    /// Where its snapshot ends.
    pub records_start: u32,
    /// Whether its last record is an end record.
    pub ended: bool,
    /// The last records, which nothing says were synced, with their offsets.
    pub unproven: VecDeque<(u32, Record)>,
}

/// How far the log says that it was synced.
struct Proof {
    offset: u64,
    /// The first position known to lie beyond any damage.
    until: Option<Position>,
}

pub(super) fn replay<F: File>(
    scanner: &mut Scanner<F>,
    checkpoint: Option<Checkpoint>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Replayed, LogError> {
    // A segment gets its name only once its snapshot is synced.
    let first = scanner.peek()?;
    if first.kind != Kind::Snapshot {
        return Err(scanner.damage("it does not begin with a snapshot").into());
    }
    let records_start = scanner.place().offset + first.record_bytes() as u32;
    let mut proof = Proof { offset: records_start.into(), until: None };
    let mut replayed = Replayed {
        state: State::default(),
        records_start,
        ended: false,
        unproven: VecDeque::new(),
    };
    let size = scanner.size()?;
    if let Some(Checkpoint { anchor, state, .. }) = checkpoint {
        proof.offset = proof.offset.max(u64::from(anchor.offset) + 1);
        proof.until = Some(state.head.next);
        if let Some(place) = scanner.find(anchor)?.filter(|it| u64::from(it.offset) <= size) {
            scanner.go_to(place);
            replayed.state = state;
        }
    }
    let start = u64::from(scanner.place().offset);
    let mut sifted = Sifted::default();
    while !replayed.ended {
        let offset = scanner.place().offset;
        let record = match scanner.peek().and_then(|envelope| scanner.take(envelope)) {
            Ok(record) => record,
            Err(LogError::Damaged(damage)) => {
                return judge(scanner, damage, proof).map(|()| replayed);
            }
            Err(error) => return Err(error),
        };
        replayed.state.replay(&record, &mut sifted).map_err(|error| Damage {
            offset: offset.into(),
            ..scanner.damage(format!("a record cannot be understood ({error})"))
        })?;
        replayed.ended = record.envelope().kind == Kind::End;
        proof.offset = proof.offset.max(record.envelope().synced.into());
        replayed.unproven.push_back((offset, record));
        while replayed.unproven.pop_front_if(|(at, _)| u64::from(*at) < proof.offset).is_some() {}
        progress(u64::from(offset) - start, size.saturating_sub(start));
    }
    Ok(replayed)
}

/// Decides whether the records stop at a torn tail, which is no error, or at damage.
fn judge<F: File>(scanner: &Scanner<F>, damage: Damage, mut proof: Proof) -> Result<(), LogError> {
    let (mut from, mut resumes) = (scanner.place().offset.saturating_add(1), None);
    while let Some((offset, envelope)) = scanner.search(from)? {
        resumes.get_or_insert(envelope.position);
        proof.offset = proof.offset.max(envelope.synced.into());
        if proof.offset > damage.offset {
            break;
        }
        from = offset + envelope.record_bytes() as u32;
    }
    if proof.offset > damage.offset {
        let until = resumes.or(proof.until.max(damage.until)).filter(|&it| it >= damage.from);
        return Err(Damage { until, ..damage }.into());
    }
    Ok(())
}
