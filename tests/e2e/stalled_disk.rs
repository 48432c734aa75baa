//! A disk that was quick and then stalls, in the middle of a call on the event loop's own thread.

use std::fs;

use tempfile::TempDir;
use tokio::runtime::Runtime;
use tp_client::{Client, Totals};

use crate::harness::{Node, tpo_with_shim, wait_until};
use crate::publish::replay;

/// An fsync takes no time. While the file `stall` exists, `CALL` waits if the event loop's thread
/// makes it, and says so by making the file `stalled`.
const SHIM: &str = r#"
    #define _GNU_SOURCE
    #include <fcntl.h>
    #include <string.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    static void stall(const char *call) {
        char thread[16];
        prctl(PR_GET_NAME, thread);
        if (strcmp(call, "CALL") || strcmp(thread, "tp-loop")) return;
        while (access("FOLDER/stall", F_OK) == 0) {
            close(creat("FOLDER/stalled", 0600));
            usleep(10000);
        }
    }
    int fdatasync(int fd) {
        stall("fdatasync");
        return 0;
    }
    ssize_t pwritev(int fd, const void *parts, int count, off_t offset) {
        stall("pwritev");
        return syscall(SYS_pwritev, fd, parts, count, offset, 0);
    }"#;

fn stall_twice(call: &str, deliver: &str) {
    let folder = TempDir::new().unwrap();
    let [stall, stalled, library] =
        ["stall", "stalled", "shim.so"].map(|it| folder.path().join(it));
    let source = SHIM.replace("CALL", call).replace("FOLDER", folder.path().to_str().unwrap());
    let yaml = format!("streams: [{{name: s, deliver: {deliver}}}]");
    let node = Node::launch(&yaml, tpo_with_shim(&library, &source));
    let (pid, runtime) = (node.worker_pid("s"), Runtime::new().unwrap());
    let client = Client::new(&node.address()).unwrap();
    let publisher = runtime.block_on(client.publisher("s").connect()).unwrap();
    // The second stall finds the two threads in each other's places.
    for _ in 0..2 {
        fs::write(&stall, "").unwrap();
        // The loop's thread does a job only after a quick fsync, which may take a few tries.
        while !stalled.exists() {
            runtime.block_on(publisher.publish("A", "x")).unwrap();
            let is_acknowledged =
                || publisher.totals().acknowledged == publisher.totals().published;
            wait_until("an acknowledgement or a stall", || is_acknowledged() || stalled.exists());
        }
        runtime.block_on(publisher.publish("A", "x")).unwrap();

        let stream = node.wait_for_state("s", "degraded");
        assert!(stream.to_string().contains("has not been synced"), "{stream}");
        let Totals { published, acknowledged, .. } = publisher.totals();
        assert!(acknowledged < published && stream["positions"]["durable"] == acknowledged);
        assert_eq!(replay(&node, &[]), b"x\n".repeat(acknowledged as usize));

        fs::remove_file(&stall).unwrap();
        runtime.block_on(publisher.flush()).unwrap();
        fs::remove_file(&stalled).unwrap();
        node.wait_for_state("s", "running");
        assert_eq!(replay(&node, &[]), b"x\n".repeat(published as usize));
    }
    assert_eq!(node.worker_pid("s"), pid);
}

#[test]
fn while_an_fsync_stalls_the_stream_is_degraded_and_subscribers_are_served() {
    stall_twice("fdatasync", "durable");
}

#[test]
fn while_a_write_stalls_the_stream_is_degraded_and_subscribers_are_served() {
    stall_twice("pwritev", "written");
}
