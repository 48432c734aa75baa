//! Tests that routing survives malformed input from a neighbour, or from a daemon of the same
//! network.

use fastrand::Rng;
use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::route::{
    FragmentContent, InterestEntry, InterestUpdate, MAX_HOPS, RouteFragment, RouteMessage,
};

use super::daemon::batch;
use super::plan::Plan;
use super::world::World;
use crate::millis;

const TEXTS: [&str; 8] = [">", "A", "B", "A.>", "_FT.x", "_LOCAL.A", "_STREAM.s", "_INBOX.1.2.3"];

fn number(random: &mut Rng) -> u64 {
    [0, random.u64(..4), random.u64(..60), u64::MAX - random.u64(..3)][random.usize(..4)]
}

fn texts(random: &mut Rng) -> Vec<String> {
    TEXTS.iter().chain(&["a..b"]).filter(|_| random.bool()).map(|it| it.to_string()).collect()
}

fn fragment(random: &mut Rng, ids: &[DaemonId]) -> RouteFragment {
    let subjects: Vec<_> =
        (0..random.u64(1..4)).map(|id| (id, TEXTS[random.usize(1..3)])).collect();
    let odd = [(0, TEXTS[random.usize(4..8)])];
    let (bytes, count) =
        batch(DaemonId(1), &[&subjects[..], &odd[..random.usize(..2)]].concat(), 1);
    let bus_batch = BusBatch::new(count + u16::from(random.u8(..20) == 0), None, &bytes);
    let content = match random.u8(..8) {
        0 => FragmentContent::Empty,
        1 | 2 => FragmentContent::Lost,
        3 => FragmentContent::Unknown,
        _ => FragmentContent::BusBatch { bus_batch, is_cut: random.bool() },
    };
    let [one, other, since, round] = [(); 4].map(|()| number(random));
    RouteFragment {
        source: DaemonId(random.u64(1..200)),
        to: random.choice(ids).copied().filter(|_| random.u8(..5) == 0),
        lane: random.u64(..3),
        from: one.min(other),
        end: one.max(other),
        since,
        round,
        trail: vec![DaemonId(9); random.choice([0, 1, MAX_HOPS]).unwrap()],
        content,
    }
}

fn word(random: &mut Rng, ids: &[DaemonId]) -> RouteMessage {
    let [version, round] = [(); 2].map(|()| number(random));
    let daemon = random.choice(ids).unwrap().0;
    match random.u8(..8) {
        0 => RouteMessage::Received(round),
        1 => RouteMessage::Beacon(random.bool().then_some(daemon)),
        2 => {
            let want = |filter| InterestEntry { filter, trail: vec![3; version as usize % 20] };
            let [added, removed] = [(); 2].map(|()| texts(random).into_iter().map(want).collect());
            RouteMessage::InterestUpdate(InterestUpdate {
                base: random.bool().then_some(round),
                version,
                added,
                removed,
                siblings: vec![],
            })
        }
        3 | 4 => RouteMessage::Applied { daemon, version, round },
        _ => RouteMessage::Lane { id: random.u64(..3), filters: texts(random) },
    }
}

/// It must not panic or spin, or give a program what only its own daemon may.
#[test]
fn nonsense_harms_no_daemon() {
    for seed in 0..6 {
        let (mut world, mut random) =
            (World::new(Plan::triangle(), 1 << 20, seed), Rng::with_seed(seed));
        let (local, open) = (world.listen(0, "_LOCAL.>"), world.listen(0, ">"));
        world.run(millis(500));
        // The real ends are told nothing of this.
        world.wires.iter_mut().for_each(|it| it.stalled_until = millis(1 << 20));
        let ids: Vec<_> = world.network.hosts().filter_map(|host| world.id(host)).collect();
        for _ in 0..20_000 {
            let (peer, time) = (ids[random.choice([2, 4]).unwrap()], world.time());
            let (fragment, word) = (fragment(&mut random, &ids), word(&mut random, &ids));
            match random.u8(..20) {
                0 => {
                    _ = world
                        .daemon(0)
                        .with_routes(time, |it, now| it.handle_message(peer, word, now))
                }
                1 | 2 => {
                    let to = random.bool().then_some(ids[0]);
                    let carrier =
                        if random.bool() { word.carrier(to) } else { fragment.carrier(to) };
                    world.daemon(1).exchange.protocol.as_mut().unwrap().publish(to, carrier, time);
                }
                3 => world.run(millis(1)),
                _ => {
                    let mut frame = 0u64.to_le_bytes().to_vec();
                    fragment.encode_head(&mut frame);
                    frame.extend(fragment.bus_batch().iter().flat_map(|it| it.bytes()));
                    _ = world.daemon(0).exchange.handle_fragments(peer, frame.into(), time);
                }
            }
        }
        world.run(millis(2000));
        assert!(local.ids().is_empty() && !open.ids().is_empty());
    }
}
