//! What can go wrong, sorted by what the worker does about it.

use std::fmt::Display;

use tp_log::LogError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    /// Try again. Whether anything was written is unknown.
    #[error("{0}")]
    Passing(String),
    /// JetStream is at a storage limit. Try again, since retention may free some space.
    #[error("{0}")]
    Full(String),
    /// What it knew of JetStream no longer holds, so it must begin again as a standby.
    #[error("{0}")]
    Lost(String),
    /// It needs an operator.
    #[error("{0}")]
    Final(String),
}

impl Trouble {
    pub(crate) fn away(error: impl Display) -> Self {
        Self::Passing(format!("JetStream is not answering, or has no quorum ({error})"))
    }
}

impl From<LogError> for Trouble {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Io { .. } => Self::Passing(error.to_string()),
            _ => Self::Final(error.to_string()),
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
        assert!(matches!(io.into(), Trouble::Passing(_)));
        let sync = LogError::Sync { path: "log".into(), cause: cause() };
        for error in [sync, LogError::NoLog("log".into()), LogError::OtherLog("log".into())] {
            assert!(matches!(error.into(), Trouble::Final(_)));
        }
    }
}
