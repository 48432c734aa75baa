//! Checks that a program can be executed, without running it. Otherwise a standby that cannot run
//! its command would look healthy until it has to take over.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::failure::Usage;

/// Where the C library looks if there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// How much of a script's first line the kernel reads.
const FIRST_LINE_BYTES: u64 = 256;

pub fn check(program: &OsStr) -> Result<(), Usage> {
    let checked = find(program).and_then(|path| check_interpreter(&path));
    checked.map_err(|why| Usage(format!("cannot run {program:?}: {why}")))
}

fn find(program: &OsStr) -> Result<PathBuf, String> {
    if !program.as_bytes().contains(&b'/') {
        return search(program).ok_or_else(|| {
            "there is no such program in PATH; give its path, or use `sh -c` for a shell's line"
                .into()
        });
    }
    match Path::new(program) {
        path if is_executable(path) => Ok(path.into()),
        path if path.is_file() => Err("it is not executable; see `chmod +x`".into()),
        _ => Err("there is no such file; correct the path".into()),
    }
}

fn search(name: &OsStr) -> Option<PathBuf> {
    let directories = env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    env::split_paths(&directories).map(|it| it.join(name)).find(|it| is_executable(it))
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

fn check_interpreter(path: &Path) -> Result<(), String> {
    let mut start = Vec::new();
    // A program need not be readable.
    let _ = File::open(path).and_then(|file| file.take(FIRST_LINE_BYTES).read_to_end(&mut start));
    let line = start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
    let words = line.unwrap_or_default().split(|byte| b" \t".contains(byte));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()).map(OsStr::from_bytes));
    let is_name =
        |word: &OsStr| !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=');
    let missing = match words[..] {
        [first, ..] if !is_executable(first.as_ref()) => first,
        [first, name]
            if Path::new(first).ends_with("env") && is_name(name) && find(name).is_err() =>
        {
            name
        }
        _ => return Ok(()),
    };
    Err(format!("its interpreter {missing:?} is missing; install that, or correct its first line"))
}
