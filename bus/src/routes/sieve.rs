//! Taking some subjects out of a parcel, while a note or a mark stays with its messages.

use tp_proto::batch::{BatchBuilder, BatchDecoder};
use tp_proto::bus::bus_batch::{BusBatch, BusBatchError};
use tp_proto::bus::republished::is_trailer;
use tp_proto::bus::route::FragmentContent;
use tp_proto::bus::{Scope, is_reserved};

use super::subjects::Subjects;

/// The message behind a parcel's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trailer {
    None,
    Note,
    StreamTrailer,
}

/// Walks a parcel once, however many questions are asked about it.
#[derive(Default)]
pub(crate) struct Sieve {
    decoder: BatchDecoder,
    /// Whose subjects the decoder holds.
    walked: Option<BusBatch>,
    builder: BatchBuilder,
    /// By topic number.
    verdicts: Vec<bool>,
}

impl Sieve {
    pub fn validate(&mut self, bus_batch: &BusBatch) -> Result<Scope, BusBatchError> {
        let scope = bus_batch.validate(&mut self.decoder);
        self.remember(bus_batch, scope)
    }

    pub fn validate_foreign(&mut self, bus_batch: &BusBatch) -> Result<Scope, BusBatchError> {
        let scope = bus_batch.validate_foreign(&mut self.decoder);
        self.remember(bus_batch, scope)
    }

    fn remember<T, E>(&mut self, bus_batch: &BusBatch, scope: Result<T, E>) -> Result<T, E> {
        self.walked = scope.is_ok().then(|| bus_batch.clone());
        scope
    }

    /// Gives a decoder that has walked this valid parcel.
    pub fn open(&mut self, bus_batch: &BusBatch) -> &mut BatchDecoder {
        if self.walked.as_ref().is_none_or(|it| it.bytes().as_ptr() != bus_batch.bytes().as_ptr()) {
            self.decoder.restart();
            while let Ok(Some(_)) = self.decoder.next(bus_batch.batch()) {}
            self.walked = Some(bus_batch.clone());
        }
        &mut self.decoder
    }

    /// Lets go of the last parcel.
    pub fn close(&mut self) {
        self.walked = None;
    }

    pub fn trailer(&mut self, bus_batch: &BusBatch) -> Trailer {
        match self.open(bus_batch).topics(bus_batch.batch()).last().filter(|it| is_reserved(it)) {
            None => Trailer::None,
            Some(subject) if is_trailer(subject) => Trailer::StreamTrailer,
            Some(_) => Trailer::Note,
        }
    }

    /// Whether any subject passes the test. A trailer's counts only if it is alone.
    pub fn any(&mut self, bus_batch: &BusBatch, test: impl FnMut(&[u8]) -> bool) -> bool {
        let subjects = self.open(bus_batch).topics(bus_batch.batch());
        subjects.filter(|it| bus_batch.count() == 1 || !is_reserved(it)).any(test)
    }

    /// The messages whose subjects pass, with the trailer if there are any.
    pub fn part(
        &mut self,
        bus_batch: &BusBatch,
        mut test: impl FnMut(&[u8]) -> bool,
    ) -> Option<BusBatch> {
        if !self.any(bus_batch, &mut test) {
            return None;
        }
        self.keep(bus_batch, |it| is_reserved(it) || test(it))
    }

    /// What a route's filters let through.
    pub fn allow(&mut self, content: &FragmentContent, subjects: &Subjects) -> FragmentContent {
        let FragmentContent::BusBatch { bus_batch, is_cut } = content else {
            return content.clone();
        };
        self.keep(bus_batch, |it| subjects.covers(it)).map_or(FragmentContent::Empty, |kept| {
            let is_less = kept.count() < bus_batch.count() && self.trailer(&kept) == Trailer::Note;
            FragmentContent::BusBatch { bus_batch: kept, is_cut: *is_cut || is_less }
        })
    }

    /// What its listeners need.
    ///
    /// A certified listener confirms whatever is missing from a parcel with a note, and its filters
    /// may not be known here yet. So such a parcel goes whole or not at all. One with a mark goes
    /// whole to whoever listens to the mark.
    pub fn want(
        &mut self,
        content: &FragmentContent,
        mut test: impl FnMut(&[u8]) -> bool,
    ) -> FragmentContent {
        let FragmentContent::BusBatch { bus_batch, is_cut } = content else {
            return content.clone();
        };
        let kept = match self.trailer(bus_batch) {
            Trailer::None => self.keep(bus_batch, test),
            Trailer::Note => self.any(bus_batch, test).then(|| bus_batch.clone()),
            Trailer::StreamTrailer
                if self.decoder.topics(bus_batch.batch()).last().is_some_and(&mut test) =>
            {
                Some(bus_batch.clone())
            }
            Trailer::StreamTrailer => self.part(bus_batch, test),
        };
        kept.map_or(FragmentContent::Empty, |bus_batch| FragmentContent::BusBatch {
            bus_batch,
            is_cut: *is_cut,
        })
    }

    fn keep(&mut self, bus_batch: &BusBatch, test: impl FnMut(&[u8]) -> bool) -> Option<BusBatch> {
        self.open(bus_batch);
        let (Self { decoder, builder, verdicts, .. }, batch) = (self, bus_batch.batch());
        verdicts.clear();
        verdicts.extend(decoder.topics(batch).map(test));
        if !verdicts.contains(&true) || !verdicts.contains(&false) {
            return verdicts.contains(&true).then(|| bus_batch.clone());
        }
        decoder.restart();
        while let Ok(Some(slot)) = decoder.next(batch) {
            if verdicts.get(usize::from(slot.topic_number)) == Some(&true) {
                // This cannot be refused, since the whole parcel has been validated.
                let _ = builder.push(&slot.entry(batch));
            }
        }
        let (batch, count) = builder.finish();
        Some(bus_batch.with_batch(count, &batch))
    }
}
