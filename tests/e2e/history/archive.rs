//! What the archive holds, and what it keeps the log from losing.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use tp_client::arrow::array::types::Int64Type;

use super::*;
use crate::harness::{Process, descriptors, run, signal, tpo};

#[test]
fn each_table_has_its_own_private_files_sorted_by_topic_and_position() {
    let tables = "tables: {trade: {columns: {sym: symbol, size: int32}}}";
    let node = Node::start(&format!("streams: [{{name: s, {tables}, archive: {{path: hdb}}}}]"));
    let import = ["import", "s", "--table", "trade"];
    node.run_with_input(&import, b"sym,size\nIBM,1\nF,2\nIBM,3\nF,4\n").success();
    publish(&node, 5..=5);
    roll(&node);
    publish(&node, 6..=6);
    wait_for_archive(&node);
    let [messages, trades] = &files(&folder(&node))[..] else { panic!() };
    let date = days(&node)[0]["date"].as_str().unwrap().to_owned();
    assert!(trades.starts_with(folder(&node).join(format!("trade/date={date}"))));
    assert_eq!(fs::metadata(trades).unwrap().permissions().mode() & 0o777, 0o600);
    let batch = &read(trades)[0];
    let names = Vec::from_iter(batch.schema_ref().fields().iter().map(|it| it.name().as_str()));
    assert_eq!(names, ["_position", "_time", "_topic", "_origin", "_id", "sym", "size"]);
    assert_eq!(batch["_position"].as_primitive::<Int64Type>().values(), &[2, 4, 1, 3]);
    assert_eq!(read(messages)[0]["payload"].as_binary::<i64>().value(0), b"5");
    wait_until("the status", || node.stream("s")["archive"]["archivedRows"] == 5);
    assert!(node.run(&["status"]).success().contains(&date));
}

#[test]
fn the_archiver_leaves_no_connection_behind_at_a_roll() {
    let node = Node::start(ARCHIVED);
    let worker = node.worker_pid("s");
    let counts = Vec::from_iter((1..=20).map(|number| {
        publish(&node, number..=number);
        roll(&node);
        wait_for_archive(&node);
        descriptors(worker)
    }));
    // A connection with shared memory takes four, and the archiver's latest may be just opening.
    assert!(counts[10..].iter().min() <= Some(&(counts[0] + 4)), "{counts:?}");
}

#[test]
fn neither_retention_nor_a_trim_removes_what_a_stuck_archive_lacks() {
    let node = Node::start("streams: [{name: s}]");
    let pid = {
        fs::write(folder(&node), "in the way").unwrap();
        let keys = "segmentSize: 4KiB, retention: {size: 8KiB, age: 100ms}, archive: {path: hdb}";
        node.rewrite(&format!("streams: [{{name: s, {keys}}}]"));
        node.run(&["reload"]);
        node.wait_for_state("s", "degraded")["pid"].clone()
    };
    (0..10).for_each(|it| publish(&node, it * 1000 + 1..=(it + 1) * 1000));
    roll(&node);
    (10..20).for_each(|it| publish(&node, it * 1000 + 1..=(it + 1) * 1000));
    node.run(TRIM_ALL).failure(1, &["the archive lacks", "nothing was removed"]);
    wait_until("a day to be waiting", || node.stream("s")["archive"]["pendingDays"] == 1);
    let stream = node.stream("s");
    let reason = stream["lastError"].as_str().unwrap();
    assert!(reason.contains("the archive is stuck") && reason.contains("hdb"), "{reason}");
    assert_eq!((&stream["positions"]["min"], node.health()), (&1.into(), "503".into()));

    fs::remove_file(folder(&node)).unwrap();
    wait_until("retention", || node.stream("s")["positions"]["min"] == 10_001);
    assert_eq!(numbers(&folder(&node)), Vec::from_iter(1..=10_000));
    assert_eq!(node.wait_for_state("s", "running")["pid"], pid);
    node.kill_worker("s");
    publish(&node, 20_001..=20_001);
    assert_eq!(days(&node)[0]["first"], 10_001);
}

