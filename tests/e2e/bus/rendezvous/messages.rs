//! Listening, sending, requests and advisories, on one host.

use tp_client::bus::{Event, LossCause};
use tp_client::{Encoding, Fields, Payload, Value};
use tp_proto::time::Timestamp;
use tp_rendezvous::message::{Field, Kind};
use tp_rendezvous::test_client;
use tp_rendezvous::writer::Writer;

use super::program::{Program, Style, envelope};
use super::{listener_when, start};
use crate::bus::programs::{next_event, next_message, stats_when};
use crate::harness::{PATIENCE, wait_until};

/// An envelope with a field of every type, with an id and a repeat, and a field of its own.
pub fn every_type(subject: &str) -> (Vec<u8>, Fields) {
    let wrapped =
        |kind: i32| Value::from(Fields::new().with("rvType", kind).with("rvData", vec![9_u8]));
    let empty = b"\0\0\0\x08\x99\x55\xee\xaa";
    let mut cases: Vec<(u8, Vec<u8>, Value)> = vec![
        (1, empty[4..].into(), Fields::new().into()),
        (2, b"\x01\x03A\0".into(), "A".into()),
        (3, b"\0\0\0\x01\0\0\0\x02".into(), Timestamp::from_nanos(1_000_002_000).into()),
        (7, vec![0], vec![0_u8].into()),
        (8, b"s\0".into(), "s".into()),
        (9, vec![1], true.into()),
        (10, vec![10, 0, 0, 1], "10.0.0.1".into()),
        (10, vec![0, 80], 80.into()),
        (13, 1.5_f32.to_be_bytes().into(), 1.5.into()),
        (13, 0.1_f64.to_be_bytes().into(), 0.1.into()),
        (44, 1.5_f32.to_be_bytes().into(), vec![Value::Float(1.5)].into()),
        (45, 0.1_f64.to_be_bytes().into(), vec![Value::Float(0.1)].into()),
        (48, b"\0\0\0\x01s\0".into(), vec![Value::from("s")].into()),
        (49, [&[0, 0, 0, 1][..], empty].concat(), vec![Value::from(Fields::new())].into()),
    ];
    cases.extend([32, 47, 128].map(|kind| (kind, vec![9], wrapped(kind.into()))));
    for (power, width) in (0..4).map(|it| (it, 1_usize << it)) {
        let values = [Value::Int(-1), (u64::MAX >> (64 - 8 * width)).into()];
        for (unsigned, value) in (0..).zip(values) {
            cases.push((11 + unsigned, vec![0xff; width], value.clone()));
            cases.push((34 + 2 * power + unsigned, vec![0xff; width], vec![value].into()));
        }
    }
    let (mut bytes, mut fields) = (Vec::new(), Fields::new());
    let mut outer = Writer::new(&mut bytes);
    outer.string("mtype", "D").string("extra", "kept").subject("sub", subject.as_bytes());
    let mut message = outer.message("data", None);
    for (number, (kind, data, value)) in (1..).zip(&cases) {
        message.field(Field {
            name: b"f",
            id: (number == 2).then_some(9),
            kind: Kind(*kind),
            data,
        });
        fields.set(if number == 1 { "f".into() } else { format!("f#{number}") }, value.clone());
    }
    drop(message);
    drop(outer);
    (bytes, fields.with("rvIds", Fields::new().with("f#2", 9)))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_reaches_a_listener_unchanged_and_a_native_subscriber_as_fields_and_comes_back()
{
    let (node, builder) = start();
    let (mut sender, mut listener) = (Program::connect(&node), Program::connect(&node));
    listener.listen("T.*");
    let bus = builder.connect().await.unwrap();
    let mut native = bus.subscribe(["T.A"]).await.unwrap();
    let (bytes, fields) = every_type("T.A");
    sender.write(&bytes);
    assert_eq!(listener.next().bytes, bytes);
    let message = next_message(&mut native).await;
    assert_eq!((message.fields().unwrap(), message.origin()), (fields.clone(), &*sender.session));
    assert_eq!(message.reply_subject(), None);

    bus.publish("T.B", &fields).await.unwrap();
    bus.publish("T.C", "text").await.unwrap();
    assert_eq!(listener.expect("T.B").fields(), fields);
    assert_eq!(listener.expect("T.C").text("DATA"), "text");
}

#[test]
fn the_subjects_of_the_libraries_own_protocols_are_carried() {
    let (node, _) = start();
    let [mut sender, mut listener] = [(); 2].map(|()| Program::connect(&node));
    for subject in ["_RVCM.REGISTER.books", "_RVFT.START.g"] {
        listener.listen(subject);
        sender.send(subject, None, "x");
        assert_eq!(listener.expect(subject).text("DATA"), "x");
    }
}

#[test]
fn listens_are_counted_and_a_message_comes_once_however_many_match() {
    let (node, _) = start();
    let (mut sender, mut listener) = (Program::connect(&node), Program::connect(&node));
    ["A.B", "A.B", "A.>", "END"].into_iter().for_each(|it| listener.listen(it));
    for (cancelled, is_expected) in [("A.>", true), ("X", true), ("A.B", true), ("A.B", false)] {
        sender.send("A.B", None, "");
        sender.send("END", None, "");
        listener.expect("A.B");
        listener.expect("END");
        listener.cancel(cancelled);
        if !is_expected {
            sender.send("A.B", None, "");
            sender.send("END", None, "");
            listener.expect("END");
        }
    }
    let stats =
        stats_when(&node, "the counts", |it| it.clients.iter().any(|it| it.published == 10));
    let client = stats.clients.iter().find(|it| it.published == 10).unwrap();
    assert_eq!(
        (&*client.name, client.rendezvous_session.as_ref()),
        ("tester", Some(&sender.session))
    );
    // The listener has sent itself eight. Announcements are not counted.
    assert_eq!(stats.totals.published, 18);
    let status = node.run(&["status"]).success();
    assert!(status.contains("RENDEZVOUS") && status.contains(&sender.session), "{status}");
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_and_inboxes_work_between_both_kinds_of_program_in_both_styles() {
    let (node, builder) = start();
    let bus = builder.connect().await.unwrap();
    let mut native = bus.subscribe_queue("q", ["NATIVE"]).await.unwrap();
    for style in [Style::Version5, Style::Version6] {
        let [mut asker, mut replier] = [(); 2].map(|()| Program::unopened(&node).open(style));
        replier.listen("RV");
        let inbox = asker.inbox(7);
        asker.send("RV", Some(&inbox), "a");
        replier.answer("!");
        assert_eq!(asker.expect(&inbox).text("DATA"), "a!");

        let asking = bus.clone();
        let reply = tokio::spawn(async move { asking.request("RV", "b", PATIENCE).await });
        replier.answer("!");
        let reply = reply.await.unwrap().unwrap().fields().unwrap();
        assert_eq!(reply, Fields::new().with("DATA", "b!"));

        // The reply subject may be its own inbox, any other subject, or another program's inbox.
        let (odd, other) = (inbox.clone() + ".x", replier.inbox(3));
        for subject in [&inbox, &odd, "ANSWERS", &other] {
            asker.send("NATIVE", Some(subject), "c");
            bus.reply(&next_message(&mut native).await, "c!").await.unwrap();
            let receiver = if *subject == other { &mut replier } else { &mut asker };
            assert_eq!(receiver.expect(subject).text("DATA"), "c!");
        }
        asker.send("NATIVE", Some(&(other + ".x")), "c");
        bus.reply(&next_message(&mut native).await, "c!").await.unwrap();
        asker.expect("_RV.ERROR.SYSTEM.DATALOSS.INBOUND.PTP");
        bus.publish(&inbox, "d").await.unwrap();
        assert_eq!(asker.expect(&inbox).text("DATA"), "d");
        let mut open = bus.inbox().await.unwrap();
        asker.send(open.inbox_subject().unwrap(), Some(&inbox), "e");
        bus.reply(&next_message(&mut open).await, "e!").await.unwrap();
        assert_eq!(asker.expect(&inbox).text("DATA"), "e!");
    }
}

#[test]
fn sessions_and_listens_are_announced_in_rendezvous_s_shape() {
    let (node, _) = start();
    let mut watcher = Program::connect(&node);
    ["_RV.INFO.SYSTEM.LISTEN.*.FX.>", "_RV.*.SYSTEM.SESSION.>", "_RV.INFO.SYSTEM.UNREACHABLE.>"]
        .into_iter()
        .for_each(|it| watcher.listen(it));
    let mut program = Program::connect(&node);
    ["FX.*", "FX.*", "OTHER", "FX.EUR"].into_iter().for_each(|it| program.listen(it));
    program.cancel("FX.EUR");
    let session = program.session.clone();
    drop(program);

    let started = watcher.expect("_RV.INFO.SYSTEM.SESSION.START.7F000001").fields();
    let expected = [
        ("ADV_CLASS", "INFO"),
        ("ADV_SOURCE", "SYSTEM"),
        ("ADV_NAME", "SESSION.START.7F000001"),
        ("hostaddr", "127.0.0.1"),
        ("id", &session),
        ("userid", "tester"),
    ];
    assert_eq!(started, Fields::from_iter(expected));
    for (event, filter, count) in [
        ("START", "FX.*", 1),
        ("START", "FX.*", 2),
        ("START", "FX.EUR", 1),
        ("STOP", "FX.EUR", 0),
        ("STOP", "FX.*", 0),
    ] {
        let it = watcher.expect(&format!("_RV.INFO.SYSTEM.LISTEN.{event}.{filter}"));
        assert_eq!(
            (it.text("id"), &*it.text("sub"), it.number("refcnt")),
            (session.clone(), filter, count)
        );
    }
    watcher.expect("_RV.INFO.SYSTEM.SESSION.STOP.7F000001");
    watcher.expect(&format!("_RV.INFO.SYSTEM.UNREACHABLE.TRANSPORT.{session}"));
    listener_when(&node, "one session", |it| it.sessions == 1);
}

#[test]
fn a_bad_subject_costs_only_its_own_message_and_the_program_is_told() {
    let (node, _) = start();
    let mut program = Program::connect(&node);
    program.listen(">");
    for subject in ["A B", "A.*", "_RV.INFO.X", "_RVD.SESSION.STOP.1", "_FT.g", "_QUEUE.q"] {
        program.send(subject, None, "");
        assert_eq!(program.expect("_RV.ERROR.SYSTEM.CLIENT.ILLEGAL_PUBLISH").text("sub"), subject);
    }
    for filter in ["A.>.B", "_INBOX.>", "_INBOX.7F000001.AB.>", "_CM.>", "_STREAM.>"] {
        program.write(&test_client::listen("L", filter));
        assert_eq!(program.expect("_RV.ERROR.SYSTEM.CLIENT.ILLEGAL_LISTEN").text("sub"), filter);
    }
    program.send("_INBOX.0A000009.AB.2", None, "");
    assert_eq!(program.expect("_RV.ERROR.SYSTEM.DATALOSS.OUTBOUND.PTP").number("lost"), 1);
    program.send("A", None, "");
    program.expect("A");
    listener_when(&node, "the refusals", |it| {
        (it.refused_subjects, it.failed_connections) == (11, 0)
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_cannot_be_converted_is_a_loss_in_its_place() {
    let (node, builder) = start();
    let (mut program, bus) = (Program::connect(&node), builder.connect().await.unwrap());
    program.listen("TO.RV");
    for name in ["before", "a\0b", "after"] {
        bus.publish("TO.RV", &Fields::new().with(name, 1)).await.unwrap();
    }
    assert_eq!(program.next().number("before"), 1);
    assert_eq!(program.expect("_RV.ERROR.SYSTEM.DATALOSS.INBOUND.BCAST").number("lost"), 1);
    assert_eq!(program.next().number("after"), 1);

    let mut native = bus.subscribe(["TO.NATIVE"]).await.unwrap();
    program.write(&envelope("TO.NATIVE", None, |it| _ = it.put("big", Kind(35), &[0; 300_000])));
    let Event::Loss(loss) = next_event(&mut native).await else { panic!() };
    assert_eq!((loss.cause, loss.count), (LossCause::Unconverted, Some(1)));
    stats_when(&node, "the count", |it| it.totals.unconverted == 2);
    wait_until("the reason", || node.stderr().contains("more than 250000 fields"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_native_program_cannot_pass_an_envelope_off_as_another_subjects_or_a_sessions() {
    let (node, builder) = start();
    let (mut program, bus) = (Program::connect(&node), builder.connect().await.unwrap());
    program.listen(">");
    let forged = envelope("SECRET", None, |_| {});
    let payload = || Payload::encoded(Encoding::RENDEZVOUS, &forged);
    bus.publish("OPEN", payload()).await.unwrap();
    assert_eq!(program.expect("OPEN").fields(), Fields::new().with("DATA", forged.clone()));
    let inbox = program.inbox(2);
    bus.publish(&inbox, payload()).await.unwrap();
    program.expect(&inbox);
    let error = bus.request("OPEN", payload(), PATIENCE).await.unwrap_err();
    assert!(error.to_string().contains("encoding 4"), "{error}");
}
