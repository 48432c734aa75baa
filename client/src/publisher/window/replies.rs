//! Applies the worker's replies to the publisher's window: the handshake, acknowledgements and
//! refusals.

use tp_proto::admin::Watermark;
use tp_proto::wire::{Code, Refusal, Reply, Tally, Welcome};

use super::{ConnectionState, Next, Window};
use crate::error::{broken_protocol, refused};
use crate::watermark::append_watermarks;
use crate::{ErrorKind, PublishError};

impl Window {
    /// Handles one reply from the worker, starting with its welcome.
    pub fn handle_reply(&mut self, reply: Reply) -> Next {
        match reply {
            Reply::Heartbeat(_) => Next::Continue,
            Reply::Welcome(welcome) if !self.is_open() => self.handle_welcome(welcome),
            Reply::Watermarks(more) if !self.is_open() => self.handle_watermarks(more),
            Reply::Opened(tally) if !self.is_open() => self.opened(tally),
            Reply::Ack(tally) if self.is_open() => self.acknowledge(tally),
            Reply::Refused(refusal) => self.refused(refusal),
            Reply::Closed if self.connection == ConnectionState::Closing => {
                self.unconfirmed = 0;
                Next::HangUp("the publisher is closed".into())
            }
            _ => self.fail(broken_protocol("a reply came out of turn")),
        }
    }

    fn handle_welcome(&mut self, welcome: Welcome) -> Next {
        if let Some(member) = &mut self.member {
            member.arriving.clear();
            if member.group.reset_at_roll && !welcome.resets_groups {
                let reason = "this worker is too old for reset_at_roll; upgrade the node";
                return self.fail(ErrorKind::Protocol.because(reason));
            }
        }
        let stream = welcome.stream;
        match self.welcome.replace(welcome) {
            Some(before) if before.stream != stream && self.resume => {
                self.restart_with_new_id("the stream's log has been replaced by another")
            }
            _ => Next::Continue,
        }
    }

    fn handle_watermarks(&mut self, more: Vec<Watermark>) -> Next {
        match self.member.as_mut().map(|it| append_watermarks(&mut it.arriving, more)) {
            Some(Ok(())) => Next::Continue,
            Some(Err(error)) => self.fail(error),
            None => self.fail(broken_protocol("it sent watermarks to a publisher in no group")),
        }
    }

    fn opened(&mut self, tally: Tally) -> Next {
        if tally.batch < self.tally.batch {
            return self.restart_with_new_id("the stream's log has gone back to an earlier state");
        }
        if let Some(member) = &mut self.member {
            member.handle_opened();
        }
        (self.connection, self.resume) = (ConnectionState::Open, true);
        let next = self.acknowledge(tally);
        // Older connections are fenced now, so what the log lacks will not reach it by them.
        self.in_doubt = 0;
        self.adopt_tables();
        next
    }

    fn acknowledge(&mut self, tally: Tally) -> Next {
        let batches = tally.batch.checked_sub(self.tally.batch);
        let Some(batches) = batches.filter(|&batches| batches <= self.in_doubt as u64) else {
            return self.fail(broken_protocol("it acknowledged a batch that was not in flight"));
        };
        if let Some(last) = (batches as usize).checked_sub(1) {
            self.totals.acknowledged_id = self.sealed.get(last).map(|batch| batch.last_id);
        }
        let messages = self.settle(batches as usize);
        let stored = tally.stored.saturating_sub(self.tally.stored).min(messages);
        let unverifiable =
            tally.unverifiable.saturating_sub(self.tally.unverifiable).min(messages - stored);
        self.totals.acknowledged += messages;
        self.totals.stored += stored;
        self.totals.late += tally.late.saturating_sub(self.tally.late).min(stored);
        self.totals.unverifiable += unverifiable;
        self.totals.duplicates += messages - stored - unverifiable;
        self.totals.position = tally.position.or(self.totals.position);
        self.tally = tally;
        Next::Continue
    }

    fn refused(&mut self, refusal: Refusal) -> Next {
        match refusal.code {
            Code::TRY_AGAIN => Next::HangUp(refusal.reason),
            Code::UNKNOWN_PUBLISHER if self.in_doubt == 0 => {
                self.restart_with_new_id(&refusal.reason)
            }
            Code::UNKNOWN_PUBLISHER => self.fail(refused(refusal)),
            _ => {
                if self.is_open() && self.acknowledges() {
                    self.in_doubt = 0;
                }
                self.fail(refused(refusal))
            }
        }
    }

    /// This log holds none of the batches in doubt, so resending them under a new id repeats
    /// nothing.
    fn restart_with_new_id(&mut self, reason: &str) -> Next {
        if self.tally.batch > 0 {
            let cause = ErrorKind::LogReplaced.because(format_args!(
                "{reason}, so messages that were acknowledged may be gone; check the end of the \
                 stream, and publish them again from their source"
            ));
            self.report_loss(PublishError { cause, unknown: 0, not_written: 0 });
        }
        self.change_id();
        Next::HangUp(reason.into())
    }
}
