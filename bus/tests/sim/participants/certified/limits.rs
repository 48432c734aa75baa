//! Tests of certified delivery when ledgers, disks and queues fill.

use tp_client::bus::LossCause;
use tp_client::bus::certified::Notice;
use tp_client::bus::certified::OutgoingMessage;
use tp_client::{Encoding, ErrorKind, Timestamp};
use tp_log::Storage;
use tp_sim::Fault;

use super::sender::Sender;
use super::{Draft, Stage, up_to};
use crate::participants::world::Started;
use crate::{millis, seconds};

const LARGE: Draft = Draft { bytes: 10_000, ..Draft::SMALL };

fn held_up_sender(stage: &mut Stage) -> Started<Sender> {
    stage.desk.store.limit_bytes = 100_000;
    let sender = stage.expectant_sender();
    stage.trickle(&sender, 30, LARGE);
    stage.world.run(seconds(3));
    {
        let sender = sender.get();
        assert_eq!((sender.owes("gate"), sender.drafts.len()), (Some(10), 20));
        assert!(
            matches!(&sender.notices[..], [Notice::HeldUp { listener, .. }] if listener == "gate")
        );
        assert_eq!(sender.machine.blocking_listener(), Some("gate"));
    }
    sender
}

#[test]
fn at_its_limit_a_sender_names_the_listener_and_goes_on_once_that_confirms() {
    let mut stage = Stage::new();
    let sender = held_up_sender(&mut stage);
    let listener = stage.listener();
    stage.settle(&sender);
    assert_eq!(listener.get().numbers, up_to(30));
}

#[test]
fn at_its_limit_a_sender_goes_on_once_the_listener_is_removed() {
    let mut stage = Stage::new();
    let sender = held_up_sender(&mut stage);
    stage.world.call(&sender, |it| it.remove("gate"));
    stage.world.run(millis(500));
    assert_eq!(sender.get().machine.synced_end(), 31);
}

#[test]
fn a_full_disk_is_an_error_that_loses_nothing_and_ends_when_listeners_confirm() {
    let mut stage = Stage::new();
    stage.desk.store.limit_bytes = 1 << 30;
    let sender = stage.expectant_sender();
    stage.desk.store.disk().fill(1 << 20);
    stage.trickle(&sender, 100, LARGE);
    let error = sender.get().refusal.clone().expect("the disk never filled");
    assert_eq!(error.kind(), ErrorKind::Full);
    assert!(error.to_string().contains("the disk of the ledger simulated is full"), "{error}");
    assert_eq!(sender.get().machine.synced_end(), sender.get().machine.next_number());
    let listener = stage.listener();
    stage.settle(&sender);
    assert_eq!(listener.get().numbers, up_to(100));
}

#[test]
fn what_was_accepted_as_something_else_filled_the_disk_is_synced_once_there_is_room() {
    let mut stage = Stage::new();
    let (sender, listener) = (stage.expectant_sender(), stage.listener());
    stage.world.run(seconds(1));
    stage.desk.store.disk().fill(0);
    stage.publish(&sender, 50, LARGE);
    let ticket = stage.world.call(&sender, |it| it.machine.begin_flush()).unwrap();
    stage.world.run(seconds(1));
    let flushed = sender.get().machine.poll_flush(ticket);
    assert_eq!(flushed.unwrap().unwrap_err().kind(), ErrorKind::Full);
    stage.desk.store.disk().make_room();
    stage.settle(&sender);
    assert_eq!(listener.get().numbers, up_to(50));
}

#[test]
fn a_write_that_is_refused_as_a_ledger_opens_is_tried_again() {
    for step in 0..20 {
        let mut stage = Stage::new();
        let first = stage.sender();
        stage.world.kill(&first);
        stage.desk.store.disk().schedule_fault(step, Fault::Refusal);
        let Ok(sender) = stage.desk.start(&mut stage.world, 0) else { continue };
        let ticket = stage.world.call(&sender, |it| it.machine.begin_flush()).unwrap();
        stage.world.run(seconds(1));
        assert!(matches!(sender.get().machine.poll_flush(ticket), Some(Ok(()))), "step {step}");
    }
}

#[test]
fn a_listener_that_takes_nothing_holds_only_so_much() {
    let mut stage = Stage::new();
    (stage.desk.store.disk, stage.desk.store.limit_bytes) = (None, 1 << 30);
    let (sender, listener) = (stage.expectant_sender(), stage.listener());
    let until = stage.world.time() + seconds(10);
    stage.world.call(&listener, |it| it.busy_until = Some(until));
    stage.publish(&sender, 120, Draft { bytes: 256 << 10, ..Draft::SMALL });
    stage.world.run(seconds(3));
    stage.world.check_quiet(seconds(1));
    stage.world.kill(&sender);
    stage.world.run(seconds(5));
    assert!((30..=34).contains(&listener.get().numbers.len()), "{:?}", listener.get().numbers);
}

#[test]
fn a_slow_listener_gets_a_backlog_that_is_larger_than_its_queues() {
    let mut stage = Stage::new();
    (stage.desk.store.disk, stage.desk.store.limit_bytes) = (None, 1 << 30);
    stage.gate.pace = millis(20);
    let (sender, listener) = (stage.expectant_sender(), stage.listener());
    stage.publish(&sender, 120, Draft { bytes: 256 << 10, ..Draft::SMALL });
    stage.settle(&sender);
    assert_eq!(listener.get().numbers, up_to(120));
    assert!(!listener.get().has_lost(LossCause::Unregistered));
}

#[test]
fn one_refusal_frees_a_disk_that_is_full_of_confirmed_messages() {
    let mut stage = Stage::new();
    stage.desk.store.limit_bytes = 1 << 30;
    let (sender, _listener) = (stage.expectant_sender(), stage.listener());
    stage.desk.store.disk().fill(2 << 20);
    stage.trickle(&sender, 1, Draft { bytes: 900_000, ..LARGE });
    stage.settle(&sender);
    let (payload, time) = (&vec![0; 900_000], Timestamp::default());
    let order =
        OutgoingMessage { subject: "A", encoding: Encoding::RAW, payload, time, deadline: None };
    let refusal = stage.world.call(&sender, |it| it.machine.push(&order)).unwrap();
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Full);
    stage.world.call(&sender, |it| it.machine.close());
    stage.world.run(seconds(1));
    assert!(stage.desk.store.disk().space().unwrap().free_bytes > 1_500_000);
}
