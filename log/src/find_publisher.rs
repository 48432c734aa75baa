//! Finds who published a message. Its segment has that, in a snapshot or in a later change.

use std::collections::HashMap;

use tp_proto::admin::PublisherInfo;
use tp_proto::position::Position;
use tp_proto::record::Kind;
use tp_proto::wire::{self, GroupSpec};

use crate::error::Result;
use crate::scanner::Scanner;
use crate::segment;
use crate::state::{Change, ClientInfo, State};
use crate::storage::{Access, Storage};

/// `position` must have been written. There is no sender if it has been removed, or lost in a repair.
pub fn find_publisher(storage: &impl Storage, position: Position) -> Result<Option<PublisherInfo>> {
    let name = segment::list(storage)?.into_iter().rfind(|it| it.first <= position);
    let Some(name) = name else { return Ok(None) };
    let mut scanner = Scanner::open(storage, name, Access::Read)?;
    let (mut snapshot, mut opened) = (None, HashMap::new());
    let publisher = loop {
        let record = scanner.next_record()?;
        let envelope = *record.envelope();
        match envelope.kind {
            Kind::Batch if envelope.next() > position => break envelope.publisher,
            kind if kind == Kind::End || envelope.next() > position => return Ok(None),
            Kind::Snapshot => snapshot = Some(record),
            Kind::Change => match wire::decode(record.body()).map_err(|it| scanner.damage(it))? {
                Change::OpenPublisher(id, group, user, client) => {
                    opened.insert(id, describe(group, user, client));
                }
                Change::ForgetPublishers(ids) => ids.iter().for_each(|id| _ = opened.remove(id)),
                _ => {}
            },
            _ => {}
        }
    };
    if let Some(sender) = opened.remove(&publisher) {
        return Ok(Some(sender));
    }
    let state = snapshot.as_ref().map(State::from_snapshot).transpose();
    let state = state.map_err(|it| scanner.damage(it))?;
    let found = state.and_then(|mut it| it.publishers.remove(&publisher));
    Ok(Some(
        found.map_or_else(PublisherInfo::default, |it| describe(it.group, it.owner, it.client)),
    ))
}

fn describe(
    group: Option<GroupSpec>,
    user: Option<String>,
    client: Option<ClientInfo>,
) -> PublisherInfo {
    let mut sender = PublisherInfo::default();
    (sender.label, sender.address) = client.map(|it| (it.label, it.address)).unzip();
    (sender.user, sender.group) = (user, group.map(|it| it.name));
    sender
}
