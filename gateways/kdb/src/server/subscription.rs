//! Turns what a connection's subscriber gets from the stream into calls of `upd` and `.u.end`.

use std::rc::Rc;

use anyhow::{Context as _, Result, bail};
use tp_client::{Bookmark, Client, Event, Message, Start, Subscriber};
use tp_proto::position::Cursor;

use super::context::{Context, Counted};
use super::outbox::Outbox;
use super::selection::{Selected, Selection};
use crate::codec::frame::{self, Call};
use crate::codec::write;
use crate::rows::{Destination, UpdateWriter, put_date};

/// The most messages that are looked at before it yields to other connections.
const MESSAGES_PER_YIELD: usize = 16_384;

pub(super) struct Subscription {
    pub selection: Selection,
    pub subscriber: Subscriber,
    sink: Sink,
    _counted: Counted,
}

struct Sink {
    context: Rc<Context>,
    /// In the order of the writer's tables.
    selected: Vec<Selected>,
    writer: UpdateWriter,
}

impl Subscription {
    pub async fn connect(
        context: &Rc<Context>,
        client: &Client,
        selection: Selection,
        start: Start,
    ) -> Result<Self> {
        let builder = client.subscriber(&context.stream).filters(selection.filters());
        let subscriber = builder.start(start).connect().await?;
        let selected = Vec::from_iter(selection.tables().cloned());
        let writer =
            UpdateWriter::new(Destination::Subscriber, selected.iter().map(|it| it.table.clone()));
        let sink = Sink { context: context.clone(), selected, writer };
        Ok(Self {
            selection,
            subscriber,
            sink,
            _counted: Counted::new(context, |it| &mut it.subscribers),
        })
    }

    /// Takes this event and any that have come after it, until the outbox is full.
    pub fn handle(&mut self, event: Event, outbox: &mut Outbox) -> Result<()> {
        let Self { subscriber, sink, .. } = self;
        let (mut event, mut left) = (Some(event), MESSAGES_PER_YIELD);
        let mut take_all = || {
            while let Some(next) = event.take() {
                sink.handle(&next, &mut outbox.bytes)?;
                while !outbox.is_full()
                    && let Some(message) = subscriber.next_in_batch()
                {
                    sink.handle_message(message, &mut outbox.bytes)?;
                    left = left.saturating_sub(1);
                }
                left = left.saturating_sub(1);
                if !outbox.is_full() && left > 0 {
                    event = subscriber.try_next()?;
                }
            }
            Ok(())
        };
        let outcome = take_all();
        sink.flush(&mut outbox.bytes);
        outcome
    }

    /// Sends all that it is owed from before `end`, where another subscription takes over.
    pub async fn finish(
        mut self,
        client: &Client,
        end: Bookmark,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let (from, sink) = (self.subscriber.bookmark(), &mut self.sink);
        drop(self.subscriber);
        if from == end {
            return Ok(());
        }
        // Unlike a live one, this subscriber is told at once that nothing more matches.
        let rest = client.subscriber(&sink.context.stream).filters(self.selection.filters());
        let mut rest = rest.start(Start::Bookmark(from)).until_end(true).connect().await?;
        while let Some(event) = rest.next().await?.filter(|_| !outbox.is_broken) {
            let after = match &event {
                Event::Message(message) => Cursor::at(message.position().plus(1)),
                Event::Roll(roll) => Cursor { next: roll.next, roll: roll.number },
                _ => from.cursor,
            };
            if after > end.cursor {
                break;
            }
            sink.handle(&event, &mut outbox.bytes)?;
            if outbox.is_full() {
                outbox.send().await;
            }
        }
        sink.flush(&mut outbox.bytes);
        Ok(())
    }
}

impl Sink {
    /// q has no word for a loss, so one is an error, which ends the connection.
    fn handle(&mut self, event: &Event, out: &mut Vec<u8>) -> Result<()> {
        match event {
            Event::Message(message) => self.handle_message(message, out)?,
            Event::Roll(roll) => {
                let date = roll.date.as_ref().and_then(|it| it.parse().ok());
                let date = date.with_context(|| format!("roll {} has no date", roll.number))?;
                self.flush(out);
                frame::write(out, Call::Async, |out| {
                    write::list(out, None, 2);
                    write::symbol(out, ".u.end");
                    put_date(out, date);
                });
            }
            Event::Gap(gap) => bail!("it is so far behind that {gap}"),
            Event::Reset(reset) => bail!("{}", reset.reason),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn handle_message(&mut self, message: &Message, out: &mut Vec<u8>) -> Result<()> {
        let Some(row) = message.row() else { return Ok(()) };
        let Some(index) = self.writer.find(|it| row.table().extends(it)) else {
            bail!("table {:?} is no longer what it subscribed to", row.table().name());
        };
        if self.selected[index].admits(&row) {
            self.writer.push(index, &row, out);
            self.context.count(|it| it.rows_out += 1);
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Vec<u8>) {
        self.writer.flush(out);
    }
}
