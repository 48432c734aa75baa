//! Does what a query asks: it ends the day, brings the log up to date, and changes the subscription.
//!
//! The log is cut at a bookmark, and the new subscription starts from that very bookmark. So the
//! log's first `.u.i` records and the updates after the answer meet with no gap and no overlap.

use std::rc::Rc;

use anyhow::{Context as _, Result, ensure};
use tp_client::{Admin, Start, Table, Timestamp};
use tp_net::access::Grant;
use tp_proto::subject::Filter;

use super::context::Context;
use super::peer::Peer;
use super::reply::{self, Facts};
use super::subscription::Subscription;
use crate::request::Query;
use crate::rows::Clock;

pub(super) struct Answer {
    /// The serialized value.
    pub value: Vec<u8>,
    /// It is to take over from the connection's last one, before the value is sent.
    pub subscription: Option<Subscription>,
}

pub(super) async fn answer(
    context: &Rc<Context>,
    peer: &Peer,
    query: &Query,
    present: Option<&Subscription>,
) -> Result<Answer> {
    let (parts, mut admin) = (query.parts(), peer.client.admin(&context.stream));
    let has = |is_it: fn(&Query) -> bool| parts.iter().any(|it| is_it(it));
    let subscribes = has(|it| matches!(it, Query::Subscribe(_)));
    for part in &parts {
        end_day(context, &mut admin, part).await?;
    }
    let mut facts =
        Facts { stream: context.stream.clone(), port: context.port, ..Facts::default() };
    if has(|it| matches!(it, Query::RecordCount | Query::LogPath | Query::RowCounts)) {
        check_reads_all(context, &peer.grant(context)?).await?;
        let cut = context.day_log.lock().await.cut(context).await?;
        (facts.day, facts.tables) =
            (Some(cut.day), cut.rows.iter().map(|it| it.0.clone()).collect());
        facts.cut = Some(cut);
    } else {
        if has(|it| *it == Query::Day) {
            facts.day = Some(admin.open_day().await?.date);
        }
        if subscribes || has(|it| *it == Query::Tables) {
            facts.tables = admin.tables().await?;
        }
    }
    facts.tables.sort_by(|one, other| one.name().cmp(other.name()));
    let mut selection = present.map(|it| it.selection.clone());
    if subscribes {
        let granted = peer.grant(context)?.subscribe;
        ensure!(
            !granted.is_empty(),
            "this user may not subscribe; see `users` in the node's ems.yaml"
        );
        let is_readable = |it: &&Table| granted.iter().any(|filter| it.overlaps(filter));
        facts.readable = facts.tables.iter().filter(is_readable).cloned().collect();
    }
    let mut value = Vec::new();
    reply::write(&mut value, query, &facts)?;
    for part in &parts {
        if let Query::Subscribe(call) = part {
            selection.get_or_insert_default().add(call, &facts.readable)?;
        }
    }
    let start = facts.cut.map(|it| Start::Bookmark(it.end)).or(subscribes.then_some(Start::Latest));
    let subscription = match selection.zip(start) {
        Some((selection, start)) => {
            Some(Subscription::connect(context, &peer.client, selection, start).await?)
        }
        None => None,
    };
    Ok(Answer { value, subscription })
}

async fn end_day(context: &Context, admin: &mut Admin, query: &Query) -> Result<()> {
    match query {
        Query::EndOfDay => _ = admin.roll().await?,
        Query::End(date) => {
            let today =
                Clock::live(context.settings.borrow().zone.clone(), Timestamp::now()).date();
            let date = date.or(today).context("the clock has no date")?;
            admin.end_day(&date.to_string()).await?
        }
        _ => {}
    }
    Ok(())
}

/// The log has every row, whoever asks for it.
async fn check_reads_all(context: &Context, grant: &Grant) -> Result<()> {
    let granted = Vec::from_iter(grant.subscribe.iter().flat_map(|it| it.parse::<Filter>()));
    for table in context.own_client()?.admin(&context.stream).tables().await? {
        let all: Filter = table.filter().parse()?;
        let covers = |it: &Filter| it.intersect(&all).is_some_and(|it| it.as_str() == all.as_str());
        ensure!(
            granted.iter().any(covers),
            "the log has every row, and this user may not subscribe to them all; subscribe without \
             .u.i and .u.L, or see `users` in the node's ems.yaml"
        );
    }
    Ok(())
}
