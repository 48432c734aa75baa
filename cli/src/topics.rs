//! `tpo topics` lists a stream's topics, each with its count and its last value's position and time.

use std::io::{self, Write};

use tp_client::{Topic, print};

use crate::args::AdminArgs;
use crate::failure::{classify, note};
use crate::format::buffered_stdout;
use crate::render::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: AdminArgs,

    /// Subjects, in which * stands for one element and a final > for one or more. Quote them
    #[arg(value_name = "FILTER", default_value = ">")]
    filters: Vec<String>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let topics = args.stream.admin()?.topics(&args.filters).await.map_err(classify)?;
    let mut out = buffered_stdout();
    match args.json {
        true => write_json(&mut out, &topics)?,
        false if topics.is_empty() => note("the stream has no topic that matches"),
        false => write_text(&mut out, &topics)?,
    }
    Ok(out.flush()?)
}

fn write_json(out: &mut impl Write, topics: &[Topic]) -> io::Result<()> {
    out.write_all(br#"{"topics":["#)?;
    for (index, topic) in topics.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        print::write_topic(out, topic)?;
    }
    out.write_all(b"]}\n")
}

fn write_text(out: &mut impl Write, topics: &[Topic]) -> io::Result<()> {
    let widest = |heading: &str, width: fn(&Topic) -> usize| {
        topics.iter().map(width).fold(heading.len(), usize::max)
    };
    let a = widest("TOPIC", |it| it.name.chars().count());
    let b = widest("MESSAGES", |it| it.messages.max(1).ilog10() as usize + 1);
    let c = widest("POSITION", |it| it.position.get().ilog10() as usize + 1);
    writeln!(out, "{:a$}  {:b$}  {:c$}  TIME", "TOPIC", "MESSAGES", "POSITION")?;
    topics.iter().try_for_each(|Topic { name, messages, position, time, .. }| {
        writeln!(out, "{:a$}  {messages:<b$}  {position:<c$}  {time}", printable(name))
    })
}
