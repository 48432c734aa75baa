//! `tpo dedup` lists a stream's deduplication groups and their watermarks, and resets them.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::ensure;
use clap::Subcommand;
use serde::{Serialize, Serializer};
use tp_client::{Admin, DedupGroup, ErrorKind, Timestamp, Watermark};

use crate::args::AdminArgs;
use crate::failure::{classify, note};
use crate::render::{cells, counted, or_dash, table, table_if_any};

const GROUP_COLUMNS: &str =
    "GROUP, IDS PER, WATERMARKS, SKIPPED, DUPLICATES, LATE, UNVERIFIABLE, DISAGREEMENTS";

const WATERMARK_COLUMNS: &str = "GROUP, ORIGIN, TOPIC, ID, UPDATED";

#[derive(Subcommand)]
pub enum Action {
    /// List the dedup groups, or one of them, with their watermarks
    Ls {
        #[command(flatten)]
        stream: AdminArgs,

        /// Only this group
        group: Option<String>,

        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Clear a group's watermarks, so that ids which it has seen are stored again
    Reset {
        #[command(flatten)]
        stream: AdminArgs,

        /// The group's name
        group: String,

        /// Clear only this origin's
        #[arg(long, value_name = "NAME")]
        origin: Option<String>,
    },
}

type Listed = (DedupGroup, Vec<Watermark>);

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::Ls { stream, group, json } => {
            let groups = list(&mut stream.admin()?, group.as_deref()).await?;
            if json { print_json(&groups) } else { print_tables(&groups) }?;
        }
        Action::Reset { stream, group, origin } => {
            let mut admin = stream.admin()?;
            let count = admin.reset_group(&group, origin.as_deref()).await.map_err(classify)?;
            note(format_args!("cleared {} of group {group:?}", counted(count, "watermark")));
        }
    }
    Ok(())
}

async fn list(admin: &mut Admin, only: Option<&str>) -> anyhow::Result<Vec<Listed>> {
    let mut groups = admin.groups().await?;
    groups.retain(|group| only.is_none_or(|name| name == group.name));
    let mut listed = Vec::new();
    for group in groups {
        match admin.watermarks(&group.name).await {
            Ok(watermarks) => listed.push((group, watermarks)),
            // The group has been reset, or has expired, since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
    }
    if let Some(name) = only {
        let advice = "leave out the name to list them all";
        ensure!(!listed.is_empty(), "the stream has no dedup group {name:?}; {advice}");
    }
    Ok(listed)
}

fn print_tables(groups: &[Listed]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "{}", table(GROUP_COLUMNS, groups.iter().map(|(group, _)| group_row(group))))?;
    let rows = groups.iter().flat_map(|(group, all)| all.iter().map(|it| watermark_row(group, it)));
    table_if_any(WATERMARK_COLUMNS, rows).map_or(Ok(()), |text| write!(out, "\n{text}"))
}

fn group_row(group: &DedupGroup) -> [String; 8] {
    let DedupGroup { name, watermarks, skipped, duplicates, late, unverifiable, .. } = group;
    let per = if group.per_topic { "topic" } else { "origin" };
    cells![name, per, watermarks, skipped, duplicates, late, unverifiable, group.disagreements]
}

fn watermark_row(group: &DedupGroup, watermark: &Watermark) -> [String; 5] {
    let Watermark { origin, topic, id, updated, .. } = watermark;
    cells![group.name, origin, or_dash(topic.as_ref()), id, updated]
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Group<'a> {
    name: &'a str,
    per_topic: bool,
    skipped: u64,
    duplicates: u64,
    late: u64,
    unverifiable: u64,
    disagreements: u64,
    watermarks: Vec<WatermarkJson<'a>>,
}

#[derive(Serialize)]
struct WatermarkJson<'a> {
    origin: &'a str,
    topic: Option<&'a str>,
    id: u64,
    #[serde(serialize_with = "as_text")]
    updated: Timestamp,
}

fn as_text<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(time)
}

fn group_json((group, watermarks): &Listed) -> Group<'_> {
    let DedupGroup { ref name, per_topic, skipped, duplicates, late, unverifiable, .. } = *group;
    let watermarks = Vec::from_iter(watermarks.iter().map(|it| WatermarkJson {
        origin: &it.origin,
        topic: it.topic.as_deref(),
        id: it.id,
        updated: it.updated,
    }));
    let disagreements = group.disagreements;
    Group { name, per_topic, skipped, duplicates, late, unverifiable, disagreements, watermarks }
}

fn print_json(groups: &[Listed]) -> io::Result<()> {
    let groups = Vec::from_iter(groups.iter().map(group_json));
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, &BTreeMap::from([("groups", groups)]))?;
    writeln!(out)?;
    out.flush()
}
