//! `tpo bus reply` answers bus requests one at a time, with a fixed text or a program's output.

use std::borrow::Cow;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::bail;
use tp_client::bus::{Event, Message};
use tp_client::{Error, ErrorKind};

use super::printer::note_loss;
use super::subscribe::subscribe;
use super::{DaemonArgs, reply_command};
use crate::args::parse_duration;
use crate::failure::{classify, note};
use crate::publish::input::payload;
use crate::stop::{FLUSH_TIMEOUT, watch_for_signal};

#[derive(clap::Args)]
#[command(override_usage = "tpo bus reply [OPTIONS] <FILTER> (<TEXT> | -- <COMMAND>...)")]
pub struct Args {
    /// The subjects to answer, in which * stands for one element and a final > for one or more
    filter: String,

    /// The reply to every request
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    #[arg(allow_negative_numbers = true)]
    text: Option<OsString>,

    /// A program and its arguments, run for each request. It gets the request on standard input
    /// and its subject in TPO_SUBJECT, and what it prints is the reply
    #[arg(last = true)]
    command: Vec<OsString>,

    /// Join this queue group, of whose members on any host only one gets each request
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,

    /// Stop after this many replies
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// How long the command may take over one request, before it is killed
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    command_timeout: Duration,

    /// How long to wait for an absent daemon [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    daemon: DaemonArgs,
}

impl Args {
    async fn answer(&self, request: &Message) -> anyhow::Result<Cow<'_, [u8]>> {
        let Some((program, arguments)) = self.command.split_first() else {
            return Ok(self.text.as_deref().unwrap_or_default().as_encoded_bytes().into());
        };
        Ok(reply_command::answer(program, arguments, request, self.command_timeout).await?.into())
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut stop = watch_for_signal(FLUSH_TIMEOUT)?;
    tokio::select! {
        served = serve(&args) => served?,
        _ = stop.changed() => if let Some(count) = args.count {
            bail!("interrupted before reply {count}");
        },
    }
    Ok(())
}

async fn serve(args: &Args) -> anyhow::Result<()> {
    let builder = args.daemon.builder(args.timeout)?;
    let filters = std::slice::from_ref(&args.filter);
    let mut requests = subscribe(builder.clone(), args.queue.as_deref(), filters).await?;
    let bus = builder.connect().await.map_err(classify)?;
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0 {
        match requests.next().await? {
            Event::Message(request) if request.reply_subject().is_some() => {
                match args.answer(&request).await {
                    Ok(answer) => {
                        tolerate_restart(bus.reply(&request, payload(&answer)).await)?;
                        left -= 1;
                    }
                    Err(error) if reply_command::cannot_ever_run(&error) => return Err(error),
                    Err(error) => {
                        note(format_args!("no reply to {}: {error:#}", request.subject()))
                    }
                }
            }
            Event::Loss(loss) => note_loss(&loss),
            _ => {}
        }
    }
    tolerate_restart(bus.flush().await)?;
    requests.close().await;
    Ok(())
}

/// A lost connection is only a warning. Requesters must retry if their replies were lost with it.
fn tolerate_restart(sent: Result<(), Error>) -> Result<(), Error> {
    match sent {
        Err(error) if error.kind() == ErrorKind::Disconnected => {
            note(format_args!("tpo: warning: {error}"));
            Ok(())
        }
        sent => sent,
    }
}
