//! Simulates a publisher with the client's real send window, and queues in place of its socket.

use std::collections::VecDeque;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use tp_client::window::{Next, Pushed, Window};
use tp_proto::batch::{Encoding, Entry};
use tp_proto::position::PublisherId;
use tp_proto::record::Record;
use tp_proto::table::RowWriter;
use tp_proto::time::Timestamp;
use tp_proto::wire::GroupSpec;

use crate::model::{Model, TWINS, payload};
use crate::table;
use crate::worker::{Sent, Worker};

pub struct Publisher {
    window: Window,
    origin: u8,
    group: Option<GroupSpec>,
    /// A twin lacks the ids that this divides.
    gap: u64,
    last_id: u64,
    /// What the window has taken and not yet reported as acknowledged.
    in_flight: VecDeque<u64>,
    acknowledged: u64,
    /// The last id that was acknowledged, as the publisher would store it.
    last_acknowledged: u64,
    /// Its connection's number at the worker.
    link: Option<usize>,
}

impl Publisher {
    pub fn plain(origin: u8, random: &mut Rng) -> Self {
        Self::new(origin, None, u64::MAX, 0, random)
    }

    pub fn twin(group: GroupSpec, gap: u64, random: &mut Rng) -> Self {
        Self::new(TWINS, Some(group), gap, 0, random)
    }

    fn new(origin: u8, group: Option<GroupSpec>, gap: u64, last_id: u64, random: &mut Rng) -> Self {
        let window = Window::new(PublisherId(random.u64(..)), random.usize(50..2000));
        let window = group.clone().into_iter().fold(window, Window::in_group);
        Self {
            window,
            origin,
            group,
            gap,
            last_id,
            in_flight: VecDeque::new(),
            acknowledged: 0,
            last_acknowledged: last_id,
            link: None,
        }
    }

    /// Its process dies. A twin goes on from its last acknowledgement, and any other publisher
    /// starts afresh under `new_origin`. What it had sent may still reach the worker.
    pub fn crash(&mut self, new_origin: u8, random: &mut Rng) {
        *self = match self.group.clone() {
            Some(group) => Self::new(TWINS, Some(group), self.gap, self.last_acknowledged, random),
            None => Self::plain(new_origin, random),
        };
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn publish(&mut self, has_table: bool) -> Result<()> {
        let id = (self.last_id + 1..).find(|id| id % self.gap != 0).unwrap_or(u64::MAX);
        let (topic, origin) = (&[b'A' + (id % 3) as u8], &[self.origin]);
        let (time, encoding, payload) =
            (Timestamp::default(), Encoding::RAW, &payload((self.origin, id)));
        let mut entry = Entry { topic, origin, id, time, encoding, payload };
        let mut rows = RowWriter::default();
        // Rows come in runs, so that retention can remove them all.
        if has_table && self.group.is_none() && id / 8 % 3 == 1 {
            let owner = self.window.tables().get(table::TOPIC);
            let fields = table::fields(id, owner.map_or(1, |it| it.columns().len() as u64));
            match owner {
                Some(owner) => rows.write_fields(owner, table::TOPIC, &fields)?,
                None => fields.encode_into(&mut rows.bytes)?,
            }
            let encoding = if owner.is_some() { Encoding::ROW } else { Encoding::FIELDS };
            entry =
                Entry { topic: table::TOPIC.as_bytes(), encoding, payload: &rows.bytes, ..entry };
        }
        if let Pushed::Began | Pushed::Joined = self.window.push(&entry)? {
            self.in_flight.push_back(id);
            self.last_id = id;
        }
        Ok(())
    }

    /// Connects if need be, and sends what the window has.
    pub fn send(&mut self, worker: &mut Worker) {
        let link = *self.link.get_or_insert_with(|| worker.connect(self.window.open_request()));
        while let Some(batch) = self.window.poll_batch() {
            let record = Record::new(batch.envelope(), &batch.body);
            worker.carry(link, Sent::Batch(record.bytes().to_vec()));
        }
    }

    /// Takes the replies that have come, and checks each acknowledgement against the model.
    pub fn receive(&mut self, worker: &mut Worker, model: &Model) -> Result<()> {
        while let Some(reply) = self.link.and_then(|link| worker.reply(link)) {
            if let Next::HangUp(_) = self.window.handle_reply(reply) {
                self.disconnect();
            }
        }
        if let Some(Err(error)) = self.window.poll_outcome(u64::MAX) {
            bail!("a publisher failed: {error}");
        }
        let totals = self.window.totals();
        ensure!(totals.dropped == 0, "a message that fits its table was dropped");
        ensure!(totals.unverifiable == 0, "a message was dropped as unverifiable");
        ensure!(self.group.is_some() || totals.duplicates == 0, "a resend counted as a duplicate");
        let newly =
            totals.acknowledged - std::mem::replace(&mut self.acknowledged, totals.acknowledged);
        for id in self.in_flight.drain(..newly as usize) {
            let key = (self.origin, id);
            ensure!(model.holds(key), "{key:?} is acknowledged, and is not durable");
            self.last_acknowledged = id;
        }
        Ok(())
    }

    /// Returns whether it had a connection.
    pub fn disconnect(&mut self) -> bool {
        self.window.handle_disconnect("the connection was cut");
        self.link.take().is_some()
    }
}
