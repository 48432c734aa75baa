//! `tpo days` lists a stream's days.

use std::io::{self, Write};

use tp_client::{Day, print};

use crate::args::AdminArgs;
use crate::render::{cells, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: AdminArgs,

    /// Also list the days that only the archive has
    #[arg(long)]
    all: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut admin = args.stream.admin()?;
    let days = if args.all { admin.all_days().await } else { admin.days().await }?;
    let text = match args.json {
        true => format!("{}\n", print::days(&days, args.all)),
        false => table("DATE, FIRST, LAST, MESSAGES, KEPT IN", days.iter().map(row)),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn row(day: &Day) -> [String; 5] {
    let date = day.date.map_or_else(|| "open".to_owned(), |date| date.to_string());
    let place = match (day.is_in_log, day.is_archived) {
        (true, true) => "log, archive",
        (true, false) => "log",
        (false, _) => "archive",
    };
    let (first, next) = (day.positions.start, day.positions.end);
    match next.since(first) {
        0 => cells![date, "-", "-", 0, place],
        count => cells![date, first, next.before(), count, place],
    }
}
