//! Drives the simulation. It holds one stream with its publishers and disk, and picks each next
//! step or fault at random.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use tp_log::settings::{Retention, RollSchedule, StreamSettings};
use tp_log::{LogError, Now, Opened, Ticket};
use tp_proto::position::{Bookmark, Cursor, Epoch, StreamId};
use tp_proto::time::Timestamp;
use tp_proto::wire::{GroupSpec, Start};

use crate::disk::{Disk, Fault, Tampering};
use crate::index;
use crate::model::Model;
use crate::publisher::Publisher;
use crate::table::Declaration;
use crate::worker::Worker;

const STEPS: usize = 600;
const SUBSCRIBER: &str = "rdb";

pub struct World {
    pub disk: Disk,
    pub settings: StreamSettings,
    /// Each such roll begins a segment.
    pub rolls_by_hand: bool,
    /// Whether some faults restart the worker with another declaration of a table.
    pub(crate) changes_tables: bool,
    declaration: Declaration,
    /// Whether the last start was refused for its table.
    was_refused: bool,
    pub(crate) random: Rng,
    pub(crate) model: Model,
    worker: Option<Worker>,
    publishers: Vec<Publisher>,
    next_origin: u8,
    now: Now,
    /// A subscriber's bookmark, which no restart may reset.
    bookmark: Option<Bookmark>,
    /// Its newest commit that is known to be durable, and one that is on its way.
    committed: Option<Cursor>,
    committing: Option<(Ticket, Cursor)>,
    old_checkpoint: Option<Vec<u8>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let group =
            GroupSpec { name: "twins".into(), per_topic: random.bool(), ..GroupSpec::default() };
        let publishers = vec![
            Publisher::plain(b'!', &mut random),
            Publisher::plain(b'"', &mut random),
            Publisher::twin(group.clone(), 5, &mut random),
            Publisher::twin(group, 7, &mut random),
        ];
        // A minute before the scheduled roll.
        let wall = Timestamp::default().plus(Duration::from_secs(20_000 * 86_400 - 60));
        Self {
            disk: Disk::new(random.u64(..)),
            settings: settings(&mut random),
            rolls_by_hand: true,
            changes_tables: false,
            declaration: Declaration::default(),
            was_refused: false,
            random,
            model: Model::new(),
            worker: None,
            publishers,
            next_origin: b'#',
            now: Now { wall, uptime: Duration::ZERO },
            bookmark: None,
            committed: None,
            committing: None,
            old_checkpoint: None,
        }
    }

    /// Takes steps with no faults but those that have been set on the disk.
    pub fn run(&mut self, steps: usize) -> Result<()> {
        (0..steps).try_for_each(|_| self.step())
    }

    pub(crate) fn run_with_faults(&mut self) -> Result<()> {
        let calm = self.random.u32(8..80);
        for _ in 0..STEPS {
            if self.random.u32(..calm) == 0 {
                self.fault();
            }
            if self.changes_tables && self.random.u32(..60) == 0 {
                self.change_table()?;
            }
            self.step()?;
        }
        Ok(())
    }

    /// Ends the faults, and checks that everything is acknowledged and outlasts a power cut.
    pub fn drain(&mut self) -> Result<()> {
        self.disk.heal();
        for _ in 0..20 {
            self.round()?;
            if self.worker.is_some() && self.publishers.iter().all(Publisher::is_idle) {
                self.disk.crash(Fault::PowerCut);
                self.drop_worker();
                self.start()?;
                ensure!(self.worker.is_some(), "the log does not open on a healthy disk");
                return self.check_index();
            }
        }
        bail!("service did not return once the faults had ended")
    }

    /// Stops the worker as SIGTERM would, on a healthy disk.
    pub fn stop(&mut self) -> Result<()> {
        self.flush()?;
        self.worker.iter_mut().for_each(|worker| worker.sequencer.finish(self.now));
        self.flush()?;
        self.drop_worker();
        Ok(())
    }

    pub fn now(&self) -> Now {
        self.now
    }

    /// Opens a disk with this world's settings.
    pub fn open(&mut self, disk: &Disk) -> Result<Opened<Disk>, LogError> {
        let ids = (StreamId(self.random.u64(..)), Epoch(self.random.u64(..)));
        tp_log::open(disk.clone(), self.settings.clone(), ids, self.now, &mut |_, _| {})
    }

    fn fault(&mut self) {
        let publisher = self.random.usize(..self.publishers.len());
        match self.random.u8(..24) {
            0..8 if !self.disk.has_scheduled_faults() => {
                // Faults come in runs, so that some fall within the recovery from the last.
                for _ in 0..self.random.u8(1..4) {
                    use Fault::*;
                    let fault =
                        [PowerCut, PowerCut, Kill, FailedSync, Refusal][self.random.usize(..5)];
                    self.disk.schedule_fault(self.random.u64(..12), fault);
                }
            }
            8 => self.disk.crash(Fault::PowerCut),
            9 => self.disk.crash(Fault::Kill),
            10 => self.disk.fill(self.random.u64(..300)),
            11 | 12 => self.disk.make_room(),
            13..16 if self.publishers[publisher].disconnect() => self.disk.count("connection cut"),
            16 if self.next_origin < b'z' => {
                self.disk.count("publisher killed");
                self.publishers[publisher].crash(self.next_origin, &mut self.random);
                self.next_origin += 1;
            }
            17 => {
                self.disk.count("clock stepped");
                let step = Duration::from_secs(self.random.u64(..100_000));
                let wall = self.now.wall;
                self.now.wall = if self.random.bool() { wall.plus(step) } else { wall.minus(step) };
            }
            18 | 19 => self.damage_checkpoint(),
            20 if !self.disk.has_scheduled_faults() => {
                use Tampering::*;
                let how = [Delete, DeleteDirectory, Truncate, Replace][self.random.usize(..4)];
                self.disk.schedule_fault(self.random.u64(..12), Fault::Tampering(how));
            }
            21.. => index::damage_file(&self.disk, &mut self.random),
            _ => {}
        }
    }

    fn change_table(&mut self) -> Result<()> {
        self.disk.count(self.declaration.change(&mut self.random));
        self.settings.tables = self.declaration.tables()?;
        self.disk.crash(if self.random.bool() { Fault::Kill } else { Fault::PowerCut });
        if self.random.bool() && !self.disk.has_scheduled_faults() {
            self.disk.schedule_fault(self.random.u64(..24), Fault::PowerCut);
        }
        Ok(())
    }

    fn damage_checkpoint(&mut self) {
        let Some(present) = self.disk.get("checkpoint") else { return };
        let torn = present[..self.random.usize(..=present.len())].to_vec();
        let (name, spoilt) = match (self.old_checkpoint.replace(present), self.random.bool()) {
            (Some(stale), true) => ("checkpoint made stale", Some(stale)),
            (None, true) => ("checkpoint deleted", None),
            (_, false) => ("checkpoint torn", Some(torn)),
        };
        self.disk.count(name);
        self.disk.put("checkpoint", spoilt);
    }

    fn step(&mut self) -> Result<()> {
        if self.disk.is_down() {
            self.drop_worker();
        }
        let Some(worker) = &mut self.worker else { return self.start() };
        let publisher = &mut self.publishers[self.random.usize(..4)];
        match self.random.u8(..103) {
            0..18 => (0..self.random.u8(1..6))
                .try_for_each(|_| publisher.publish(self.changes_tables))?,
            18..36 => publisher.send(worker),
            36..56 => {
                if let Some(link) = self.random.choice(worker.busy_links()) {
                    worker.receive(link, self.now)?;
                }
            }
            56..68 => publisher.receive(worker, &self.model)?,
            68..79 => return self.on_disk(Worker::write),
            79..88 => {
                let newest = self.random.bool();
                return self.on_disk(|worker| worker.sync(newest));
            }
            88..92 => return self.on_disk(Worker::do_maintenance),
            92..97 => {
                let span = Duration::from_millis(self.random.u64(..4000));
                self.now = Now { wall: self.now.wall.plus(span), uptime: self.now.uptime + span };
                worker.sequencer.tick(self.now);
            }
            97 if self.random.bool() && self.rolls_by_hand => _ = worker.sequencer.roll(self.now),
            100.. => return self.check_index(),
            _ => {
                if let (Some(bookmark), None) = (&self.bookmark, self.committing) {
                    worker.sequencer.commit_name(SUBSCRIBER, bookmark, self.now)?;
                    self.committing = Some((worker.sequencer.ticket(), bookmark.cursor));
                }
            }
        }
        Ok(())
    }

    fn check_index(&mut self) -> Result<()> {
        let Some(worker) = &mut self.worker else { return Ok(()) };
        let advanced = worker.advance_index(self.random.usize(..8));
        if self.disk.is_down() || self.disk.is_tampered_with() {
            return Ok(());
        }
        advanced?;
        let is_whole = self.model.destroyed.is_empty();
        index::check(&mut worker.index, &self.disk, &worker.sequencer, is_whole)
    }

    /// Moves everything along once.
    fn round(&mut self) -> Result<()> {
        if self.disk.is_down() {
            self.drop_worker();
        }
        let Some(worker) = &mut self.worker else { return self.start() };
        for publisher in &mut self.publishers {
            publisher.receive(worker, &self.model)?;
            publisher.send(worker);
        }
        while let Some(link) = worker.busy_links().pop() {
            worker.receive(link, self.now)?;
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        self.on_disk(Worker::write)?;
        self.on_disk(|worker| worker.sync(true))?;
        self.on_disk(Worker::do_maintenance)
    }

    /// Does some of the worker's I/O, and takes into the model what that makes durable.
    fn on_disk(&mut self, work: impl FnOnce(&mut Worker) -> Result<(), LogError>) -> Result<()> {
        let Some(worker) = &mut self.worker else { return Ok(()) };
        let durable = worker.sequencer.durable();
        let outcome = work(worker);
        if self.disk.is_down() || matches!(outcome, Err(LogError::Sync { .. })) {
            self.drop_worker();
            return Ok(());
        }
        if self.disk.is_tampered_with() {
            // Whatever became durable there now would be acknowledged, and gone after a restart.
            let reached = worker.sequencer.durable();
            let is_safe = reached == durable || self.disk.has_spared(reached.anchor.segment);
            ensure!(is_safe, "a sync counted after tampering");
            match outcome {
                Err(LogError::Lost(_)) => self.disk.count("tampering noticed"),
                // It must be readable from the segment that was spared.
                Ok(()) if reached != durable => return self.observe(self.model.head),
                other => return Ok(other?),
            }
            self.drop_worker();
            return Ok(());
        }
        outcome?;
        self.observe(self.model.head)
    }

    fn observe(&mut self, from: Cursor) -> Result<()> {
        let Some(Worker { sequencer, .. }) = &self.worker else { return Ok(()) };
        let (stream, epoch, durable) = (sequencer.stream(), sequencer.epoch(), sequencer.durable());
        self.model.read(&self.disk, sequencer, from..durable.head)?;
        self.bookmark = Some(Bookmark { stream, epoch, cursor: durable.head });
        if let Some((_, cursor)) = self.committing.take_if(|(it, _)| *it <= durable.ticket) {
            self.committed = Some(cursor);
        }
        Ok(())
    }

    fn drop_worker(&mut self) {
        (self.worker, self.committing) = (None, None);
        self.publishers.iter_mut().for_each(|publisher| _ = publisher.disconnect());
    }

    /// Tries to start a worker, and checks all that it has recovered.
    pub(crate) fn start(&mut self) -> Result<()> {
        self.disk.undo_tampering();
        self.disk.restart();
        let opened = self.open(&self.disk.clone());
        let is_undisturbed = !self.disk.is_down() && !self.disk.is_tampered_with();
        let opened = match opened {
            Ok(opened) if is_undisturbed => opened,
            Err(error @ LogError::Damaged(_)) if is_undisturbed => return Err(error.into()),
            Err(LogError::Tables(_)) => {
                self.disk.count("change to a table refused");
                self.declaration.is_decimal ^= true;
                (self.settings.tables, self.was_refused) =
                    (self.declaration.tables()?, is_undisturbed);
                return Ok(());
            }
            _ => {
                self.was_refused = false;
                self.disk.count("recovery cut short");
                return Ok(());
            }
        };
        self.disk.count("recovery");
        if opened.torn.is_some() {
            self.disk.count("torn tail cut");
        }
        let (sequencer, oldest) = (&opened.sequencer, opened.sequencer.oldest());
        if let Some(bookmark) = self.bookmark {
            let (_, reset) = sequencer.locate(Start::Bookmark(bookmark), None, sequencer.head())?;
            ensure!(reset.is_none(), "a restart reset a subscriber: {reset:?}");
        }
        let stored = sequencer.committed_at(SUBSCRIBER);
        ensure!(stored >= self.committed, "a commit of {:?} became {stored:?}", self.committed);
        if oldest > Cursor::START && self.model.destroyed.is_empty() {
            self.disk.count("recovery after retention");
            ensure!(self.settings.retention != Retention::default(), "the log's start has gone");
        }
        let table = sequencer.tables().declared().first().cloned();
        let is_as_declared = sequencer.tables().tables().eq(&self.settings.tables);
        ensure!(
            is_as_declared != sequencer.tables_mismatch().is_some(),
            "{table:?} is not declared"
        );
        self.worker = Some(Worker::new(opened));
        self.observe(oldest)?;
        let has_rows = self.model.last_row >= Some(oldest.next);
        let needs_rows = std::mem::take(&mut self.was_refused) || !is_as_declared;
        ensure!(
            has_rows || !needs_rows || !self.model.destroyed.is_empty(),
            "an empty table cannot change"
        );
        if table.is_some_and(|it| self.model.last_row.is_some_and(|row| row < it.since)) {
            self.disk.count("table replaced after retention");
        }
        Ok(())
    }
}

fn settings(random: &mut Rng) -> StreamSettings {
    let seconds = |random: &mut Rng, most| Duration::from_secs(random.u64(1..most));
    let midnight = RollSchedule { at: jiff::civil::Time::MIN, zone: jiff::tz::TimeZone::UTC };
    StreamSettings {
        segment_size: [600, 1500, 4096, 1 << 20][random.usize(..4)],
        checkpoint_freq: if random.u8(..4) == 0 { Duration::MAX } else { seconds(random, 6) },
        retention: Retention {
            age: (random.u8(..3) == 0).then(|| seconds(random, 30)),
            size: (random.u8(..3) == 0).then(|| random.u64(1000..8000)),
            keep_unread: random.bool(),
        },
        roll: random.bool().then_some(midnight),
        ..StreamSettings::default()
    }
}
