//! The simulated storage that keeps a participant's ledger from one run to the next.

use anyhow::{Result, ensure};
use tp_client::bus::certified::{Job, Ledger, Outcome};
use tp_log::Memory;
use tp_log::ledger::Owner;
use tp_proto::bus::participant::{Participant, Role};
use tp_sim::Disk;

use crate::participants::world::World;

/// Does a job, unless the process dies at it.
pub type Files = Box<dyn FnMut(Job) -> Option<Outcome>>;

pub struct Store {
    /// With none, each run has a new ledger in memory.
    pub disk: Option<Disk>,
    pub id: u64,
    pub limit_bytes: u64,
}

impl Store {
    pub fn on_disk(world: &mut World) -> Self {
        let disk = Some(Disk::new(world.random.u64(..)));
        Self { disk, id: world.random.u64(1..), limit_bytes: 1 << 20 }
    }

    pub fn open(
        &mut self,
        participant: &Participant,
        world: &mut World,
    ) -> Result<(Ledger, Files)> {
        let owner =
            Owner { name: participant.name.clone(), is_sender: participant.role == Role::Sender };
        let (epoch, now) = (world.random.u64(1..), world.outset());
        let Some(disk) = self.disk.clone() else {
            self.id = world.random.u64(1..);
            let (ledger, mut files) =
                Ledger::open(Memory::default(), owner, self.limit_bytes, [self.id, epoch], now)?;
            return Ok((ledger, Box::new(move |job| Some(files.run(job)))));
        };
        disk.restart();
        let (ledger, mut files) =
            Ledger::open(disk.clone(), owner, self.limit_bytes, [self.id, epoch], now)?;
        ensure!(!disk.is_down(), "the process died as it started");
        Ok((ledger, Box::new(move |job| Some(files.run(job)).filter(|_| !disk.is_down()))))
    }

    pub fn disk(&self) -> &Disk {
        self.disk.as_ref().expect("the ledger is in memory")
    }
}
