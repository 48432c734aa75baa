//! The standalone `tp-worker` program, which serves one stream's directory with no supervisor and
//! no discovery.

fn main() -> std::process::ExitCode {
    tp_worker::main()
}
