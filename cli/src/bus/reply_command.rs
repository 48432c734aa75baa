//! Runs the user's program for one request of `tpo bus reply`, and captures its output as the
//! reply. Nothing from the request reaches the program's command line.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tp_client::bus::Message;
use tp_proto::bus::MAX_MESSAGE_BYTES;

/// Returns the command's output without one final newline. The command is killed if this fails or
/// is dropped.
pub async fn answer(
    program: &OsStr,
    arguments: &[OsString],
    request: &Message,
    limit: Duration,
) -> anyhow::Result<Vec<u8>> {
    let mut child = (Command::new(program).args(arguments))
        .env("TPO_SUBJECT", request.subject())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot run {program:?}"))?;
    let mut stdin = child.stdin.take().context("the command has no standard input")?;
    // The command may print before it has read everything, and need not read at all.
    let feed = async move {
        let _ = stdin.write_all(request.payload()).await;
        drop(stdin);
        std::future::pending().await
    };
    tokio::select! {
        output = collect(&mut child, program) => output,
        never = feed => never,
        () = tokio::time::sleep(limit) => {
            bail!("{program:?} was killed after {limit:?}; raise --command-timeout if it needs longer")
        }
    }
}

/// Whether the program is missing or not executable, so that every other request would fail too.
pub fn cannot_ever_run(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied))
}

async fn collect(child: &mut Child, program: &OsStr) -> anyhow::Result<Vec<u8>> {
    let stdout = child.stdout.take().context("the command has no standard output")?;
    let mut output = Vec::new();
    // The two extra bytes are for the newline, and for detecting output that is over the limit.
    let read = stdout.take(MAX_MESSAGE_BYTES as u64 + 2).read_to_end(&mut output).await;
    read.with_context(|| format!("cannot read what {program:?} prints"))?;
    output.pop_if(|last| *last == b'\n');
    ensure!(
        output.len() <= MAX_MESSAGE_BYTES,
        "{program:?} printed more than the bus's limit of {MAX_MESSAGE_BYTES} bytes"
    );
    let status = child.wait().await.with_context(|| format!("cannot wait for {program:?}"))?;
    ensure!(status.success(), "{program:?} failed ({status})");
    Ok(output)
}
