//! Serves a connection for admin requests: listing topics, listing and resetting dedup groups,
//! committing and removing subscriber names, and rolling, listing and trimming days. A response is sent only once what
//! it reports is fsynced.

use std::sync::Arc;
use std::time::Instant;

use tp_log::{Now, Sequencer};
use tp_net::{Connection, FrameWriter, NetError};
use tp_proto::admin::{AdminRequest, AdminResponse, PublisherInfo};
use tp_proto::position::Position;
use tp_proto::subject::Filters;
use tp_proto::wire::{Code, MAX_HELLO_BYTES, Refusal, Reply, Request};
use tp_runtime::server::{CloseReason, unexpected_request};

use crate::budget::RECORD_OVERHEAD_BYTES;
use crate::connection::authorization;
use crate::connection::heartbeats::with_heartbeats;
use crate::connection::peer::Peer;
use crate::replay::on_replay_thread;
use crate::stream::{Phase, SharedStream, Stream, stopping};
use crate::{days, index};

/// How many watermarks go in one reply.
const PAGE: usize = 2048;

/// Responds to `request`, and to any that follow it.
pub(crate) async fn serve(
    stream: &SharedStream,
    connection: &mut Connection,
    peer: &Peer,
    mut request: AdminRequest,
) -> Result<(), CloseReason> {
    let Connection { reader, writer, .. } = connection;
    let (mut phase, opened) = (stream.borrow().phase.subscribe(), Instant::now());
    loop {
        // A trim may never come, and the archiver stops waiting for one by closing the connection.
        let may_be_abandoned = matches!(request, AdminRequest::AwaitTrim);
        let response = tokio::select! {
            biased;
            response = handle(stream, writer, peer, opened, request) => response?,
            _ = reader.next(MAX_HELLO_BYTES), if may_be_abandoned => return Ok(()),
        };
        writer.send(&Reply::Admin(response)).await?;
        let frame = tokio::select! {
            frame = reader.next(MAX_HELLO_BYTES) => frame,
            _ = phase.wait_for(|&phase| phase != Phase::Running) => return Err(stopping().into()),
        };
        request = match frame.and_then(|frame| frame.message()) {
            Ok(Request::Admin(request)) => request,
            Ok(_) => return Err(unexpected_request().into()),
            Err(NetError::Closed) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
    }
}

async fn handle(
    stream: &SharedStream,
    writer: &mut FrameWriter,
    peer: &Peer,
    opened: Instant,
    request: AdminRequest,
) -> Result<AdminResponse, CloseReason> {
    authorization::admin(&peer.grant, &request)?;
    match request {
        AdminRequest::Commit { name, subscription, bookmark } => {
            let commit = |log: &mut Sequencer, now| log.commit_name(&name, &bookmark, now);
            let guard = |stream: &Stream| {
                stream.connections.check_subscription(subscription, peer)?;
                stream.connections.check_name(&name, subscription, peer)
            };
            log_and_sync(stream, writer, guard, commit).await.map(|()| AdminResponse::Done)
        }
        AdminRequest::RemoveName(name) => {
            let remove = |log: &mut Sequencer, now| log.remove_name(name, now);
            log_and_sync(stream, writer, |_| Ok(()), remove).await.map(|()| AdminResponse::Done)
        }
        AdminRequest::ResetGroup { group, origin } => {
            let reset = |log: &mut Sequencer, now| log.reset_group(group, origin, now);
            log_and_sync(stream, writer, |_| Ok(()), reset).await.map(AdminResponse::Cleared)
        }
        AdminRequest::Roll => {
            let after =
                log_and_sync(stream, writer, |_| Ok(()), |log, now| Ok(log.roll(now))).await?;
            tracing::info!("rolled by hand, before position {}", after.next);
            Ok(AdminResponse::Rolled { number: after.roll, next: after.next })
        }
        AdminRequest::EndDay(date) => {
            let end = |log: &mut Sequencer, now| log.end_day(&date, now);
            log_and_sync(stream, writer, |_| Ok(()), end).await.map(|()| AdminResponse::Done)
        }
        AdminRequest::OpenDay => {
            let day = |it: &Stream| {
                let ((date, roll), oldest) = (it.sequencer.open_day()?, it.sequencer.oldest().next);
                let zone = it.sequencer.roll_zone().map(str::to_owned);
                Some(AdminResponse::OpenDay { date: date.to_string(), roll, oldest, zone })
            };
            let no_day =
                || Code::NOT_FOUND.because("the stream has no `roll`, and so no date").into();
            read_synced(stream, writer, day).await?.ok_or_else(no_day)
        }
        AdminRequest::ListNames => {
            let names = |it: &Stream| {
                let end = it.fan_out.visible();
                it.sequencer.names(end).filter(|it| peer.grant.sees_name(&it.name)).collect()
            };
            Ok(AdminResponse::Names(read_synced(stream, writer, names).await?))
        }
        AdminRequest::ListGroups => {
            let groups = |it: &Stream| {
                it.sequencer.groups().filter(|it| peer.grant.sees_group(&it.name)).collect()
            };
            Ok(AdminResponse::Groups(read_synced(stream, writer, groups).await?))
        }
        AdminRequest::ListDays => {
            let days = with_heartbeats(writer, days::read(stream)).await??;
            Ok(AdminResponse::Days(stream.borrow().sequencer.day_list(days).into()))
        }
        AdminRequest::MarkArchived(end, day) => {
            let mark = |log: &mut Sequencer, now| log.mark_archived(&end, day, now);
            log_and_sync(stream, writer, |_| Ok(()), mark).await?;
            stream.borrow().archive_check.send_modify(|it| it.began = Some(opened));
            Ok(AdminResponse::Done)
        }
        AdminRequest::FindPublisher(position) => {
            let sender = with_heartbeats(writer, find_publisher(stream, position)).await??;
            if !peer.grant.sees_client(&sender.user) {
                let reason =
                    "only a user with `admin` or `monitor` may ask who sent others' messages";
                return Err(Code::DENIED.because(reason).into());
            }
            Ok(AdminResponse::Publisher(sender.into()))
        }
        AdminRequest::AwaitTrim => {
            let mut check = stream.borrow().archive_check.subscribe();
            with_heartbeats(writer, async { _ = check.wait_for(|it| it.is_due()).await }).await?;
            Ok(AdminResponse::Done)
        }
        AdminRequest::Trim(before) => {
            let (was, now) = with_heartbeats(writer, days::trim(stream, before)).await??;
            Ok(AdminResponse::Trimmed(was, now))
        }
        AdminRequest::ListTopics(filters) => {
            let filters = Filters::parse(authorization::filters(&peer.grant, &filters)?);
            send_topics(stream, writer, filters.map_err(authorization::bad_filters)?).await?;
            Ok(AdminResponse::Done)
        }
        AdminRequest::ListWatermarks(group) => match send_watermarks(stream, writer, &group).await?
        {
            0 => Err(tp_log::no_such_group(&group).into()),
            _ => Ok(AdminResponse::Done),
        },
    }
}

/// Sends a group's watermarks a page at a time, and gives their number.
pub(crate) async fn send_watermarks(
    stream: &SharedStream,
    writer: &mut FrameWriter,
    group: &str,
) -> Result<usize, CloseReason> {
    let (resets, mut sent) = (stream.borrow().sequencer.watermark_resets(), 0);
    loop {
        let page = read_synced(stream, writer, |stream| {
            let watermarks = stream.sequencer.watermarks(group, sent).into_iter().flatten();
            let is_intact = stream.sequencer.watermark_resets() == resets;
            is_intact.then(|| watermarks.take(PAGE).collect::<Vec<_>>())
        });
        let Some(page) = page.await? else {
            return Err(Code::TRY_AGAIN.because("watermarks were cleared meanwhile").into());
        };
        let is_last = page.len() < PAGE;
        sent += page.len();
        writer.send(&Reply::Watermarks(page)).await?;
        if is_last {
            return Ok(sent);
        }
    }
}

async fn find_publisher(
    stream: &SharedStream,
    position: Position,
) -> Result<PublisherInfo, Refusal> {
    Stream::all_durable(stream).await;
    let (directory, stored) = {
        let Stream { directory, sequencer: log, .. } = &*stream.borrow();
        (directory.clone(), log.oldest().next..log.durable().head.next)
    };
    let missing = |why: String| {
        Code::NOT_FOUND.because(format!("no message is at position {position}: {why}"))
    };
    if !stored.contains(&position) {
        return Err(missing(match stored.is_empty() {
            true => "the log is empty".into(),
            false => format!("the log has {} to {}", stored.start, stored.end.before()),
        }));
    }
    let found = on_replay_thread(move || tp_log::find_publisher(&directory, position)).await?;
    found.ok_or_else(|| missing("it has been removed, or lost in a repair".into()))
}

/// Sends the matching topics a page at a time. They are those that a subscriber may see.
async fn send_topics(
    stream: &SharedStream,
    writer: &mut FrameWriter,
    filters: Filters,
) -> Result<(), CloseReason> {
    let (last, filters, mut after) = (stream.borrow().indexer.visible(), Arc::new(filters), None);
    loop {
        let filters = filters.clone();
        let page =
            index::ask(stream, last, move |it| Ok((it.topics(&filters, &mut after)?, after)));
        let topics;
        (topics, after) = with_heartbeats(writer, page).await??;
        writer.send(&Reply::Topics(topics)).await?;
        if after.is_none() {
            return Ok(());
        }
    }
}

/// Reads some state, and returns it once all the records behind it are synced.
async fn read_synced<T>(
    stream: &SharedStream,
    writer: &mut FrameWriter,
    read: impl FnOnce(&Stream) -> T,
) -> Result<T, NetError> {
    let value = read(&stream.borrow());
    with_heartbeats(writer, Stream::all_durable(stream)).await.map(|()| value)
}

/// Logs something if `guard` allows it, and waits until it is synced.
async fn log_and_sync<T>(
    stream: &SharedStream,
    writer: &mut FrameWriter,
    guard: impl FnOnce(&Stream) -> Result<(), Refusal>,
    action: impl FnOnce(&mut Sequencer, Now) -> Result<T, Refusal>,
) -> Result<T, CloseReason> {
    let budget = stream.borrow().changes.clone();
    let reservation = with_heartbeats(writer, budget.reserve(RECORD_OVERHEAD_BYTES)).await?;
    if *stream.borrow().phase.borrow() != Phase::Running {
        return Err(stopping().into());
    }
    guard(&stream.borrow())?;
    let value = stream.borrow_mut().change_for(reservation, action)?;
    Ok(read_synced(stream, writer, |_| value).await?)
}
