//! Writes the index files of a standby's copy of the log, so that after a takeover only the open
//! segment has to be read before last values can be served.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;
use tp_log::{Directory, Extent, RecentRecords};
use tp_proto::wire::Code;

use super::SharedIndex;
use crate::replay::on_replay_thread;

const PERIOD: Duration = Duration::from_secs(1);
const RETRY_TIME: Duration = Duration::from_secs(60);

pub(crate) async fn index_closed_segments(directory: &Directory, max_topics: u64) -> Infallible {
    let fresh = || SharedIndex::new(directory.clone(), max_topics);
    let (mut index, mut done) = (fresh(), None::<Extent>);
    loop {
        sleep(PERIOD).await;
        let storage = directory.clone();
        let extent = on_replay_thread(move || Extent::of_closed_segments(&storage)).await;
        let Some(extent) = extent.filter(|&it| done != Some(it)) else { continue };
        // The copy has been replaced by another.
        if done.replace(extent).is_some_and(|it| extent.last < it.last || extent.oldest < it.oldest)
        {
            index = fresh();
        }
        let step = || index.clone().with(move |it| it.advance(extent, &mut RecentRecords::new()));
        let mut outcome = Ok(false);
        while outcome == Ok(false) {
            outcome = step().await;
        }
        if outcome.is_err_and(|refusal| refusal.code != Code::LIMIT) {
            (index, done) = (fresh(), None);
            sleep(RETRY_TIME).await;
        }
    }
}
