//! Runs one machine and its program. The machine has a turn only when the client's port would give
//! it one, so one that forgets a deadline hangs here too.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tp_bus::parts::{Client, Exchange, NextFrame, Permissions};
use tp_client::bus::StateMachine;
use tp_client::bus::certified::{Job, Outcome};
use tp_log::Now;
use tp_proto::bus::bus_batch::{Addressing, BusBatch};
use tp_proto::bus::stats::ClientStats;
use tp_proto::bus::{DaemonId, Inbox};
use tp_proto::time::Timestamp;

use crate::millis;

/// How much a connection holds on its way to the daemon.
const WRITE_BYTES: usize = 256 << 10;

/// How long a program takes to find its daemon again.
pub const REDIAL_TIME: Duration = millis(50);

/// A machine whose deadline is still due after so many turns with no input is spinning.
const MOST_DUE_TURNS: u32 = 5;

/// All hosts have the same wall clock.
pub fn wall(time: Duration) -> Timestamp {
    Timestamp::from_nanos(1 << 60).plus(time)
}

/// A machine, and the code that calls it.
pub trait Program {
    fn machine(&mut self) -> &mut dyn StateMachine;

    fn filters(&self) -> &[&str] {
        &[]
    }

    /// Whether it joins as its machine's participant.
    fn is_participant(&self) -> bool {
        true
    }

    /// Makes its calls. This follows each turn of the machine's. `time` is the network's.
    fn act(&mut self, _now: Now, _time: Duration) {}

    /// When it next wants to act, on the network's clock.
    fn alarm(&self) -> Option<Duration> {
        None
    }

    /// Returns nothing if the process died at it.
    fn run(&mut self, _: Job) -> Option<Outcome> {
        unreachable!("it has no ledger")
    }
}

struct Line {
    client_id: u32,
    inbox: Inbox,
    granted: Permissions,
    last_will: Option<BusBatch>,
    written: VecDeque<BusBatch>,
}

impl Line {
    fn has_room(&self) -> bool {
        self.written.iter().map(|it| it.bytes().len()).sum::<usize>() < WRITE_BYTES
    }
}

pub struct Process {
    program: Rc<RefCell<dyn Program>>,
    started: Duration,
    random: Rng,
    line: Option<Line>,
    /// When it next tries to connect, and whether it has yet to notice that it must.
    redial: Duration,
    is_cut_off: bool,
    has_connected: bool,
    job: Option<(Duration, Job)>,
    due: Option<Duration>,
    due_turns: u32,
    pub turns: u64,
    pub stalled_until: Duration,
    pub has_ended: bool,
}

impl Process {
    pub fn new(program: Rc<RefCell<dyn Program>>, seed: u64, time: Duration) -> Self {
        Self {
            program,
            started: time,
            random: Rng::with_seed(seed),
            line: None,
            redial: time,
            is_cut_off: false,
            has_connected: false,
            job: None,
            due: None,
            due_turns: 0,
            turns: 0,
            stalled_until: time,
            has_ended: false,
        }
    }

    pub fn now(&self, time: Duration) -> Now {
        Now { wall: wall(time), uptime: time - self.started }
    }

    /// Ends its connection. A daemon that is still there publishes its last will.
    pub fn hang_up(&mut self, daemon: Option<(&mut Exchange, Duration)>, time: Duration) {
        let Some(line) = self.line.take() else { return };
        (self.is_cut_off, self.redial) = (true, time + REDIAL_TIME);
        if let Some((exchange, uptime)) = daemon {
            if let Some(words) = line.last_will {
                exchange.publish(words, &line.granted, uptime).unwrap();
            }
            exchange.clients.leave(line.client_id);
        }
    }

    pub fn connect(&mut self, exchange: &mut Exchange, daemon: DaemonId, time: Duration) {
        if self.line.is_some() || self.is_cut_off || time < self.redial.max(self.stalled_until) {
            return;
        }
        let (mut program, all) = (self.program.borrow_mut(), [">".to_owned()]);
        let inbox = Inbox { daemon, secret: self.random.u64(..), request: 0 };
        let client =
            Client::new(ClientStats::default(), Permissions::new(&all), inbox, Rc::default());
        let (client_id, mut granted) = (exchange.clients.join(client), Permissions::new(&all));
        let filters = program.filters().iter().map(|it| it.parse().unwrap()).collect();
        exchange.clients.subscribe(client_id, filters).unwrap();
        let participant = program.machine().participant().clone();
        if program.is_participant() {
            exchange.clients.admit(client_id, &participant).unwrap();
            granted.extend(&[participant.subject()]);
        }
        let last_will = program.machine().last_will();
        let last_will =
            last_will.map(|it| participant.enclose_bytes(Addressing::Plain, &[], 0, &it));
        program.machine().handle_connected(&all, self.now(time));
        self.line = Some(Line { client_id, inbox, granted, last_will, written: VecDeque::new() });
        (self.due, self.has_connected) = (Some(time), true);
    }

