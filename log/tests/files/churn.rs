//! Tests that the log's state stays bounded, however many publishers come and go.

use std::fs;
use std::ops::Range;
use std::path::Path;

use tp_log::settings::StreamSettings;
use tp_proto::position::PublisherId;
use tp_proto::wire::Code;

use crate::{FEED, Log, at, batch};

/// Each publisher sends one message and leaves. Returns the size of the checkpoint after a stop.
fn churn(path: &Path, ids: Range<u64>, closes: bool) -> u64 {
    let mut log = Log::try_open(path, StreamSettings::default()).unwrap();
    log.opened.sequencer.open_publisher(None, FEED, false, None, at(0)).unwrap();
    for number in ids {
        let (sequencer, id) = (&mut log.opened.sequencer, PublisherId(number));
        sequencer.open_publisher(None, id, false, None, at(0)).unwrap();
        sequencer.publish(None, id, batch(id, 1, [1]), at(0)).unwrap();
        if closes {
            sequencer.close_publisher(id, at(0));
        }
        sequencer.detach_publisher(id);
        if number % 10_000 == 0 {
            log.commit();
        }
    }
    assert!(log.opened.sequencer.tally(FEED).is_some(), "a connected publisher was forgotten");
    log.stop();
    fs::metadata(path.join("checkpoint")).unwrap().len()
}

#[test]
fn a_hundred_thousand_publishers_that_close_leave_nothing_behind() {
    let dir = tempfile::tempdir().unwrap();
    let bytes = churn(dir.path(), 100_000..200_000, true);
    assert!(bytes < 1024, "the checkpoint has {bytes} bytes");
}

#[test]
fn of_a_hundred_thousand_publishers_that_vanish_only_the_newest_are_remembered() {
    let dir = tempfile::tempdir().unwrap();
    let bytes = churn(dir.path(), 100_000..200_000, false);
    assert!(bytes < 4 << 20, "the checkpoint has {bytes} bytes");

    let mut log = Log::try_open(dir.path(), StreamSettings::default()).unwrap();
    let sequencer = &mut log.opened.sequencer;
    let remembered = (100_000..200_000).filter(|id| sequencer.tally(PublisherId(*id)).is_some());
    assert!(remembered.count() <= 65_536);
    let mut resume = |id| sequencer.open_publisher(None, PublisherId(id), true, None, at(0));
    assert_eq!(resume(100_000).unwrap_err().code, Code::UNKNOWN_PUBLISHER);
    assert_eq!(resume(199_999).unwrap().tally.batch, 1);
}
