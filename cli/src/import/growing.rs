//! Decides whether a file that ends in the middle of a line is still being written.
//!
//! Many programs end their last line with no line end, so that alone shows nothing.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tp_table::import::is_binary;

/// A file that has not changed for this long, and that nobody has open for writing, is finished.
const QUIET_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum LastLine {
    Terminated,
    /// Its last line has no line end, but nothing shows that more is coming.
    Unterminated,
    StillGrowing,
}

/// `size` is what the file had when it was opened.
pub fn last_line(file: &File, size: u64) -> io::Result<LastLine> {
    let (mut start, mut last) = ([0; 8], [b'\n'; 2]);
    let length = file.read_at(&mut start, 0)?;
    file.read_at(&mut last, size.saturating_sub(2))?;
    // A line end in UTF-16 has a NUL on one side.
    if is_binary(&start[..length]) || matches!(last, [_, b'\n' | b'\r'] | [b'\n', 0]) {
        return Ok(LastLine::Terminated);
    }
    if has_writer(file) {
        return Ok(LastLine::StillGrowing);
    }
    let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
    std::thread::sleep(QUIET_TIME.saturating_sub(age));
    Ok(if file.metadata()?.len() == size { LastLine::Unterminated } else { LastLine::StillGrowing })
}

/// Only the processes of this user can be seen, unless that is root.
fn has_writer(file: &File) -> bool {
    let Ok(path) = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())) else {
        return false;
    };
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut descriptors = entries(Path::new("/proc")).flat_map(|it| entries(&it.path().join("fd")));
    // The mode of such a link says how the file was opened.
    descriptors.any(|it| {
        fs::read_link(it.path()).is_ok_and(|it| it == path)
            && it.metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0)
    })
}
