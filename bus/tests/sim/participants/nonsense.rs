//! Tests that the client's state machines survive malformed and extreme control messages.

use fastrand::Rng;
use tp_proto::bus::Inbox;
use tp_proto::bus::bus_batch::Addressing;
use tp_proto::bus::control_message::{
    ListenerMessage, MemberMessage, MemberState, SenderMessage, SenderMessageBody, Status,
};
use tp_proto::bus::participant::{Participant, Role};
use tp_proto::wire;

use super::bystander::Bystander;
use super::certified::{Draft, Stage, up_to};
use super::group::{TERMS, Team};
use super::world::World;
use crate::{millis, seconds};

fn number(random: &mut Rng) -> u64 {
    [0, 1, 2, 5, 1 << 63, u64::MAX - 1, u64::MAX][random.usize(..7)]
}

fn maybe(random: &mut Rng) -> Option<u64> {
    random.bool().then(|| number(random))
}

/// A control message of any kind, with extreme numbers. It may be cut short.
fn note(ledger: u64, random: &mut Rng) -> Vec<u8> {
    let ([a, b, c], mut note) = ([(); 3].map(|()| number(random)), Vec::new());
    let body = match random.u8(..4) {
        0 => SenderMessageBody::Carried {
            first: a,
            end: b,
            epoch: maybe(random),
            before: maybe(random),
        },
        1 => SenderMessageBody::Expired { first: a, end: b, epoch: maybe(random) },
        2 => SenderMessageBody::Answer { serial: a, start: maybe(random), end: b },
        _ => SenderMessageBody::Heartbeat {
            run: a,
            end: b,
            behind: vec!["gate".into(), String::new()],
        },
    };
    let (seen, from, is_asking) = (maybe(random), maybe(random), random.bool());
    // A registered listener that has confirmed too much would show the ledger to be an old copy.
    let status = Status {
        sender: "desk".into(),
        ledger,
        confirmed: 0,
        seen,
        serial: a,
        is_asking,
        from,
        stamp: None,
    };
    let member = MemberMessage {
        sent_micros: u64::MAX,
        id: a,
        label: "\u{1b}".repeat(random.usize(..300)),
        member_state: [MemberState::Joining, MemberState::Active, MemberState::Yielding]
            [random.usize(..3)],
        weight: b as u32,
        term: c,
        active_goal: 1,
        preparation_millis: c as u32,
        activation_millis: b as u32 % 1000,
    };
    match random.u8(..4) {
        0 => wire::encode_into(&SenderMessage { ledger, body }, &mut note),
        1 => wire::encode_into(&ListenerMessage::Status(status), &mut note),
        2 => {
            wire::encode_into(&ListenerMessage::Heartbeat { run: a, is_new: is_asking }, &mut note)
        }
        _ => wire::encode_into(&member, &mut note),
    }
    if random.u8(..4) == 0 {
        note.truncate(random.usize(..note.len()));
    }
    note
}

/// Has a participant say such control messages for two seconds, and die.
fn babble(world: &mut World, role: Role, name: &str, ledger: u64) {
    let (participant, babbler) =
        (Participant::new(role, name).unwrap(), world.start(2, Bystander::posing_as(role, name)));
    for _ in 0..2000 {
        let way = world.pick(&[Addressing::Plain, Addressing::Request(Inbox::default())]);
        let bus_batch = participant.enclose_bytes(way, &[], 0, &note(ledger, &mut world.random));
        world.call(&babbler, |it| it.to_say.push_back(bus_batch));
        world.run(millis(1));
    }
    world.kill(&babbler);
}

#[test]
fn another_partys_nonsense_does_not_disturb_certified_delivery() {
    let mut stage = Stage::new();
    let (sender, listener) = (stage.expectant_sender(), stage.listener());
    for role in [Role::Sender, Role::Listener] {
        stage.publish(&sender, 5, Draft::SMALL);
        babble(&mut stage.world, role, "other", stage.desk.store.id);
    }
    stage.world.call(&sender, |it| it.remove("other"));
    stage.settle(&sender);
    assert_eq!(listener.get().numbers, up_to(10));
    stage.world.check_quiet(seconds(1));
}

#[test]
fn a_number_that_the_sender_does_not_have_sets_off_no_flood_of_questions() {
    let mut stage = Stage::new();
    let (sender, listener) = (stage.expectant_sender(), stage.listener());
    stage.publish(&sender, 5, Draft::SMALL);
    stage.settle(&sender);
    let body = SenderMessageBody::Heartbeat { run: 0, end: u64::MAX, behind: Vec::new() };
    let participant = Participant::new(Role::Sender, "desk").unwrap();
    let bus_batch = participant.say(None, &SenderMessage { ledger: stage.desk.store.id, body });
    let twin = stage.world.start(2, Bystander::posing_as(Role::Sender, "desk"));
    stage.world.call(&twin, |it| it.to_say.push_back(bus_batch));
    stage.world.run(seconds(2));
    stage.world.check_quiet(seconds(1));
    stage.publish(&sender, 5, Draft::SMALL);
    stage.settle(&sender);
    assert_eq!(listener.get().numbers, up_to(10));
}

#[test]
fn a_group_settles_again_after_a_members_nonsense() {
    let mut team = Team::new(World::new(3, 0), TERMS);
    (0..2).for_each(|host| team.join(host, 1));
    team.settle();
    babble(&mut team.world, Role::Member, "g", 0);
    team.settle();
    team.check_monitor();
    team.world.check_quiet(TERMS.heartbeat);
}
