//! Publishes one connection's updates. One that is refused has none of its rows stored.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::OwnedMutexGuard;
use tokio::task::yield_now;
use tp_client::{Publisher, Timestamp};
use tp_proto::packed::{Packed, RowMeta};
use tp_proto::subject::Filters;
use tp_proto::table::Catalog;

use super::context::{Context, Counted};
use super::peer::Peer;
use crate::codec::Value;
use crate::rows::{Clock, Update, find_table};

/// How much a feed may have unsynced before it is no longer read.
const BUFFER_BYTES: usize = 8 << 20;

pub(super) struct Feed {
    context: Rc<Context>,
    peer: Rc<Peer>,
    publisher: Publisher,
    rules: Rules,
    clock: Clock,
    rows: Packed,
    _counted: Counted,
}

/// What an update must keep to. The worker checks too, but would refuse other updates with it.
#[derive(Default, PartialEq)]
struct Rules {
    tables: Catalog,
    granted: Vec<String>,
    limit_bytes: usize,
}

/// While a feed has it, no other begins or ends.
pub(super) struct FeedOrderGuard {
    _lock: OwnedMutexGuard<()>,
    began: Instant,
}

impl FeedOrderGuard {
    /// A new feed gives its turn up once it has been quiet for this long.
    pub const QUIET_TIME: Duration = Duration::from_millis(2);
    const LONGEST: Duration = Duration::from_millis(20);

    pub async fn take(context: &Context) -> Self {
        Self { _lock: context.feed_turn.clone().lock_owned().await, began: Instant::now() }
    }

    pub fn is_over(&self) -> bool {
        self.began.elapsed() >= Self::LONGEST
    }
}

/// Reports a connection that is cut off while it has an update that no publisher has taken.
pub(super) struct Unstored {
    pub is_waiting: bool,
    context: Rc<Context>,
    peer: Rc<Peer>,
}

impl Unstored {
    pub fn new(context: &Rc<Context>, peer: &Rc<Peer>) -> Self {
        Self { is_waiting: false, context: context.clone(), peer: peer.clone() }
    }
}

impl Drop for Unstored {
    fn drop(&mut self) {
        if self.is_waiting {
            tracing::error!("the last updates from {} were read, and not stored", self.peer.label);
            self.context.count(|it| it.lost_rows += 1);
        }
    }
}

impl Feed {
    pub async fn connect(context: &Rc<Context>, peer: &Rc<Peer>) -> Result<(Self, FeedOrderGuard)> {
        let mut turn = FeedOrderGuard::take(context).await;
        let builder = peer.client.publisher(&context.stream).buffer_bytes(BUFFER_BYTES);
        let publisher = builder.connect().await?;
        turn.began = Instant::now();
        let feed = Self {
            rules: Rules::of(&publisher, context, peer)?,
            clock: Clock::live(context.settings.borrow().zone.clone(), Timestamp::now()),
            _counted: Counted::new(context, |it| &mut it.feeds),
            context: context.clone(),
            peer: peer.clone(),
            publisher,
            rows: Packed::default(),
        };
        Ok((feed, turn))
    }

    /// Notes when the updates that follow arrived.
    pub fn handle_arrival(&mut self) {
        let zone = &self.context.settings.borrow().zone;
        match self.clock.zone() == zone {
            true => self.clock.set(Timestamp::now()),
            false => self.clock = Clock::live(zone.clone(), Timestamp::now()),
        }
    }

    /// Buffers an update's rows, first waiting for room.
    pub async fn publish(&mut self, table: &[u8], data: Value<'_>) -> Result<()> {
        loop {
            let Self { context, publisher, rules, clock, rows, .. } = self;
            let refusal = match rules.check(table, data, clock, rows).await {
                Ok(mut update) => loop {
                    let (mut range, table) = (0..rows.len(), Some(update.table()));
                    publisher.publish_packed((rows, &mut range), table, publisher.origin()).await?;
                    context.count(|it| it.rows_in += rows.len() as u64);
                    rows.clear();
                    if update.is_done() {
                        return Ok(());
                    }
                    update.encode(rows, &mut RowMeta::default(), rules.limit_bytes)?;
                },
                Err(refusal) => refusal,
            };
            // A reload may just have added the table, the column or the grant.
            publisher.wait_for_worker().await?;
            let new = Rules::of(publisher, context, &self.peer)?;
            if new == self.rules {
                return Err(refusal);
            }
            self.rules = new;
        }
    }

    /// Waits until every row so far is synced.
    pub async fn flush(&self) -> Result<()> {
        Ok(self.publisher.flush().await.map(drop)?)
    }

    pub async fn close(self) {
        if let Err(error) = self.publisher.close().await {
            tracing::error!("cannot store the last rows from {}: {error}", self.peer.label);
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let totals = self.publisher.totals();
        if let rows @ 1.. = totals.published - totals.acknowledged {
            tracing::error!("{rows} rows from {} may not have been stored", self.peer.label);
            self.context.count(|it| it.lost_rows += rows);
        }
    }
}

impl Rules {
    fn of(publisher: &Publisher, context: &Context, peer: &Peer) -> Result<Self> {
        let (tables, granted) = (publisher.catalog(), peer.grant(context)?.publish);
        Ok(Self { tables, granted, limit_bytes: publisher.max_message_size() as usize })
    }

    /// Checks every row. It leaves the first ones in `rows`, and gives the others.
    async fn check<'a>(
        &'a self,
        table: &[u8],
        data: Value<'a>,
        clock: &'a Clock,
        rows: &mut Packed,
    ) -> Result<Update<'a>> {
        let mut update = Update::new(find_table(&self.tables, table)?, data, clock)?;
        let is_granted = self.granted.iter().any(|it| it == ">" || it == update.table().filter());
        let granted = (!is_granted).then(|| Filters::parse(&self.granted)).transpose()?;
        let encode = |update: &mut Update<'_>, rows: &mut Packed| -> Result<()> {
            rows.clear();
            update.encode(rows, &mut RowMeta::default(), self.limit_bytes)?;
            let Some(granted) = &granted else { return Ok(()) };
            for row in (0..rows.len()).filter_map(|it| rows.get(it)) {
                let (topic, advice) =
                    (row.topic.escape_ascii(), "see `users` in the node's ems.yaml");
                ensure!(
                    granted.matches(row.topic),
                    "this user may not publish to {topic}; {advice}"
                );
            }
            Ok(())
        };
        encode(&mut update, rows)?;
        if !update.is_done() {
            // Encoding the rest twice keeps a long update from taking many times its own size.
            let (mut rest, mut spare) = (update.clone(), Packed::default());
            while !rest.is_done() {
                yield_now().await;
                encode(&mut rest, &mut spare)?;
            }
        }
        Ok(update)
    }
}
