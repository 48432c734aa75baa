//! `tpo days` lists a stream's days.

use std::io::{self, Write};

use serde_json::{Value, json};
use tp_client::Day;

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
        true => {
            let objects = days.iter().map(|day| object(day, args.all));
            format!("{}\n", json!({"days": Value::from_iter(objects)}))
        }
        false => table("DATE, FIRST, LAST, MESSAGES, KEPT IN", days.iter().map(row)),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn row(day: &Day) -> [String; 5] {
    let date = day.date.map_or_else(|| "open".to_owned(), |date| date.to_string());
    let place = match (day.is_stored, day.is_archived) {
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

fn object(day: &Day, has_all: bool) -> Value {
    let mut object = json!({
        "date": day.date.map(|date| date.to_string()),
        "first": day.positions.start.get(),
        "last": day.positions.end.before(),
        "archived": day.is_archived,
    });
    if has_all {
        object["stored"] = day.is_stored.into();
    }
    object
}
