//! Repacks a batch with only some of its subjects. A control message or a stream trailer at the end
//! of the batch stays with the messages that it describes.

use tp_proto::batch::{BatchBuilder, BatchDecoder};
use tp_proto::bus::bus_batch::{BusBatch, BusBatchError};
use tp_proto::bus::republished::is_trailer;
use tp_proto::bus::route::{FragmentContent, RouteFragment};
use tp_proto::bus::{Scope, is_control};

use crate::subject_set::SubjectSet;

/// The kind of reserved message that ends a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trailer {
    None,
    ControlMessage,
    Stream,
}

/// Decodes a batch once, however many selections are made from it.
#[derive(Default)]
pub(crate) struct SubjectFilter {
    decoder: BatchDecoder,
    /// The batch whose subjects the decoder holds.
    decoded: Option<BusBatch>,
    builder: BatchBuilder,
    /// Whether each subject is kept, by topic number.
    verdicts: Vec<bool>,
}

impl SubjectFilter {
    pub fn validate(&mut self, batch: &BusBatch) -> Result<Scope, BusBatchError> {
        let scope = batch.validate(&mut self.decoder);
        self.decoded = scope.is_ok().then(|| batch.clone());
        scope
    }

    pub fn validate_foreign(&mut self, batch: &BusBatch) -> Result<Scope, BusBatchError> {
        let scope = batch.validate_foreign(&mut self.decoder);
        self.decoded = scope.is_ok().then(|| batch.clone());
        scope
    }

    /// Returns a decoder that has read all of this valid batch.
    pub fn decode(&mut self, batch: &BusBatch) -> &mut BatchDecoder {
        if self.decoded.as_ref().is_none_or(|it| it.bytes().as_ptr() != batch.bytes().as_ptr()) {
            self.decoder.restart();
            while let Ok(Some(_)) = self.decoder.next(batch.batch()) {}
            self.decoded = Some(batch.clone());
        }
        &mut self.decoder
    }

    pub fn release(&mut self) {
        self.decoded = None;
    }

    pub fn trailer(&mut self, batch: &BusBatch) -> Trailer {
        match self.decode(batch).topics(batch.batch()).last().filter(|it| is_control(it)) {
            None => Trailer::None,
            Some(subject) if is_trailer(subject) => Trailer::Stream,
            Some(_) => Trailer::ControlMessage,
        }
    }

    /// Whether any subject passes the test. A trailer's counts only if it is alone.
    pub fn any(&mut self, batch: &BusBatch, test: impl FnMut(&[u8]) -> bool) -> bool {
        let subjects = self.decode(batch).topics(batch.batch());
        subjects.filter(|it| batch.count() == 1 || !is_control(it)).any(test)
    }

    /// The messages whose subjects pass, with the trailer if there are any.
    pub fn select(
        &mut self,
        batch: &BusBatch,
        mut test: impl FnMut(&[u8]) -> bool,
    ) -> Option<BusBatch> {
        if !self.any(batch, &mut test) {
            return None;
        }
        self.retain(batch, |it| is_control(it) || test(it))
    }

    /// The part that a link's policy allows. Replies are exempt, since only a program that got the
    /// request can send one.
    pub fn select_allowed(
        &mut self,
        fragment: &RouteFragment,
        allowed: &SubjectSet,
    ) -> FragmentContent {
        let FragmentContent::BusBatch { bus_batch, is_cut } = &fragment.content else {
            return fragment.content.clone();
        };
        if fragment.to.is_some() && bus_batch.addressee().is_none() {
            return fragment.content.clone();
        }
        self.retain(bus_batch, |it| allowed.covers(it)).map_or(FragmentContent::Empty, |kept| {
            let is_less = kept.count() < bus_batch.count();
            let is_less = is_less && self.trailer(&kept) == Trailer::ControlMessage;
            FragmentContent::BusBatch { bus_batch: kept, is_cut: *is_cut || is_less }
        })
    }

    /// The part that subscribers are interested in.
    ///
    /// A certified listener confirms whatever is missing from a batch with a control message, and
    /// its filters may not be known here yet. So such a batch goes whole or not at all. A batch
    /// with a stream trailer goes whole to whoever subscribes to the trailer.
    pub fn select_wanted(
        &mut self,
        content: &FragmentContent,
        mut test: impl FnMut(&[u8]) -> bool,
    ) -> FragmentContent {
        let FragmentContent::BusBatch { bus_batch, is_cut } = content else {
            return content.clone();
        };
        let kept = match self.trailer(bus_batch) {
            Trailer::None => self.retain(bus_batch, test),
            Trailer::ControlMessage => self.any(bus_batch, test).then(|| bus_batch.clone()),
            Trailer::Stream
                if self.decoder.topics(bus_batch.batch()).last().is_some_and(&mut test) =>
            {
                Some(bus_batch.clone())
            }
            Trailer::Stream => self.select(bus_batch, test),
        };
        let content = |bus_batch| FragmentContent::BusBatch { bus_batch, is_cut: *is_cut };
        kept.map_or(FragmentContent::Empty, content)
    }

    fn retain(&mut self, batch: &BusBatch, test: impl FnMut(&[u8]) -> bool) -> Option<BusBatch> {
        self.decode(batch);
        let (Self { decoder, builder, verdicts, .. }, bytes) = (self, batch.batch());
        verdicts.clear();
        verdicts.extend(decoder.topics(bytes).map(test));
        if !verdicts.contains(&true) || !verdicts.contains(&false) {
            return verdicts.contains(&true).then(|| batch.clone());
        }
        decoder.restart();
        while let Ok(Some(slot)) = decoder.next(bytes) {
            if verdicts.get(usize::from(slot.topic_number)) == Some(&true) {
                // This cannot be refused, since the whole batch has been validated.
                let _ = builder.push(&slot.entry(bytes));
            }
        }
        let (bytes, count) = builder.finish();
        Some(batch.with_batch(count, &bytes))
    }
}
