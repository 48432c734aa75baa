//! The command-line options that make `tpo bus pub` a certified sender, or `tpo bus sub` a
//! certified listener.

use std::path::PathBuf;
use std::time::Duration;

use tp_client::bus::BusBuilder;
use tp_client::bus::certified::{ListenerBuilder, SenderBuilder};

use crate::args::{parse_duration, parse_size};

#[derive(clap::Args)]
pub struct ParticipantArgs {
    /// Use certified delivery, under a name that is the same at each run
    #[arg(long, value_name = "NAME")]
    pub certified: Option<String>,

    /// Keep the ledger in this directory, so that it outlasts the command [default: in memory]
    #[arg(long, value_name = "DIR", requires = "certified", value_hint = clap::ValueHint::DirPath)]
    pub ledger: Option<PathBuf>,
}

impl ParticipantArgs {
    /// Builds a listener whose messages the caller must confirm explicitly.
    pub fn listener(&self, bus: BusBuilder, name: &str) -> ListenerBuilder {
        let builder = bus.certified_listener(name).explicit(true);
        self.ledger.iter().fold(builder, ListenerBuilder::ledger)
    }
}

#[derive(clap::Args)]
pub struct SenderArgs {
    #[command(flatten)]
    pub participant: ParticipantArgs,

    /// Keep the messages for this listener, even if it has never run. May be repeated
    #[arg(long = "listener", value_name = "NAME", requires = "certified")]
    listeners: Vec<String>,

    /// Give up on a message that is not confirmed in this time [default: never]
    #[arg(long, value_name = "DURATION", requires = "certified", value_parser = parse_duration)]
    time_limit: Option<Duration>,

    /// Wait for the listeners once the ledger is this large [default: 16GiB, or 64MiB in memory]
    #[arg(long, value_name = "BYTES", requires = "certified", value_parser = parse_limit)]
    ledger_limit: Option<u64>,
}

impl SenderArgs {
    pub fn builder(&self, bus: BusBuilder, name: &str) -> SenderBuilder {
        let mut builder = bus.certified_sender(name);
        builder = self.participant.ledger.iter().fold(builder, SenderBuilder::ledger);
        builder = self.time_limit.into_iter().fold(builder, SenderBuilder::time_limit);
        builder = self.ledger_limit.into_iter().fold(builder, SenderBuilder::limit_bytes);
        self.listeners.iter().fold(builder, |builder, name| builder.listener(name))
    }
}

/// A value under 64 KiB is refused, because it is probably a size that lacks its unit, or a 0 that
/// was meant as "no limit".
fn parse_limit(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size(text).ok().filter(|&bytes| bytes >= 64 << 10);
    bytes.map(|bytes| bytes as u64).ok_or("write a size of at least 64KiB, such as 500MiB or 2GiB")
}
