//! A worker that serves one directory alone, with no supervisor and no discovery.

fn main() -> std::process::ExitCode {
    tp_worker::main()
}
