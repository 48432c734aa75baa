//! Ranges of header times.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::timeout;
use tp_client::arrow::{BatchReader, ReadOptions};
use tp_client::{Client, Event, Header, Timestamp};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_range_gives_what_a_plain_filter_does_however_the_times_are_ordered() {
    for (seed, segment) in [(1, "64KiB"), (2, "3MiB"), (3, "1GiB")] {
        let yaml = format!("streams: [{{name: s, segmentSize: {segment}, bufferSize: 500}}]");
        let (node, mut random) = (Node::start(&yaml), Rng::with_seed(seed));
        let client = Client::new(&node.address()).unwrap();
        let publisher = client.publisher("s").connect().await.unwrap();
        let (mut stored, mut base) = (Vec::new(), 0);
        for position in 1..=20_000_u64 {
            match random.u32(..2000) {
                0 => base = random.i64(-1000..30_000),
                1 => _ = client.admin("s").roll().await.unwrap(),
                2..40 => _ = publisher.flush().await.unwrap(),
                _ => base += 1,
            }
            let time = match random.u32(..3000) {
                0 => random.i64(-5000..40_000),
                1 => [i64::MIN, i64::MAX][random.usize(..2)],
                _ => base + random.i64(-20..20),
            };
            let topic = if position % 7000 == 0 { "C" } else { ["A", "B"][random.usize(..2)] };
            let header = Header::new().time(Timestamp::from_nanos(time));
            publisher.publish_with(topic, &[0_u8; 500][..], header).await.unwrap();
            stored.push((position, topic, time));
        }
        publisher.close().await.unwrap();
        for round in 0..60 {
            if round == 30 {
                node.kill_worker("s");
            }
            let from = stored[random.usize(..stored.len())].2;
            let until = from.saturating_add([0, 1, 50, 3000, i64::MAX][random.usize(..5)]);
            let filter = [">", "A", "C"][random.usize(..3)];
            let builder = client.subscriber("s").filter(filter).direct(random.bool());
            let builder =
                builder.between(Timestamp::from_nanos(from), Timestamp::from_nanos(until));
            let (mut subscriber, mut found) = (builder.connect().await.unwrap(), Vec::new());
            while let Some(event) = subscriber.next().await.unwrap() {
                if let Event::Message(message) = event {
                    found.push(message.position().get());
                }
                while let Some(message) = subscriber.next_in_batch() {
                    found.push(message.position().get());
                }
            }
            let wanted = stored.iter().filter(|it| (from..until).contains(&it.2));
            let wanted = wanted.filter(|it| filter == ">" || filter == it.1).map(|it| it.0);
            assert!(
                found == Vec::from_iter(wanted),
                "seed {seed}: {filter} from {from} to {until}"
            );
        }
    }
}

#[test]
fn logged_times_that_were_meant_as_header_times_draw_a_hint() {
    let node = Node::start("streams: [{name: s}]");
    let rows = "time,n\n2020-01-02T10:01:00Z,1\n2020-01-02T10:05:00Z,2\n2020-01-02T10:00:00Z,3\n";
    let import = ["import", "s", "--topic", "A", "--time-field", "time"];
    node.run_with_input(&import, rows.as_bytes()).success();
    let (from, until) = ("2020-01-02T10:00:00Z", "2020-01-02T10:05:00Z");
    let printed = node.run(&["sub", "s", "--between", from, until]).success();
    assert_eq!(Vec::from_iter(printed.lines().map(|it| &it[..1])), ["1", "3"]);
    for (range, is_hinted) in [
        (&["--since", from, "--until", until][..], true),
        (&["--since", from, "--until-end"], true),
        (&["--from", "earliest", "--until", until], true),
        (&["--since", "2019-01-01T00:00:00Z", "--until", "2019-02-01T00:00:00Z"], false),
        (&["--since", "1h", "--until-end"], false),
    ] {
        let stderr = node.run(&[&["sub", "s"], range].concat()).stderr;
        assert_eq!(stderr.contains("--between"), is_hinted, "{range:?}: {stderr}");
    }
    let backwards = node.run(&["sub", "s", "--between", until, from]);
    assert!(!backwards.status.success() && backwards.stderr.contains("earlier time first"));
    node.run(&["sub", "s", "--between", "10:00", "10:05"]).failure(2, &["no date"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_read_of_the_archive_can_be_made_again_and_a_finished_one_cannot() {
    let node = Node::start(ARCHIVED);
    publish(&node, 1..=50_000);
    roll(&node);
    wait_for_archive(&node);
    node.run(TRIM_ALL).success();
    let client = Client::new(&node.address()).unwrap();
    let [from, until] = [0, i64::MAX].map(Timestamp::from_nanos);
    let subscriber = client.subscriber("s").between(from, until).connect().await.unwrap();
    let mut reader = BatchReader::new(subscriber, &ReadOptions::new()).unwrap();
    // The limit doubles, so some attempt is cut off while the files are being read.
    for limit in (0..16).map(|it| Duration::from_millis(1 << it)) {
        let mut admin = client.admin("s");
        if let Ok(included) = timeout(limit, reader.include_archive(&mut admin, None)).await {
            included.unwrap();
            break;
        }
    }
    let again = reader.include_archive(&mut client.admin("s"), None).await.unwrap_err();
    assert!(again.to_string().contains("once"), "{again}");
    let batch = reader.read_all().await.unwrap();
    assert_eq!(batch["_position"].len(), 50_000);
    assert!(reader.include_archive(&mut client.admin("s"), None).await.is_err());
}