#[test]
fn days_from_before_there_was_an_archive_are_taken_up_and_a_deleted_file_is_made_again() {
    let mut node = Node::start("streams: [{name: s}]");
    for number in 1..=3 {
        publish(&node, number..=number);
        roll(&node);
    }
    node.rewrite(ARCHIVED);
    node.run(&["reload"]).success();
    wait_for_archive(&node);
    assert_eq!(numbers(&folder(&node)), [1, 2, 3]);
    fs::remove_file(&files(&folder(&node))[1]).unwrap();
    node.restart(Signal::SIGTERM);
    wait_until("the file", || numbers(&folder(&node)) == [1, 2, 3]);
    node.run(TRIM_ALL).success();
    assert_eq!(node.stream("s")["positions"]["min"], 4);
    run(tpo(&["log", "verify"]).arg(node.log_path("s"))).success();
}

#[test]
fn a_trim_waits_for_an_archiver_that_is_being_replaced() {
    let node = Node::start(ARCHIVED);
    publish(&node, 1..=3);
    roll(&node);
    wait_for_archive(&node);
    signal(archiver_pid(&node), Signal::SIGKILL);
    fs::remove_file(&files(&folder(&node))[0]).unwrap();
    node.run(TRIM_ALL);
    wait_until("the file", || numbers(&folder(&node)) == [1, 2, 3]);
}

#[tokio::test]
async fn a_trim_does_not_go_by_a_check_that_began_before_it() {
    let node = Node::start(ARCHIVED);
    publish(&node, 1..=3);
    roll(&node);
    wait_for_archive(&node);
    let archiver = archiver_pid(&node);
    signal(archiver, Signal::SIGSTOP);
    // This plays an archiver that has seen the file, and goes on to report on later days.
    let mut busy = tp_client::Client::new(&node.address()).unwrap().admin("s");
    let list = busy.day_list().await.unwrap();
    fs::remove_file(&files(&folder(&node))[0]).unwrap();
    let mut trim = Process::spawn(&mut node.command(TRIM_ALL), b"");
    for _ in 0..50 {
        busy.mark_archived(list.history.bookmark(list.days[0].end), None).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    signal(archiver, Signal::SIGCONT);
    trim.finish();
    wait_until("the file", || numbers(&folder(&node)) == [1, 2, 3]);
}

#[tokio::test]
async fn a_report_of_a_check_is_not_sent_again_to_a_new_worker() {
    let node = Node::start(ARCHIVED);
    let mut archiver = tp_client::Client::new(&node.address()).unwrap().admin("s");
    let list = archiver.day_list().await.unwrap();
    node.kill_worker("s");
    let report = archiver.mark_archived(list.history.bookmark(list.days[0].start), None).await;
    assert_eq!(report.unwrap_err().kind(), tp_client::ErrorKind::OutcomeUnknown);
}

#[test]
fn a_day_is_not_removed_on_the_word_of_a_folder_that_has_changed() {
    let node = Node::start(ARCHIVED);
    publish(&node, 1..=3);
    roll(&node);
    wait_for_archive(&node);
    node.run(&["stream", "trim", "s", "--before", "2000-01-01"]).success();
    wait_until("the count", || node.stream("s")["archive"]["archivedRows"] == 3);
    let (old, new) = (folder(&node), folder(&node).with_file_name("new"));
    let aside = old.with_file_name("aside");
    fs::rename(&old, &aside).and_then(|()| fs::write(&old, "in the way")).unwrap();
    node.run(TRIM_ALL).failure(1, &["the archive lacks"]);

    fs::write(aside.join(".tpo/stream"), "other").and_then(|()| fs::rename(aside, &new)).unwrap();
    node.rewrite("streams: [{name: s, retention: {age: 100ms}, archive: {path: new}}]");
    node.run(&["reload"]);
    wait_until("the reason", || node.stream("s")["lastError"].to_string().contains("other"));
    node.run(TRIM_ALL).failure(1, &["the archive lacks"]);
    fs::remove_dir_all(&new).unwrap();
    wait_until("retention", || node.stream("s")["positions"]["min"] == 4);
    assert_eq!(numbers(&new), [1, 2, 3]);
}

#[test]
fn a_restored_or_reset_log_adds_to_a_day_and_never_overwrites_it() {
    let mut node = Node::start(ARCHIVED);
    let (log, archive) = (node.log_path("s"), folder(&node));
    publish(&node, 1..=5);
    node.stop(Signal::SIGTERM);
    let copy = |it: fs::DirEntry| (it.path(), fs::read(it.path()).unwrap());
    let backup = Vec::from_iter(fs::read_dir(&log).unwrap().flatten().map(copy));
    node.start_again();
    publish(&node, 6..=10);
    roll(&node);
    wait_for_archive(&node);
    let first = files(&archive).pop().unwrap();
    let original = fs::read(&first).unwrap();

    node.stop(Signal::SIGTERM);
    fs::read_dir(&log).unwrap().for_each(|it| fs::remove_file(it.unwrap().path()).unwrap());
    backup.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    node.start_again();
    publish(&node, 11..=20);
    roll(&node);
    wait_for_archive(&node);
    assert_eq!(numbers(&archive), Vec::from_iter(1..=20));

    node.run(&["stream", "stop", "s"]).success();
    fs::remove_dir_all(&log).unwrap();
    node.run(&["stream", "reset", "s"]).success();
    node.run(&["stream", "start", "s"]).success();
    publish(&node, 21..=23);
    roll(&node);
    wait_for_archive(&node);
    assert_eq!(numbers(&archive), Vec::from_iter(1..=23));
    assert!(fs::read(first).unwrap() == original);
}

#[test]
fn a_file_that_could_spoil_an_archive_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let check = |yaml: &str| {
        fs::write(folder.path().join("ems.yaml"), yaml).unwrap();
        run(tpo(&["check", "ems.yaml"]).current_dir(&folder))
    };
    check("streams: [{name: s, archive: hdb}]").failure(2, &["{path: ./hdb}"]);
    check("streams: [{name: s, archive: {path: a}}, {name: t, archive: {path: ./a}}]")
        .failure(2, &["give each its own"]);
    check("streams: [{name: s, archive: {path: a}, tables: {t: {columns: {Date: date}}}}]")
        .failure(2, &["\"Date\"", "rename it"]);
    let shown = check(ARCHIVED).success();
    assert!(shown.contains("hdb") && check(&shown).success() == shown);
}