    /// Returns the machine one input, if there is any, and a turn if it is to have one. Returns
    /// whether anything happened.
    pub fn step(&mut self, mut daemon: Option<(&mut Exchange, Duration)>, time: Duration) -> bool {
        if time < self.stalled_until || !self.has_connected || self.has_ended {
            return false;
        }
        let (now, program) = (self.now(time), self.program.clone());
        let mut program = program.borrow_mut();
        // As with the port, it is chance whether a timer or waiting input comes first.
        let is_due = self.due.is_some_and(|due| due <= time);
        let has_input =
            !(is_due && self.random.bool()) && self.feed(&mut *program, &mut daemon, time);
        let is_turn = (has_input || is_due) && !self.has_ended;
        if is_turn {
            self.take_turn(program.machine(), has_input, time);
        }
        let is_acting = is_turn || program.alarm().is_some_and(|alarm| alarm <= time);
        if is_acting && !self.has_ended {
            program.act(now, time);
            if program.machine().take_has_work() {
                self.due = Some(time);
            }
        }
        self.has_ended |= is_turn && program.machine().is_done() && self.due != Some(time);
        is_acting
    }

    fn feed(
        &mut self,
        program: &mut dyn Program,
        daemon: &mut Option<(&mut Exchange, Duration)>,
        time: Duration,
    ) -> bool {
        let now = self.now(time);
        if std::mem::take(&mut self.is_cut_off) {
            program.machine().handle_disconnected(now);
            return true;
        }
        if let Some((_, job)) = self.job.take_if(|(due, _)| *due <= time) {
            match program.run(job) {
                Some(outcome) => program.machine().handle_outcome(outcome, now),
                None => self.has_ended = true,
            }
            return true;
        }
        let Some((line, (exchange, uptime))) = self.line.as_ref().zip(daemon.as_mut()) else {
            return false;
        };
        let queue = &mut exchange.clients.client(line.client_id).unwrap().queue;
        match queue.next(*uptime) {
            Some(NextFrame::BusBatches(bus_batches)) => {
                queue.confirm();
                for mut bytes in bus_batches {
                    program
                        .machine()
                        .handle_bus_batch(BusBatch::split_from(&mut bytes).unwrap(), now);
                }
                true
            }
            // A machine only passes a loss on to its program.
            Some(NextFrame::Loss(_)) => true,
            None => false,
        }
    }

    fn take_turn(&mut self, machine: &mut dyn StateMachine, has_input: bool, time: Duration) {
        let now = self.now(time);
        self.turns += 1;
        machine.advance(now);
        if let Some(line) = &mut self.line {
            while (line.has_room() || machine.is_done())
                && let Some(bus_batch) = machine.poll_bus_batch()
            {
                line.written.push_back(bus_batch);
            }
        }
        if self.job.is_none() {
            let longest = if self.random.u8(..50) == 0 { 100_000 } else { 3000 };
            let due = time + Duration::from_micros(self.random.u64(50..longest));
            self.job = machine.poll_job(now).map(|job| (due, job));
        }
        self.due = machine.deadline().filter(|_| !machine.is_done()).map(|due| self.started + due);
        let is_still_due = !has_input && self.due.is_some_and(|due| due <= time);
        self.due_turns = if is_still_due { self.due_turns + 1 } else { 0 };
        assert!(self.due_turns < MOST_DUE_TURNS, "{:?} spins at {time:?}", machine.participant());
    }

    /// Has the daemon take what was written, as far as it has room. Returns whether it took any.
    pub fn write(&mut self, exchange: &mut Exchange, uptime: Duration, time: Duration) -> bool {
        let Some(line) = &mut self.line else { return false };
        let waiting = line.written.len();
        while let Some(bus_batch) = line.written.pop_front_if(|it| exchange.has_room(it)) {
            let bus_batch = BusBatch::from_program(bus_batch.bytes().to_vec(), line.inbox).unwrap();
            exchange.publish(bus_batch, &line.granted, uptime).unwrap();
        }
        let has_written = line.written.len() < waiting;
        if has_written && line.written.is_empty() {
            self.due = Some(time);
        }
        has_written
    }

    /// Follows a call of a test's into the program.
    pub fn notice_call(&mut self, time: Duration) {
        let mut program = self.program.borrow_mut();
        if self.has_connected {
            program.act(self.now(time), time);
            self.due = program.machine().take_has_work().then_some(time).or(self.due);
        }
    }

    pub fn deadline(&self, has_daemon: bool, time: Duration) -> Option<Duration> {
        let redial = Some(self.redial).filter(|_| has_daemon && self.line.is_none());
        let alarm = self.program.borrow().alarm().filter(|_| self.has_connected);
        // What came for it during a stall is read at the end.
        let waking = Some(time).filter(|_| self.is_cut_off || time < self.stalled_until);
        let job = self.job.as_ref().map(|&(due, _)| due);
        let due = [self.due, redial, alarm, waking, job].into_iter().flatten().min();
        due.map(|due| due.max(self.stalled_until))
    }
}
