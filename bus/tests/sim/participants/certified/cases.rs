//! Tests of certified delivery: registration, names, and the identities of ledgers.

use tp_client::ErrorKind;
use tp_client::bus::certified::Notice;
use tp_client::bus::{Event, LossCause};

use super::{Draft, ListenerPlan, SenderPlan, SharedAudit, Stage, up_to};
use crate::{millis, seconds};

#[test]
fn a_listener_that_registers_on_seeing_a_message_gets_that_message() {
    let mut stage = Stage::new();
    let (sender, listener) = (stage.sender(), stage.listener());
    stage.world.run(seconds(5));
    stage.world.network.link(0).delay = millis(700);
    stage.trickle(&sender, 50, Draft { bytes: 10_000, ..Draft::SMALL });
    stage.world.run(seconds(3));
    stage.settle(&sender);
    assert_eq!(listener.get().numbers, up_to(50));
    assert!(listener.get().others.is_empty());
    assert!(
        matches!(&sender.get().notices[..], [Notice::Registered { listener, .. }] if listener == "gate")
    );
}

#[test]
fn a_listener_that_registers_after_the_grace_is_told_what_it_missed() {
    let mut stage = Stage::new();
    let (sender, listener) = (stage.sender(), stage.listener());
    stage.world.network.cuts.insert((1, 0));
    stage.publish(&sender, 3, Draft::SMALL);
    stage.world.run(seconds(3));
    stage.world.heal();
    stage.world.run(seconds(2));
    stage.publish(&sender, 1, Draft::SMALL);
    stage.settle(&sender);
    let listener = listener.get();
    assert_eq!(listener.numbers, [4]);
    assert!(matches!(&listener.others[..], [Event::Loss(it)] if it.count == Some(3)));
}

#[test]
fn a_listener_that_returns_has_its_backlog_without_waiting_for_any_timer() {
    let mut stage = Stage::new();
    let sender = stage.expectant_sender();
    stage.publish(&sender, 3, Draft::SMALL);
    stage.world.run(millis(3500));
    let listener = stage.listener();
    stage.world.run(millis(20));
    assert_eq!(listener.get().numbers, up_to(3));
}

#[test]
fn a_new_ledgers_numbers_are_not_taken_for_repeats() {
    let mut stage = Stage::new();
    stage.desk.store.disk = None;
    let listener = stage.listener();
    for _ in 0..2 {
        let sender = stage.sender();
        stage.publish(&sender, 3, Draft::SMALL);
        stage.settle(&sender);
        stage.world.kill(&sender);
    }
    assert_eq!(listener.get().numbers, [1, 2, 3, 1, 2, 3]);
}

#[test]
fn both_sides_hear_of_a_time_limit_and_the_sender_hears_on_time() {
    let mut stage = Stage::new();
    let sender = stage.expectant_sender();
    for time_limit in [None, Some(seconds(1)), None] {
        stage.publish(&sender, 2, Draft { time_limit, ..Draft::SMALL });
    }
    stage.world.run(millis(999));
    assert_eq!((sender.get().notices.len(), sender.get().owes("gate")), (0, Some(6)));
    stage.world.run(millis(2));
    let [Notice::Expired(expired)] = &sender.get().notices.clone()[..] else { panic!() };
    assert_eq!((expired.first, expired.last, sender.get().owes("gate")), (3, 4, Some(4)));
    let listener = stage.listener();
    stage.settle(&sender);
    assert_eq!(listener.get().numbers, [1, 2, 5, 6]);
    assert!(matches!(&listener.get().others[..], [Event::Expired(it)] if it == expired));
}

#[test]
fn two_live_users_of_one_name_are_each_told_once() {
    let mut stage = Stage::new();
    let (world, audit) = (&mut stage.world, SharedAudit::default());
    let sender = SenderPlan::new("desk", world, &audit).start(world, 2).unwrap();
    let listener = ListenerPlan::new("gate", world, &audit).start(world, 2).unwrap();
    let (senders, listeners) = ([sender, stage.sender()], [listener, stage.listener()]);
    stage.world.run(seconds(10));
    assert!(senders.iter().all(|it| it.get().notices == [Notice::NameInUse]));
    assert!(listeners.iter().all(|it| matches!(it.get().others[..], [Event::NameInUse])));
}

#[test]
fn a_restart_is_not_taken_for_a_second_user_even_if_the_old_beats_come_late() {
    let mut stage = Stage::new();
    let old = stage.desk.start(&mut stage.world, 2).unwrap();
    stage.world.run(millis(100));
    stage.world.network.partition(&[2]);
    stage.world.run(seconds(4));
    stage.world.kill(&old);
    let new = stage.sender();
    stage.world.heal();
    stage.world.run(seconds(10));
    assert_eq!(new.get().notices, []);
}

