//! The entry point of the `tpo` program. It starts its own executable again as a worker, a bus
//! daemon, a kdb+ gateway, an archiver or the watchdog of `tpo bus ft`, so it dispatches on the name that it was
//! run under.

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let called = std::env::args_os().next().unwrap_or_default();
    match Path::new(&called).file_name().and_then(|name| name.to_str()) {
        Some("tp-worker") => tp_worker::main(),
        Some("tp-bus") => tp_bus::main(),
        Some("tp-kdb") => tp_kdb::main(),
        Some("tp-archive") => tp_archive::main(),
        Some(tp_cli::WATCHDOG_NAME) => tp_cli::watchdog_main(),
        _ => tp_cli::main(),
    }
}
