//! Tests how a log opens after a torn write, corruption or a missing file.

use tp_proto::record::checksum;

use super::*;

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn refusal(path: &Path) -> String {
    Log::try_open(path, small_segments()).err().expect("it should not open").to_string()
}

#[test]
fn a_torn_tail_is_cut_saved_and_reported() {
    let dir = tempfile::tempdir().unwrap();
    Log::open(dir.path()).write(3);
    edit(&segments(dir.path())[0], |bytes| bytes.truncate(bytes.len() - 5));
    let mut log = Log::open(dir.path());
    let torn = log.opened.torn.clone().unwrap();
    assert_eq!(torn.next.get(), 7);
    assert_eq!(fs::metadata(torn.saved.unwrap()).unwrap().len(), torn.bytes);
    log.write(1);
    assert_eq!(log.read(), upto(9));
}

#[test]
fn damage_to_synced_data_is_named_and_never_cut() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = Log::open(dir.path());
    log.write(1);
    let segment = &segments(dir.path())[0];
    let offset = fs::metadata(segment).unwrap().len();
    log.write(2);
    edit(segment, |bytes| bytes[offset as usize + 70] ^= 1);
    let before = fs::read(segment).unwrap();
    for error in [log.try_read(Cursor::START).unwrap_err().to_string(), refusal(dir.path())] {
        assert!(error.contains(segment.to_str().unwrap()), "{error}");
        assert!(error.contains(&format!("offset {offset}")), "{error}");
        assert!(error.contains("Positions 4 to 6"), "{error}");
    }
    assert_eq!(fs::read(segment).unwrap(), before);
}

#[test]
fn a_stop_records_that_the_last_batch_was_synced() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = Log::open(dir.path());
    log.write(1);
    log.stop();
    fs::remove_file(dir.path().join("checkpoint")).unwrap();
    edit(&segments(dir.path())[0], |bytes| *bytes.iter_mut().nth_back(65).unwrap() ^= 1);
    assert!(refusal(dir.path()).contains("Positions 1 to 3"));
}

#[test]
fn a_missing_or_torn_checkpoint_costs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let checkpoint = dir.path().join("checkpoint");
    let mut log = Log::open(dir.path());
    log.write(40);
    log.stop();
    edit(&checkpoint, |bytes| bytes.truncate(20));
    Log::open(dir.path()).write(1);
    fs::remove_file(&checkpoint).unwrap();
    let mut log = Log::open(dir.path());
    log.write(1);
    assert_eq!(log.read(), upto(126));
}

#[test]
fn a_segment_missing_from_the_middle_or_the_end_is_refused() {
    for from_end in [0, 1] {
        let dir = tempfile::tempdir().unwrap();
        Log::open(dir.path()).write(100);
        fs::remove_file(segments(dir.path()).iter().nth_back(from_end).unwrap()).unwrap();
        assert!(refusal(dir.path()).contains("is missing"));
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    Log::open(dir.path()).stop();
    edit(&segments(dir.path())[0], |bytes| {
        bytes[12] = 9;
        let sum = checksum(&bytes[4..64]);
        bytes[..4].copy_from_slice(&sum.to_le_bytes());
    });
    assert!(refusal(dir.path()).contains("format version 9"));
}
