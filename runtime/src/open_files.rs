//! Raises the process's limit on open file descriptors (`ulimit -n`).

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the soft limit to the hard one, and gives the limit that is then in effect. The usual
/// soft limit of 1,024 is there for programs that call `select`, which no server here does.
pub fn raise_open_file_limit() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return usize::MAX };
    let files = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    usize::try_from(files).unwrap_or(usize::MAX)
}
