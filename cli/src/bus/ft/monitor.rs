//! `tpo bus ft --monitor` prints a group's active and standby members whenever they change.

use std::io::{self, Write};

use serde_json::{Value, json};
use tp_client::Timestamp;
use tp_client::bus::group::{GroupBuilder, MemberInfo};

use crate::failure::classify;
use crate::render::is_unsafe;
use crate::stop::{FLUSH_TIMEOUT, watch_for_stop};

pub async fn run(group: GroupBuilder, is_json: bool) -> anyhow::Result<()> {
    let mut stop = watch_for_stop(FLUSH_TIMEOUT)?;
    tokio::select! {
        failed = follow(group, is_json) => failed,
        _ = stop.changed() => Ok(()),
    }
}

async fn follow(group: GroupBuilder, is_json: bool) -> anyhow::Result<()> {
    let mut monitor = group.monitor().await.map_err(classify)?;
    loop {
        let (peers, time) = (monitor.next().await?, Timestamp::now());
        let line = if is_json {
            let members = Value::from_iter(peers.iter().map(object));
            json!({"time": time.to_string(), "members": members}).to_string()
        } else {
            format!("{time} active: {}; standby: {}", names(&peers, true), names(&peers, false))
        };
        writeln!(io::stdout(), "{line}")?;
    }
}

fn names(peers: &[MemberInfo], is_active: bool) -> String {
    let name =
        |it: &MemberInfo| format!("{} (weight {})", it.label.replace(is_unsafe, ""), it.weight);
    let names = Vec::from_iter(peers.iter().filter(|it| it.is_active == is_active).map(name));
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn object(peer: &MemberInfo) -> Value {
    let id = format!("{:016x}", peer.id);
    json!({"id": id, "label": peer.label, "weight": peer.weight, "active": peer.is_active})
}