/// Delivers 10 messages, and puts back the sender's ledger as it was after the first `kept`.
fn restore_old_copy(stage: &mut Stage, kept: usize) {
    let sender = stage.sender();
    stage.publish(&sender, kept, Draft::SMALL);
    stage.settle(&sender);
    let copy = stage.desk.store.disk().fork();
    stage.publish(&sender, 10 - kept, Draft::SMALL);
    stage.settle(&sender);
    stage.world.kill(&sender);
    stage.desk.store.disk = Some(copy);
    stage.desk.audit.borrow_mut().rewind(stage.desk.store.id);
}

#[test]
fn a_sender_whose_ledger_is_an_old_copy_stops_before_it_has_published_anything() {
    let mut stage = Stage::new();
    let _listener = stage.listener();
    restore_old_copy(&mut stage, 4);
    let sender = stage.sender();
    stage.world.run(millis(50));
    let error = sender.get().failure.clone().expect("it has not noticed");
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert!(error.to_string().contains("listener gate has had a message 10"), "{error}");
}

#[test]
fn an_old_copy_that_has_outgrown_the_original_is_found_out_and_counts_nothing_as_confirmed() {
    for is_restarted in [false, true] {
        let mut stage = Stage::new();
        let mut listener = stage.listener();
        restore_old_copy(&mut stage, 4);
        if is_restarted {
            stage.world.kill(&listener);
        }
        // It hears nothing until it has stored numbers up to the listener's place, and past it.
        stage.world.kill_daemon(0);
        let sender = stage.sender();
        for count in [6, 2] {
            stage.publish(&sender, count, Draft::SMALL);
            stage.world.run(millis(50));
        }
        stage.world.start_daemon(0);
        if is_restarted {
            listener = stage.listener();
        }
        stage.world.run(seconds(3));
        let error = sender.get().failure.clone().expect("it has not noticed");
        assert!(error.to_string().contains("has had a message 10"), "{error}");
        assert_eq!(sender.get().machine.debts()[0].messages, 8);
        assert!(listener.get().numbers.iter().all(|it| *it <= 10));
    }
}

#[test]
fn a_listener_that_an_old_copy_does_not_know_is_told_that_it_misses_messages() {
    let mut stage = Stage::new();
    let listener = stage.listener();
    restore_old_copy(&mut stage, 0);
    stage.world.kill(&listener);
    let (sender, listener) = (stage.sender(), stage.listener());
    stage.publish(&sender, 2, Draft::SMALL);
    stage.world.run(seconds(10));
    assert!(listener.get().has_lost(LossCause::Unregistered) && listener.get().others.len() == 1);
    stage.world.check_quiet(seconds(1));
}

#[test]
fn it_is_told_so_though_it_hears_the_reused_numbers_before_any_beat() {
    let mut stage = Stage::new();
    let listener = stage.listener();
    restore_old_copy(&mut stage, 0);
    stage.world.kill(&listener);
    let (sender, listener) = (stage.sender(), stage.listener());
    stage.world.run(millis(100));
    stage.publish(&sender, 2, Draft::SMALL);
    stage.world.run(millis(300));
    assert!(listener.get().has_lost(LossCause::Unregistered));
}

#[test]
fn a_message_that_expires_while_the_daemon_is_away_is_not_sent_when_it_is_back() {
    let mut stage = Stage::new();
    let (sender, listener) = (stage.expectant_sender(), stage.listener());
    stage.world.kill_daemon(0);
    stage.publish(&sender, 1, Draft { time_limit: Some(seconds(1)), ..Draft::SMALL });
    stage.world.run(seconds(2));
    stage.world.start_daemon(0);
    stage.world.run(seconds(2));
    assert_eq!(listener.get().numbers, [0; 0]);
    assert!(listener.get().others.iter().any(|it| matches!(it, Event::Expired(_))));
}

#[test]
fn a_sender_does_not_settle_before_a_listener_that_is_there_has_heard_of_an_expiry() {
    let mut stage = Stage::new();
    let sender = stage.expectant_sender();
    stage.publish(&sender, 1, Draft { time_limit: Some(seconds(1)), ..Draft::SMALL });
    stage.world.run(seconds(2));
    stage.world.kill(&sender);
    let (listener, sender) = (stage.listener(), stage.sender());
    assert!(stage.world.run_until(seconds(5), || sender.get().machine.poll_settled(2).is_some()));
    assert!(matches!(listener.get().others[..], [Event::Expired(_)]));
    assert_eq!(sender.get().machine.debts()[0].next, 2);
}

#[test]
fn a_removed_listener_that_still_runs_registers_at_the_next_message_and_has_lost_nothing() {
    let mut stage = Stage::new();
    let (sender, listener) = (stage.expectant_sender(), stage.listener());
    stage.publish(&sender, 1, Draft::SMALL);
    stage.settle(&sender);
    stage.world.call(&sender, |it| it.remove("gate"));
    stage.publish(&sender, 1, Draft::SMALL);
    stage.settle(&sender);
    assert!(listener.get().numbers == up_to(2) && listener.get().others.is_empty());
    assert_eq!(sender.get().owes("gate"), Some(0));
}
