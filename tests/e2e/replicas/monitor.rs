//! A mock of a NATS server's monitoring port. It passes on a real server's report, but can add that
//! the server syncs each write, which the NATS that Debian has cannot do.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use serde_json::Value;

use crate::metrics::get;

pub struct Monitor {
    pub url: String,
    syncs: Arc<AtomicBool>,
}

impl Monitor {
    /// It begins by saying that the server syncs, and hangs up while that is down.
    pub fn before(real: &str) -> Self {
        let (listener, real) = (TcpListener::bind("127.0.0.1:0").unwrap(), real.to_owned());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let syncs = Arc::new(AtomicBool::new(true));
        let setting = Arc::downgrade(&syncs);
        thread::spawn(move || {
            while let (Ok((mut client, _)), Some(syncs)) = (listener.accept(), setting.upgrade()) {
                BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
                let report = get(&real, "/varz").ok();
                let report = report.and_then(|it| serde_json::from_str::<Value>(&it.1).ok());
                let Some(mut report) = report else { continue };
                report["version"] = "2.11.0".into();
                if syncs.load(SeqCst) {
                    report["jetstream"]["config"]["sync_always"] = true.into();
                }
                let _ = client.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{report}").as_bytes());
            }
        });
        Self { url, syncs }
    }

    pub fn set_syncs(&self, syncs: bool) {
        self.syncs.store(syncs, SeqCst);
    }
}
