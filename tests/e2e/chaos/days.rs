//! Ends a day every few seconds, and reads back what the archive has made of them.

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::Runtime;
use tp_client::Client;
use tp_client::arrow::array::cast::AsArray;
use tp_client::arrow::array::types::Int64Type;

use super::STREAM;
use super::feed::Key;
use super::journal::Entry;
use crate::history::{files, read};

/// Retention keeps all that the archive lacks, so a day must be far smaller than the disk.
const DAY: Duration = Duration::from_secs(3);

pub struct Roller(Sender<()>, JoinHandle<usize>);

impl Roller {
    pub fn start(worker: &str) -> Self {
        let (client, (running, stopped)) = (Client::for_worker(worker).unwrap(), channel());
        let roll = move || {
            let (runtime, mut rolls) = (Runtime::new().unwrap(), 0);
            while stopped.recv_timeout(DAY) == Err(RecvTimeoutError::Timeout) {
                let mut admin = client.admin(STREAM).timeout(DAY);
                rolls += usize::from(runtime.block_on(admin.roll()).is_ok());
            }
            rolls
        };
        Self(running, thread::spawn(roll))
    }

    /// Returns how many rolls were acknowledged.
    pub fn stop(self) -> usize {
        drop(self.0);
        self.1.join().unwrap()
    }
}

/// Every message in the archive, in the order of positions.
pub fn archived(root: &Path) -> Vec<Entry> {
    let mut messages = Vec::new();
    for batch in files(root).iter().flat_map(|it| read(it)) {
        let numbers = |name: &str| batch[name].as_primitive::<Int64Type>().values();
        for (row, &position) in numbers("_position").iter().enumerate() {
            let (key, body) = match batch.column_by_name("n") {
                Some(_) => (Key::of_number(numbers("n")[row]), "body"),
                None => {
                    (Key::of_payload(batch["payload"].as_binary::<i64>().value(row)), "payload")
                }
            };
            assert_eq!(batch[body].as_binary::<i64>().value(row), key.payload(), "at {position}");
            messages.push((position as u64, key));
        }
    }
    messages.sort_by_key(|(position, _)| *position);
    messages.into_iter().map(|(position, key)| Entry::Message(position, key)).collect()
}
