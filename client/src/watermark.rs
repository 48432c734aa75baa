//! The public [`Watermark`] type, which is the highest id that a dedup group has stored from a
//! source, and the assembly of a list of them from the worker's replies.

use tp_proto::admin::{self, MAX_WATERMARKS};

use crate::error::broken_protocol;
use crate::{Error, Timestamp};

/// The highest id that a dedup group has stored from one source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Watermark {
    /// Who made the messages.
    pub origin: String,
    /// Their topic, in a group that counts per topic.
    pub topic: Option<String>,
    /// The highest id. Lower ones may have been skipped, and another publisher of the group may
    /// still fill them in.
    pub id: u64,
    /// When the source last stored a message.
    pub updated: Timestamp,
}

impl Watermark {
    pub(crate) fn from_wire(watermark: admin::Watermark) -> Self {
        let admin::Watermark { origin, topic, id, updated } = watermark;
        Self { origin, topic, id, updated }
    }
}

/// Adds one reply's watermarks to those of the replies before it.
pub(crate) fn append_watermarks(
    all: &mut Vec<admin::Watermark>,
    more: Vec<admin::Watermark>,
) -> Result<(), Error> {
    if all.len() + more.len() > MAX_WATERMARKS {
        return Err(broken_protocol("it sent more watermarks than a stream can hold"));
    }
    all.extend(more);
    Ok(())
}
