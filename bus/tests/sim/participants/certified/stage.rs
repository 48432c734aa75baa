//! The setup for single tests of certified delivery: a sender, `desk`, on host 0, and a listener,
//! `gate`, on host 1.

use super::listener::Listener;
use super::sender::Sender;
use super::{Draft, ListenerPlan, SenderPlan, SharedAudit};
use crate::participants::world::{Started, World};
use crate::{millis, seconds};

pub struct Stage {
    pub world: World,
    pub desk: SenderPlan,
    pub gate: ListenerPlan,
}

impl Stage {
    pub fn new() -> Self {
        let (mut world, audit) = (World::new(3, 0), SharedAudit::default());
        let desk = SenderPlan::new("desk", &mut world, &audit);
        let gate = ListenerPlan::new("gate", &mut world, &audit);
        audit.borrow_mut().listen("gate", gate.filter);
        Self { world, desk, gate }
    }

    pub fn sender(&mut self) -> Started<Sender> {
        let sender = self.desk.start(&mut self.world, 0).unwrap();
        self.world.run(millis(1));
        sender
    }

    /// One with which the listener is registered ahead.
    pub fn expectant_sender(&mut self) -> Started<Sender> {
        let sender = self.sender();
        self.world.call(&sender, |it| it.add("gate"));
        sender
    }

    pub fn listener(&mut self) -> Started<Listener> {
        let listener = self.gate.start(&mut self.world, 1).unwrap();
        self.world.run(millis(1));
        listener
    }

    pub fn publish(&mut self, sender: &Started<Sender>, count: usize, draft: Draft) {
        self.world.call(sender, |it| it.publish(count, draft)).unwrap();
    }

    /// One at a time, so that each is a batch.
    pub fn trickle(&mut self, sender: &Started<Sender>, count: usize, draft: Draft) {
        for _ in 0..count {
            self.publish(sender, 1, draft);
            self.world.run(millis(10));
        }
    }

    #[track_caller]
    pub fn settle(&mut self, sender: &Started<Sender>) {
        let is_settled = self.world.run_until(seconds(20), || sender.get().is_settled());
        assert!(is_settled, "{:?}", sender.get().machine.debts());
    }
}

pub fn up_to(last: u64) -> Vec<u64> {
    (1..=last).collect()
}
