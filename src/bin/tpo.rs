//! The `tpo` command. It is also the worker, because a supervisor starts its own executable again
//! under the worker's name.

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let called = std::env::args_os().next().unwrap_or_default();
    if Path::new(&called).file_name().is_some_and(|name| name == "tp-worker") {
        tp_worker::main()
    } else {
        tp_cli::main()
    }
}
