//! One of each message and datagram, with no two fields alike, beside the bytes that it had.

use tp_proto::admin::{AdminRequest, AdminResponse, NameStats, Watermark};
use tp_proto::bus::DaemonId;
use tp_proto::bus::control_message::{
    ListenerMessage, MemberMessage, MemberState, SenderMessage, SenderMessageBody, Stamp, Status,
};
use tp_proto::bus::datagram::{self, Body, Data, Head, Heartbeat, Join, Place, Resume};
use tp_proto::bus::participant::{Participant, Role};
use tp_proto::bus::republished::StreamTrailer;
use tp_proto::bus::route::{InterestEntry, InterestUpdate, RouteMessage};
use tp_proto::bus::wire::{BusReply, BusRequest, Loss};
use tp_proto::position::{Bookmark, Cursor, Epoch, Position, PublisherId, StreamId};
use tp_proto::record::Anchor;
use tp_proto::stats::GroupStats;
use tp_proto::time::Timestamp;
use tp_proto::token::Token;
use tp_proto::wire::{
    self, Code, GroupSpec, Reply, Request, Start, Subscribed, Subscription, Tally, Welcome,
};

/// The recorded bytes with this label, in order.
fn recorded(label: &str) -> Vec<Vec<u8>> {
    super::recording("messages.hex").into_iter().filter(|it| it.0 == label).map(|it| it.1).collect()
}

/// The present code must read those bytes as these values, and write these values as those bytes.
macro_rules! pin {
    ($label:literal, $values:expr) => {
        let values = Vec::from_iter($values);
        let encode = |value| {
            let mut bytes = Vec::new();
            wire::encode_into(value, &mut bytes);
            bytes
        };
        let written = Vec::from_iter(values.iter().map(encode));
        assert_eq!(written, recorded($label), $label);
        let read: Result<Vec<_>, _> = written.iter().map(|it| wire::decode(it)).collect();
        assert_eq!(read.ok(), Some(values), $label);
    };
}

const STREAM: StreamId = StreamId(21);
const TIME: Timestamp = Timestamp::from_nanos(22);

fn at(number: u64) -> Position {
    Position::new(number).unwrap()
}

fn cursor(number: u64) -> Cursor {
    Cursor { next: at(number), roll: number + 100 }
}

fn bookmark() -> Bookmark {
    "0000000000000017-0000000000000018-25-26".parse().unwrap()
}

fn text<T: From<String>>(text: &str) -> T {
    text.to_owned().into()
}

#[test]
fn requests_keep_their_bytes() {
    let (token, group) = (
        Token::parse(b"a-token-0123456789").ok(),
        GroupSpec { name: text("g"), per_topic: true, ..GroupSpec::default() },
    );
    pin!(
        "request",
        [
            Request::Hello { stream: text("s"), client: text("c"), token },
            Request::OpenPublisher {
                id: PublisherId(1),
                resume: true,
                group: Some(group),
                watermarks: false
            },
            Request::ClosePublisher,
            Request::Ping(cursor(1), None),
            Request::Reached { cursor: cursor(1), obstacle: text("o") },
        ]
    );
    let starts = [
        Start::Earliest,
        Start::Latest,
        Start::Position(at(1)),
        Start::Bookmark(bookmark()),
        Start::Time(TIME),
        Start::Last(2),
        Start::LastRoll,
        Start::Committed,
    ];
    pin!(
        "subscribe",
        starts.into_iter().zip(0..).map(|(start, bits): (_, u8)| {
            let [direct, paused, on_bus] = [1, 2, 4].map(|it| bits & it != 0);
            let (filters, name) = (vec![text("A.>")], text("n"));
            Request::Subscribe(Subscription {
                id: 3,
                start,
                filters,
                direct,
                name,
                paused,
                disconnects: 4,
                on_bus,
                conflates: false,
                snapshot: None,
                between: None,
            })
        })
    );
    let questions = [
        AdminRequest::Commit { name: text("n"), subscription: 1, bookmark: bookmark() },
        AdminRequest::ListNames,
        AdminRequest::RemoveName(text("n")),
        AdminRequest::ListGroups,
        AdminRequest::ListWatermarks(text("g")),
        AdminRequest::ResetGroup { group: text("g"), origin: text("o") },
        AdminRequest::Roll,
    ];
    pin!("question", questions.map(Request::Admin));
    let join = |role| BusRequest::Join {
        participant: Participant { role, name: text("n") },
        last_will: Some(vec![1].into()),
    };
    let joins = [Role::Sender, Role::Listener, Role::Member, Role::Monitor].map(join);
    let others = [
        BusRequest::Listen(vec![text("A")]),
        BusRequest::Unlisten(vec![text("B")]),
        BusRequest::Flush,
    ];
    pin!("bus request", others.into_iter().chain(joins).map(Request::Bus));
}

