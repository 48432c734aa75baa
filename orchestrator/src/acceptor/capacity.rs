//! Works out how many connections the discovery and HTTP ports may hold, from the limit on open
//! files and what the child processes need.

/// For the listeners, the runtime, reading `ems.yaml`, and children that are being started.
const RESERVED_FILES: usize = 64;

/// A control socket, and a descriptor to wait for its exit with.
const FILES_PER_CHILD: usize = 2;

/// Even a node that has too few files for its streams must be able to say so.
const MIN_CONNECTIONS: usize = 8;
const MAX_HTTP_CONNECTIONS: usize = 1024;
const MAX_DISCOVERY_CONNECTIONS: usize = 4096;

/// How many connections each port may hold, so that a child can always be started.
#[derive(Debug, PartialEq, Eq)]
pub struct Capacity {
    pub http: usize,
    pub discovery: usize,
}

impl Capacity {
    pub fn new(open_files: usize, streams: usize) -> Self {
        let spare = open_files.saturating_sub(RESERVED_FILES + FILES_PER_CHILD * streams);
        let http = (spare / 2).clamp(MIN_CONNECTIONS, MAX_HTTP_CONNECTIONS);
        let discovery =
            spare.saturating_sub(http).clamp(MIN_CONNECTIONS, MAX_DISCOVERY_CONNECTIONS);
        Self { http, discovery }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_get_only_what_the_streams_leave() {
        assert_eq!(Capacity::new(65_536, 1024), Capacity { http: 1024, discovery: 4096 });
        assert_eq!(Capacity::new(1024, 400), Capacity { http: 80, discovery: 80 });
        assert_eq!(Capacity::new(1024, 1024), Capacity { http: 8, discovery: 8 });
    }
}
