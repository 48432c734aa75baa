//! Defines replication errors, classified by how the worker must react to them.

use std::fmt::Display;

use tp_log::LogError;

pub(crate) type Result<T, E = ReplicationError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplicationError {
    /// Try again. Whether anything was written is unknown.
    #[error("{0}")]
    Transient(String),
    /// JetStream is at a storage limit. Try again, since retention may free some space.
    #[error("{0}")]
    Full(String),
    /// What it knew of JetStream no longer holds, so it must begin again as a standby.
    #[error("{0}")]
    Lost(String),
    /// It needs an operator.
    #[error("{0}")]
    Fatal(String),
}

pub(crate) fn unavailable(error: impl Display) -> ReplicationError {
    ReplicationError::Transient(format!("JetStream is not answering, or has no quorum ({error})"))
}

impl From<LogError> for ReplicationError {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Io { .. } => Self::Transient(error.to_string()),
            _ => Self::Fatal(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_io_error_of_the_log_is_tried_again() {
        let cause = || std::io::Error::other("any");
        let io = LogError::Io { action: "write", path: "log".into(), cause: cause() };
        assert!(matches!(io.into(), ReplicationError::Transient(_)));
        let sync = LogError::Sync { path: "log".into(), cause: cause() };
        for error in [sync, LogError::NoLog("log".into()), LogError::OtherLog("log".into())] {
            assert!(matches!(error.into(), ReplicationError::Fatal(_)));
        }
    }
}
