//! Simulated programs for group tests: a member that works while it is active, and a monitor.

use std::ops::Range;
use std::time::Duration;

use tp_client::bus::StateMachine;
use tp_client::bus::group::{Event, MemberInfo, Membership, MonitorState};
use tp_log::Now;

use crate::participants::process::Program;

pub struct Worker {
    pub machine: Membership,
    pub id: u64,
    pub weight: u32,
    /// When it has worked. The last may be yet to end.
    pub shifts: Vec<Range<Duration>>,
    /// When it was last told to prepare, unless it has been activated since.
    pub prepared: Option<Duration>,
    /// How long it takes to stop work.
    pub stop_time: Duration,
    stopping_until: Option<Duration>,
}

impl Worker {
    pub fn new(machine: Membership, id: u64, weight: u32, stop_time: Duration) -> Self {
        let (shifts, prepared, stopping_until) = Default::default();
        Self { machine, id, weight, shifts, prepared, stop_time, stopping_until }
    }

    pub fn is_working(&self) -> bool {
        self.shifts.last().is_some_and(|it| it.end == Duration::MAX)
    }

    pub fn stop_work(&mut self, time: Duration) {
        self.shifts.last_mut().into_iter().for_each(|it| it.end = it.end.min(time));
    }

    pub fn set_weight(&mut self, weight: u32) {
        self.weight = weight;
        self.machine.set_weight(weight);
    }
}

impl Program for Worker {
    fn machine(&mut self) -> &mut dyn StateMachine {
        &mut self.machine
    }

    fn act(&mut self, _: Now, time: Duration) {
        if self.stopping_until.take_if(|until| *until <= time).is_some() {
            self.stop_work(time);
        }
        while self.stopping_until.is_none()
            && let Some(event) = self.machine.poll_event()
        {
            match event.unwrap() {
                Event::Prepare => self.prepared = Some(time),
                Event::Activate => {
                    assert!(self.prepared.take().is_some(), "it was activated unprepared");
                    assert!(!self.is_working(), "it was activated twice");
                    self.shifts.push(time..Duration::MAX);
                }
                Event::Deactivate => {
                    assert!(!self.shifts.is_empty(), "it was deactivated before any work");
                    self.stopping_until = Some(time + self.stop_time);
                }
                other => panic!("{other:?}"),
            }
        }
    }

    fn alarm(&self) -> Option<Duration> {
        self.stopping_until
    }
}

pub struct Watcher {
    pub machine: MonitorState,
    pub members: Vec<MemberInfo>,
}

impl Program for Watcher {
    fn machine(&mut self) -> &mut dyn StateMachine {
        &mut self.machine
    }

    fn act(&mut self, _: Now, _: Duration) {
        if let Some(members) = self.machine.poll_members() {
            self.members = members.unwrap();
        }
    }
}
