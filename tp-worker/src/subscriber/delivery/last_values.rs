//! Sends a subscriber last values: those that it opens with, and if it conflates, each later set.
//!
//! A conflating subscriber is sent a set only once its program has taken the one before. So nothing
//! grows stale in a socket or a queue, and all that the worker keeps for it is its cursor.

use bytes::Bytes;
use tp_log::Wanted;
use tp_net::NetError;
use tp_proto::position::Cursor;
use tp_proto::stats::Source;
use tp_proto::wire::Reply;
use tp_runtime::server::CloseReason;

use super::Delivery;
use crate::connection::heartbeats::with_heartbeats;
use crate::index::lists::{Interest, List};
use crate::subscriber::opening::Opening;
use crate::subscriber::replay_source;

impl Delivery<'_> {
    pub(super) async fn open(&mut self, opening: Opening) -> Result<(), CloseReason> {
        let Opening { list, is_onward, conflates } = opening;
        self.send_list(list).await?;
        let cursor = self.session.cursor();
        if is_onward {
            self.report(&Reply::CaughtUp(cursor));
        }
        self.session.state_mut().source = match (conflates, is_onward) {
            (true, _) => Source::Conflated,
            (false, true) => Source::Live,
            (false, false) => replay_source(&self.stream.borrow(), cursor),
        };
        if conflates {
            self.wait_until_taken().await?;
        }
        Ok(())
    }

    /// Sends the last values that have changed since the subscriber's cursor.
    pub(super) async fn conflate(&mut self) -> Result<(), CloseReason> {
        let cursor = self.session.cursor();
        let wanted = Wanted { cursor, backfill: cursor.next, is_onward: true, has_markers: true };
        let interest = Interest { filters: self.filters.clone(), except: Default::default() };
        let list =
            with_heartbeats(self.writer, List::take(self.stream, wanted, &interest)).await??;
        let is_empty = list.values.is_empty();
        self.send_list(list).await?;
        if !is_empty {
            self.wait_until_taken().await?;
        }
        Ok(())
    }

    async fn wait_until_taken(&mut self) -> Result<(), NetError> {
        self.report(&Reply::Conflated(self.session.cursor()));
        self.writer.flush().await?;
        with_heartbeats(self.writer, self.reached.recv()).await?.map(drop).ok_or(NetError::Closed)
    }

    async fn send_list(&mut self, list: List) -> Result<(), CloseReason> {
        if let Some(oldest) = list.values.gap {
            self.skip_to(oldest);
        }
        tokio::select! {
            sent = self.send_pages(&list) => sent?,
            refusal = list.evicted() => return Err(refusal.into()),
        }
        let cursor = &mut self.session.state_mut().cursor;
        *cursor = list.values.end.max(*cursor);
        Ok(())
    }

    async fn send_pages(&mut self, list: &List) -> Result<(), CloseReason> {
        let (mut from, mut is_done) = (list.values.start, list.values.is_empty());
        while !is_done {
            self.writer.flush().await?;
            let page = with_heartbeats(self.writer, list.page(self.stream, from, None)).await??;
            self.send_page(list, from..page.end, page.records.into()).await?;
            (from, is_done) = (page.end, page.is_last);
            let mut state = self.session.state_mut();
            state.cursor = state.cursor.max(from);
            state.records_end = state.cursor.next;
        }
        Ok(())
    }

    /// What a slow subscriber does not take is dropped, and made again when it has room.
    async fn send_page(
        &mut self,
        list: &List,
        cursors: std::ops::Range<Cursor>,
        records: Bytes,
    ) -> Result<(), CloseReason> {
        let bytes = records.len();
        self.writer.queue_records(vec![records]);
        while let owed @ 1.. = self.offer(bytes).await? {
            let again = list.page(self.stream, cursors.start, Some(cursors.end)).await?;
            self.writer.continue_records([Bytes::from(again.records).slice(bytes - owed..)]);
        }
        Ok(())
    }
}
