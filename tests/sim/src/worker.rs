//! Simulates a worker with the real sequencer, writer, maintenance and index. The work of each of its
//! threads is a separate step, so that the simulation can interleave them.

use std::collections::VecDeque;

use anyhow::{Result, bail};
use tp_log::{
    Index, LogError, Maintenance, Now, Opened, RecentRecords, Sequencer, Storage, Ticket, Unsynced,
    Writer,
};
use tp_proto::position::PublisherId;
use tp_proto::wire::{Code, Refusal, Reply, Request, Welcome};

use crate::disk::Disk;
use crate::index::extent;

/// What is on its way to the worker.
pub enum Sent {
    Open(Request),
    Batch(Vec<u8>),
}

#[derive(Default)]
struct Link {
    /// Once it has been opened, and until it is fenced.
    publisher: Option<PublisherId>,
    inbound: VecDeque<Sent>,
    /// Each waits until its ticket is durable.
    outbound: VecDeque<(Ticket, Reply)>,
}

pub struct Worker {
    pub sequencer: Sequencer,
    pub index: Index<Disk>,
    recent: RecentRecords,
    writer: Writer<Disk>,
    unsynced: VecDeque<Unsynced<<Disk as Storage>::File>>,
    maintenance: Maintenance,
    /// A link whose client has gone stays here, with whatever is still on its way.
    links: Vec<Link>,
}

impl Worker {
    pub fn new(Opened { sequencer, writer, .. }: Opened<Disk>) -> Self {
        let (recent, unsynced, maintenance, links) = Default::default();
        let index = Index::new(writer.storage().clone(), sequencer.settings().max_topics);
        Self { sequencer, index, recent, writer, unsynced, maintenance, links }
    }

    pub fn connect(&mut self, open: Request) -> usize {
        self.links.push(Link { inbound: [Sent::Open(open)].into(), ..Link::default() });
        self.links.len() - 1
    }

    pub fn carry(&mut self, link: usize, sent: Sent) {
        self.links[link].inbound.push_back(sent);
    }

    /// The links that have something on its way.
    pub fn busy_links(&self) -> Vec<usize> {
        (0..self.links.len()).filter(|&link| !self.links[link].inbound.is_empty()).collect()
    }

    pub fn reply(&mut self, link: usize) -> Option<Reply> {
        let durable = self.sequencer.durable().ticket;
        self.links[link].outbound.pop_front_if(|(ticket, _)| *ticket <= durable).map(|it| it.1)
    }

    /// Takes the next thing off a link.
    pub fn receive(&mut self, link: usize, now: Now) -> Result<()> {
        match (self.links[link].inbound.pop_front(), self.links[link].publisher) {
            (Some(Sent::Open(Request::OpenPublisher { id, resume, group, .. })), _) => {
                for old in self.links.iter_mut().filter(|it| it.publisher == Some(id)) {
                    let fenced = Reply::Refused(Code::TRY_AGAIN.because("fenced"));
                    *old =
                        Link { outbound: [(Ticket::default(), fenced)].into(), ..Link::default() };
                }
                let accepted = self.sequencer.open_publisher(None, id, resume, group, now)?;
                let (stream, epoch) = (self.sequencer.stream(), self.sequencer.epoch());
                let welcome = Welcome {
                    stream,
                    epoch,
                    acknowledges: true,
                    max_message_size: 1000,
                    resets_groups: true,
                    tables: self.sequencer.tables().clone(),
                };
                self.links[link].publisher = Some(id);
                self.links[link].outbound.extend([
                    (Ticket::default(), Reply::Welcome(welcome)),
                    (accepted.ticket, Reply::Opened(accepted.tally)),
                ]);
            }
            (Some(Sent::Batch(record)), Some(id)) => {
                let accepted = self.sequencer.publish(None, id, record, now)?;
                self.links[link].outbound.push_back((accepted.ticket, Reply::Ack(accepted.tally)));
            }
            (Some(Sent::Open(other)), _) => bail!("{other:?} opens no publisher"),
            _ => {}
        }
        self.hand_over_commit();
        Ok(())
    }

    fn hand_over_commit(&mut self) {
        let Some(commit) = self.sequencer.poll_commit() else { return };
        self.recent.extend(commit.records().map(|it| (commit.point().anchor, it.clone())));
        self.writer.push(commit);
    }

    /// Brings the index up to what is durable, after dropping some of the records in memory.
    pub fn advance_index(&mut self, dropped: usize) -> Result<(), Refusal> {
        self.recent.drain(..dropped.min(self.recent.len()));
        while !self.index.advance(extent(&self.sequencer), &mut self.recent)? {}
        Ok(())
    }

    pub fn write(&mut self) -> Result<(), LogError> {
        self.hand_over_commit();
        self.unsynced.extend(self.writer.write()?.unsynced);
        Ok(())
    }

    /// Syncs the oldest write, or the newest and with it all of them.
    pub fn sync(&mut self, newest: bool) -> Result<(), LogError> {
        let unsynced =
            if newest { self.unsynced.drain(..).next_back() } else { self.unsynced.pop_front() };
        if let Some(unsynced) = unsynced {
            self.sequencer.handle_synced(unsynced.sync()?);
        }
        Ok(())
    }

    pub fn do_maintenance(&mut self) -> Result<(), LogError> {
        self.maintenance.merge(self.sequencer.poll_maintenance());
        match self.maintenance.run(self.writer.storage()) {
            Err(LogError::Io { .. }) => Ok(()),
            other => other,
        }
    }
}
