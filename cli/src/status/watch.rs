//! `tpo status --watch` polls the nodes every second, and redraws the terminal or prints a
//! snapshot. It keeps trying while a node is down.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use terminal_size::{Height, Width, terminal_size_of};
use tokio::time::{MissedTickBehavior, interval};
use tp_discovery::{NoAnswer, ResolveError, Resolver};
use tp_runtime::process::stop_signal;

use super::screen::Screen;
use super::{Args, gather, snapshot};
use crate::failure::note;
use crate::render::printable;

const PERIOD: Duration = Duration::from_secs(1);

/// Runs until a signal comes.
pub async fn run(resolver: &Resolver, args: &Args) -> anyhow::Result<()> {
    let signal = stop_signal()?;
    tokio::select! {
        failed = follow(resolver, args) => failed,
        () = signal => Ok(()),
    }
}

async fn follow(resolver: &Resolver, args: &Args) -> anyhow::Result<()> {
    let is_terminal = io::stdout().is_terminal() && !args.json;
    let mut terminal = is_terminal.then(Terminal::enter).transpose()?;
    let mut noted: Vec<String> = Vec::new();
    let mut ticks = interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut has_answered = false;
    loop {
        ticks.tick().await;
        let (status, warnings) = match gather(resolver, args.stream.as_deref()).await {
            Ok((status, unreachable)) => {
                (Some(status), unreachable.iter().map(NoAnswer::warning).collect())
            }
            Err(error @ ResolveError::Denied { .. }) => return Err(error.into()),
            Err(ResolveError::Unreachable { nodes }) if has_answered => (
                None,
                nodes.iter().map(|it| format!("lost the node, still trying: {it}")).collect(),
            ),
            // A misspelt stream is a mistake to report, but a reload may remove one and add it back.
            Err(error @ ResolveError::UnknownStream { .. }) if !has_answered => {
                return Err(error.into());
            }
            Err(error) => (None, vec![error.to_string()]),
        };
        has_answered |= status.is_some();
        if let Some(terminal) = &mut terminal {
            terminal.screen.update(status, warnings);
            terminal.draw()?;
            continue;
        }
        for warning in warnings.iter().filter(|&warning| !noted.contains(warning)) {
            note(format_args!("tpo: {}", printable(warning)));
        }
        noted = warnings;
        let Some(status) = status else { continue };
        let text = snapshot(&status, args.json)? + if args.json { "" } else { "\n" };
        // A blocked write to standard output must not delay the handling of a signal.
        tokio::task::spawn_blocking(move || write(&text)).await??;
    }
}

/// The terminal's alternate screen. Dropping this brings back what was there before.
struct Terminal {
    screen: Screen,
}

impl Terminal {
    fn enter() -> io::Result<Self> {
        write("\x1b[?1049h")?;
        Ok(Self { screen: Screen::default() })
    }

    fn draw(&self) -> io::Result<()> {
        let (Width(width), Height(height)) =
            terminal_size_of(io::stdout()).unwrap_or((Width(80), Height(24)));
        // Each line is cleared as it is redrawn, since clearing the screen flickers. Wrapping is off
        // meanwhile, since some characters are two columns wide.
        let lines = self.screen.lines(width.into(), height.into()).join("\r\n\x1b[K");
        write(&format!("\x1b[?7l\x1b[H\x1b[K{lines}\x1b[J\x1b[?7h"))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = write("\x1b[?1049l");
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}
