//! Works out which last values a subscription opens with, if any: a snapshot, what a conflating
//! subscriber has missed, or those of the topics that a change of filters has added.

use std::sync::Arc;

use tp_log::Wanted;
use tp_proto::position::Cursor;
use tp_proto::subject::Filters;
use tp_proto::wire::{Refusal, Start, Subscription};

use crate::connection::authorization::bad_filters;
use crate::index::lists::{Interest, List};
use crate::stream::SharedStream;

pub(super) struct Opening {
    pub list: List,
    /// Whether the list brings the subscriber up to the present. If not, it is all before its cursor.
    pub is_onward: bool,
    pub conflates: bool,
}

impl Opening {
    /// After a reset, a subscriber that began with a snapshot gets a new one.
    pub async fn take(
        stream: &SharedStream,
        subscription: &Subscription,
        (cursor, is_reset): (Cursor, bool),
        filters: &Arc<Filters>,
    ) -> Result<Option<Self>, Refusal> {
        let Subscription { start, paused, on_bus, conflates, ref snapshot, .. } = *subscription;
        let is_snapshot = start == Start::Snapshot
            || snapshot.as_ref().is_some_and(|it| !it.is_finished || is_reset);
        let backfill = snapshot.as_ref().and_then(|it| it.backfill.as_ref()).filter(|_| !is_reset);
        let is_onward = is_snapshot || conflates;
        if paused || on_bus || !(is_onward || backfill.is_some()) {
            return Ok(None);
        }
        let except = Filters::parse(backfill.map_or(&[][..], |it| &it.except));
        let interest =
            Interest { filters: filters.clone(), except: except.map_err(bad_filters)?.into() };
        let wanted = Wanted {
            cursor,
            backfill: backfill.map_or(cursor.next, |it| it.from),
            is_onward,
            has_markers: is_onward && !is_snapshot,
        };
        Ok(Some(Self { list: List::take(stream, wanted, &interest).await?, is_onward, conflates }))
    }

    /// The point in the stream that the last values are of.
    pub fn end(&self) -> Option<Cursor> {
        self.is_onward.then_some(self.list.values.end)
    }
}
