//! Replays the newest segment during recovery, to rebuild the state and find the last valid record.

use std::collections::VecDeque;

use tp_proto::record::{Kind, Record};

use crate::checkpoint::Checkpoint;
use crate::dedup::DedupOutcome;
use crate::error::{Damage, Result};
use crate::lost_segment::SyncPoint;
use crate::salvage::{Salvage, Salvaged};
use crate::scanner::Scanner;
use crate::state::State;
use crate::storage::File;

/// A segment, read as far as its records go.
pub(crate) struct Replayed<F> {
    /// Positioned after the last valid record.
    pub scanner: Scanner<F>,
    pub state: State,
    /// Where its snapshot ends.
    pub records_start: u32,
    /// Whether its last record is an end record.
    pub ended: bool,
    /// Whether anything but zeros follows its last record.
    pub is_torn: bool,
    /// The last records, which nothing says were synced, with their offsets.
    pub unproven: VecDeque<(u32, Record)>,
}

pub(crate) fn replay<F: File>(
    mut scanner: Scanner<F>,
    checkpoint: Option<Checkpoint>,
    sync_point: Option<SyncPoint>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Replayed<F>> {
    let first = scanner.peek()?;
    if first.kind != Kind::Snapshot {
        return Err(scanner.damage("it does not begin with a snapshot").into());
    }
    let records_start = scanner.boundary().offset + first.record_bytes() as u32;
    let (size, mut state) = (scanner.size()?, State::default());
    let by_checkpoint = checkpoint.as_ref().map(Checkpoint::synced_extent);
    let by_sync_point =
        sync_point.map(|it| it.synced_extent(scanner.header.stream, scanner.header.number));
    let (mut synced, reaches) = by_checkpoint.max(by_sync_point).unwrap_or_default();
    if let Some(checkpoint) = checkpoint
        && let Some(boundary) = scanner.find(checkpoint.anchor)?
        && u64::from(boundary.offset) <= size
        && boundary.next == checkpoint.state.head.next
    {
        scanner.go_to(boundary);
        state = checkpoint.state;
    }
    let start = u64::from(scanner.boundary().offset);
    let mut salvage = Salvage::new(scanner, synced, reaches)?;
    let (mut unproven, mut dedup) = (VecDeque::new(), DedupOutcome::default());
    let (mut ended, mut is_torn) = (false, false);
    while let Some(salvaged) = salvage.next()? {
        let (offset, record) = match salvaged {
            Salvaged::Record { offset, record } => (offset, record),
            Salvaged::Damage(damage) => return Err(damage.into()),
            Salvaged::Torn { .. } => {
                is_torn = true;
                break;
            }
        };
        state.replay(&record, &mut dedup).map_err(|error| Damage {
            offset: offset.into(),
            ..salvage.scanner.damage(format!("a record cannot be understood ({error})"))
        })?;
        ended = record.envelope().kind == Kind::End;
        synced = synced.max(record.envelope().synced.into()).max(records_start.into());
        unproven.push_back((offset, record));
        while unproven.pop_front_if(|(at, _)| u64::from(*at) < synced).is_some() {}
        progress(u64::from(offset) - start, size.saturating_sub(start));
    }
    Ok(Replayed { scanner: salvage.scanner, state, records_start, ended, is_torn, unproven })
}