#[test]
fn a_file_is_compressed_with_zstd_and_tells_spark_its_types() {
    let columns = "{time: timestamp, key: uuid, sym: symbol, px: 'decimal(9,2)', n: 'list(uint8)'}";
    let stream =
        format!("{{name: s, archive: {{path: hdb}}, tables: {{t: {{columns: {columns}}}}}}}");
    let node = Node::start(&format!("streams: [{stream}]"));
    node.run(&["pub", "s", "t.A", "--json", r#"{"sym":"A"}"#]).success();
    roll(&node);
    wait_for_archive(&node);
    let file = File::open(&files(&folder(&node))[0]).unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
    for column in reader.metadata().row_group(0).columns() {
        assert!(matches!(column.compression(), parquet::basic::Compression::ZSTD(_)));
    }
    let footer = reader.metadata().file_metadata().key_value_metadata().unwrap();
    let entry = footer.iter().find(|it| it.key == "org.apache.spark.sql.parquet.row.metadata");
    let schema: Value = entry.unwrap().value.as_ref().unwrap().parse().unwrap();
    let types = schema["fields"].as_array().unwrap().iter().map(|it| it["type"].clone());
    let wanted = serde_json::json!([
        "long", "long", "string", "string", "decimal(20,0)", "long", "binary", "string", "decimal(9,2)",
        {"type": "array", "elementType": "short", "containsNull": true},
    ]);
    assert_eq!(Value::from_iter(types), wanted);
}