#[test]
fn replies_keep_their_bytes() {
    let tally = Tally {
        batch: 1,
        stored: 2,
        position: Some(at(3)),
        duplicates: 4,
        late: 5,
        unverifiable: 6,
    };
    let (from, until, logged) = (cursor(1), cursor(2), Some(TIME));
    pin!(
        "reply",
        [
            Reply::Welcome(Welcome {
                stream: STREAM,
                epoch: Epoch(1),
                acknowledges: true,
                max_message_size: 2,
                resets_groups: false,
                tables: Default::default(),
            }),
            Reply::Heartbeat(None),
            Reply::Opened(tally),
            Reply::Ack(tally),
            Reply::Closed,
            Reply::Subscribed(Subscribed {
                cursor: from,
                end: until,
                filters: vec![text("A")],
                reset: text("r")
            }),
            Reply::Progress { cursor: from, logged },
            Reply::CaughtUp(from),
            Reply::Overtaken,
            Reply::ReadFiles { from, until, anchor: Anchor { segment: 3, offset: 4, checksum: 5 } },
            Reply::Gap { from: at(1), until },
            Reply::Watermarks(vec![Watermark {
                origin: text("o"),
                topic: text("t"),
                id: 1,
                updated: TIME
            }]),
            Reply::End { cursor: from, logged },
        ]
    );
    let codes = [
        Code::TRY_AGAIN,
        Code::INVALID,
        Code::LIMIT,
        Code::UNKNOWN_PUBLISHER,
        Code::DAMAGED,
        Code::BUSY,
        Code::IN_USE,
        Code::NOT_FOUND,
        Code::DENIED,
    ];
    pin!("refusal", codes.map(|it| Reply::Refused(it.because("r"))));
    let named = NameStats { name: text("n"), next: at(1), lag: 2, updated: TIME, connected: true };
    let group = GroupStats {
        name: text("g"),
        per_topic: true,
        watermarks: 1,
        skipped: 2,
        duplicates: 3,
        late: 4,
        unverifiable: 5,
        disagreements: 0,
    };
    let answers = [
        AdminResponse::Done,
        AdminResponse::Names(vec![named]),
        AdminResponse::Groups(vec![group]),
        AdminResponse::Cleared(1),
        AdminResponse::Rolled { number: 1, next: at(2) },
    ];
    pin!("answer", answers.map(Reply::Admin));
    let replies = [
        BusReply::Welcome,
        BusReply::Done(None),
        BusReply::Done(Some(Code::DENIED.because("r"))),
        BusReply::Taken(1),
        BusReply::Loss(Loss {
            is_slow: true,
            sender: text("s"),
            count: Some(1),
            ..Loss::default()
        }),
        BusReply::Joined(vec![text("A")]),
    ];
    pin!("bus reply", replies.map(Reply::Bus));
}

#[test]
fn notes_marks_and_words_keep_their_bytes() {
    let said = [
        SenderMessageBody::Carried { first: 1, end: 2, epoch: Some(3), before: Some(4) },
        SenderMessageBody::Expired { first: 1, end: 2, epoch: Some(3) },
        SenderMessageBody::Answer { serial: 1, start: Some(2), end: 3 },
        SenderMessageBody::Heartbeat { run: 1, end: 2, behind: vec![text("l")] },
    ];
    pin!("sender", said.map(|body| SenderMessage { ledger: 9, body }));
    let (seen, from, stamp) = (Some(3), Some(5), Some(Stamp { number: 6, epoch: 7 }));
    let status = Status {
        sender: text("s"),
        ledger: 1,
        confirmed: 2,
        seen,
        serial: 4,
        is_asking: true,
        from,
        stamp,
    };
    pin!(
        "listener",
        [ListenerMessage::Status(status), ListenerMessage::Heartbeat { run: 1, is_new: true }]
    );
    let standings = [
        MemberState::Joining,
        MemberState::Standby,
        MemberState::Active,
        MemberState::Yielding,
        MemberState::Left,
    ];
    pin!(
        "member",
        standings.map(|member_state| MemberMessage {
            id: 11,
            label: text("l"),
            member_state,
            weight: 12,
            term: 13,
            active_goal: 14,
            preparation_millis: 15,
            activation_millis: 16,
            sent_micros: 17,
        })
    );
    pin!("mark", [StreamTrailer { before: bookmark(), summary: None }]);
    let want = |filter| vec![InterestEntry { filter: text(filter), trail: vec![3] }];
    pin!(
        "word",
        [
            RouteMessage::Greeting { daemon: 1, port: Some(2) },
            RouteMessage::Resume { mine: 1, yours: Some(2), received: 3 },
            RouteMessage::Received(1),
            RouteMessage::Farewell { reason: text("r"), is_lasting: true },
            RouteMessage::Beacon(Some(1)),
            RouteMessage::InterestUpdate(InterestUpdate {
                base: Some(1),
                version: 2,
                added: want("A"),
                removed: want("B"),
                siblings: vec![4]
            }),
            RouteMessage::Applied { daemon: 1, version: 2, round: 3 },
            RouteMessage::Lane { id: 1, filters: vec![text("A")] },
        ]
    );
}

#[test]
fn datagrams_keep_their_bytes() {
    let head = Head { from: DaemonId(11), to: Some(DaemonId(12)), channel: 13 };
    let (nonce, cookie, serial, place) = (1, 2, 3, Place { sequence: 4, message: 5 });
    let (owed, gaps) = (vec![DaemonId(3)], vec![6..7, 8..9]);
    let bodies = [
        Body::Data(Data { sequence: 1, start: Some(2), bytes: b"abc" }),
        Body::Heartbeat(Heartbeat { oldest: 1, next: 2, is_urgent: true, is_last: false, owed }),
        Body::Join(Join { nonce, listened_micros: 2, first: 3 }),
        Body::Welcome(datagram::Welcome {
            nonce,
            cookie,
            place,
            reliability_micros: 6,
            datagram_bytes: 548,
            has_lost: true,
        }),
        Body::Status(datagram::Status {
            nonce,
            cookie,
            serial,
            next: 6,
            limit: 10,
            is_damaged: true,
            is_done: false,
            gaps,
            datagram_bytes: None,
        }),
        Body::Resume(Resume { nonce, serial, place }),
    ];
    let encode = |body| {
        let mut bytes = Vec::new();
        head.encode(body, &mut bytes);
        bytes
    };
    let written = Vec::from_iter(bodies.iter().map(encode));
    assert_eq!(written, recorded("datagram"));
    assert!(written.iter().map(|it| datagram::decode(it).unwrap()).eq(bodies.map(|it| (head, it))));
}
