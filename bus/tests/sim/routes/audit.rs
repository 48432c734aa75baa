//! Checks what a subscriber received across routes against what was published.

use std::collections::BTreeMap;

use tp_proto::bus::DaemonId;

use super::daemon::Heard;
use super::plan::matches;
use super::world::{Listener, World};

/// How far one subject of one source has got.
#[derive(Clone, Copy)]
struct Place {
    next: usize,
    /// How many losses had been told by then.
    losses: u64,
}

#[derive(Default)]
pub struct Findings {
    pub delivered: u64,
    pub missed: u64,
    pub losses: u64,
}

/// `is_early` says that it was listening before anything was published, and so is owed everything.
/// Any other is owed each subject from the first that it got. `is_final` says that all has arrived.
pub fn audit(world: &World, listener: &Listener, is_early: bool, is_final: bool) -> Findings {
    let (mut found, mut places) = (Findings::default(), BTreeMap::<(DaemonId, &str), Place>::new());
    let is_owed = |source: DaemonId, subject: &str| {
        matches(&listener.filters, subject)
            && world.plan.connects(world.sources[&source].host, listener.host, subject, |_| true)
    };
    let mut owed = BTreeMap::new();
    for (&source, it) in &world.sources {
        for &subject in &it.subjects {
            let is_owed =
                *owed.entry((source, subject)).or_insert_with(|| is_owed(source, subject));
            if is_early && is_owed {
                places.insert((source, subject), Place { next: 0, losses: 0 });
            }
        }
    }
    let who = format!("the listener to {:?} on host {}", listener.filters, listener.host);
    let mut skip = |(source, subject), place: Place, until: usize, losses: u64| {
        let skipped = &world.sources[&source].subjects[place.next..until];
        let count = skipped.iter().filter(|&&it| it == subject).count() as u64;
        assert!(
            count == 0 || losses > place.losses,
            "{who} silently missed {count} of {subject} from {source} on host {}, in {}..{until}",
            world.sources[&source].host,
            place.next
        );
        found.missed += count;
    };
    let (mut losses, mut delivered, mut alike) = (0, 0, BTreeMap::new());
    for heard in listener.log.borrow().iter() {
        let Heard::Message { source, id, subject } = heard else {
            losses += 1;
            continue;
        };
        let (source, id) = (*source, *id as usize);
        let sent = world.sources[&source].subjects[id];
        assert!(sent == subject && owed[&(source, sent)], "{who} got {subject} from {source}");
        for (&(_, other), place) in places.range((source, "")..=(source, "~")) {
            let is_alike =
                alike.entry((sent, other)).or_insert_with(|| world.plan.treats_alike(sent, other));
            assert!(
                id >= place.next || !*is_alike,
                "{who} got {id} from {source} after {}",
                place.next - 1
            );
        }
        let before = places.insert((source, sent), Place { next: id + 1, losses });
        before.into_iter().for_each(|place| skip((source, sent), place, id, losses));
        delivered += 1;
    }
    for (key, place) in places.into_iter().filter(|_| is_final) {
        skip(key, place, world.sources[&key.0].subjects.len(), losses);
    }
    Findings { delivered, losses, ..found }
}

/// Checks that each daemon's replies came once and in order, and returns how many came.
pub fn audit_replies(requester: &Listener) -> u64 {
    let (mut last, mut count) = (BTreeMap::new(), 0);
    for heard in requester.log.borrow().iter() {
        if let Heard::Message { source, id, .. } = heard {
            assert!(
                last.insert(*source, *id) < Some(*id),
                "reply {id} from {source} came late or twice"
            );
            count += 1;
        }
    }
    count
}
