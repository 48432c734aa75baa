//! Notices messages that a queue's members here subscribe to, but whose daemon did not know that.
//!
//! Each daemon states which subjects it dispatches, in order with its messages. If a matching message
//! arrives from a daemon that has not stated its subject, the message may have reached no member. That
//! daemon is then asked, and unless its answer covers the subject, a possible loss is reported.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::DaemonId;

use super::FORGET_TIME;
use crate::subject_set::SubjectSet;

/// How long a daemon has to answer, before a possible loss is reported.
const ANSWER_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Source {
    /// What it last said that it dispatches, unless that may be out of date.
    covered: Option<Rc<SubjectSet>>,
    uncovered_since: Option<Duration>,
    heard: Duration,
}

#[derive(Default)]
pub(super) struct Coverage {
    /// What the members here subscribe to.
    pub wanted: Rc<SubjectSet>,
    sources: BTreeMap<DaemonId, Source>,
}

impl Coverage {
    /// Takes the subjects of another daemon's batch. Returns true if that daemon must now be asked.
    pub fn handle_subjects<'a>(
        &mut self,
        from: DaemonId,
        mut subjects: impl Iterator<Item = &'a [u8]>,
        now: Duration,
    ) -> bool {
        let source = self.sources.entry(from).or_default();
        source.heard = now;
        let (wanted, covered) = (&self.wanted, source.covered.as_ref());
        let is_new = source.uncovered_since.is_none()
            && covered.is_none_or(|it| it.id != wanted.id)
            && subjects.any(|it| wanted.covers(it) && covered.is_none_or(|set| !set.covers(it)));
        if is_new {
            source.uncovered_since = Some(now);
        }
        is_new
    }

    /// Returns true if the statement shows that messages may have been lost.
    pub fn handle_statement(
        &mut self,
        from: DaemonId,
        filters: &[String],
        is_change: bool,
        now: Duration,
    ) -> bool {
        let (source, covered) = (self.sources.entry(from).or_default(), SubjectSet::parse(filters));
        let was_covered = source.covered.is_none() && !is_change && covered.contains(&self.wanted);
        (source.covered, source.heard) = (Some(covered), now);
        source.uncovered_since.take().is_some() && !was_covered
    }

    /// A statement may be among the messages that were lost.
    pub fn handle_loss(&mut self, from: DaemonId) {
        self.sources.entry(from).and_modify(|it| it.covered = None);
    }

    pub fn awaits_answer(&self) -> bool {
        self.sources.values().any(|it| it.uncovered_since.is_some())
    }

    /// Takes the daemons that have not answered in time, or with `is_final` all that were asked.
    pub fn take_unanswered(&mut self, is_final: bool, now: Duration) -> Vec<DaemonId> {
        let is_due = |since: &mut Duration| is_final || now >= *since + ANSWER_TIME;
        let sources = self.sources.iter_mut();
        let due = sources.filter_map(|(&id, it)| it.uncovered_since.take_if(is_due).map(|_| id));
        let due = due.collect();
        self.sources.retain(|_, it| now < it.heard + FORGET_TIME);
        due
    }
}
