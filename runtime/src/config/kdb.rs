//! Defines the settings of a kdb+ gateway that can change while it runs. q's subscribers do not
//! reconnect, so only a new address takes a new process.

use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KdbSettings {
    /// The absolute path of each day's log, without its date.
    pub log: PathBuf,
    /// The zone of the stream's roll, and of q's times of day.
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub zone: TimeZone,
    /// It is false while another node runs the stream.
    pub is_serving: bool,
}
