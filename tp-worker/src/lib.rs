//! One stream's server.

/// Runs a worker as this process.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
