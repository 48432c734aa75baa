//! Reports the progress of `tpo bus pub --certified` on standard error: registrations, expired
//! messages, and the listeners that have yet to confirm.

use std::cell::Cell;
use std::time::Duration;

use futures_util::FutureExt;
use tp_client::Error;
use tp_client::bus::certified::{Debt, Notice, Sender};

use crate::failure::note;
use crate::render::counted;

/// Unread expiry notices are merged, so reporting rarely also keeps them to a few lines.
const PERIOD: Duration = Duration::from_secs(1);

pub struct Reporter<'a> {
    sender: &'a Sender,
    /// The listeners in the last report, and whether each was present.
    awaited: Vec<(String, bool)>,
    had_read_all: bool,
    has_expired: bool,
}

impl<'a> Reporter<'a> {
    pub fn new(sender: &'a Sender) -> Self {
        Self { sender, awaited: Vec::new(), had_read_all: false, has_expired: false }
    }

    /// Returns only if the sender fails, which would otherwise go unnoticed while input is idle.
    pub async fn run(&mut self, has_read_all: &Cell<bool>) -> Error {
        loop {
            tokio::time::sleep(PERIOD).await;
            while let Some(notice) = self.sender.next_notice().now_or_never() {
                match notice {
                    Ok(notice) => self.report(&notice),
                    Err(error) => return error,
                }
            }
            self.report_awaited(has_read_all.get());
        }
    }

    /// Prints the last notices, and returns whether any message has expired.
    pub fn finish(mut self) -> bool {
        while let Ok(Some(notice)) = self.sender.try_next_notice() {
            self.report(&notice);
        }
        self.has_expired
    }

    fn report(&mut self, notice: &Notice) {
        match notice {
            Notice::Registered { .. } => note(notice),
            Notice::Expired(_) => {
                self.has_expired = true;
                note(format_args!("expired: {notice}"));
            }
            _ => note(format_args!("tpo: warning: {notice}")),
        }
    }

    /// Until the input ends, this reports only absent listeners, because even one that keeps up
    /// nearly always has some messages unconfirmed.
    fn report_awaited(&mut self, has_read_all: bool) {
        let mut debts = self.sender.debts();
        debts.retain(|debt| debt.messages > 0 && (has_read_all || !debt.is_present));
        let awaited = Vec::from_iter(debts.iter().map(|it| (it.listener.clone(), it.is_present)));
        // A count that was reported before the input ended is now out of date.
        let has_just_ended =
            std::mem::replace(&mut self.had_read_all, has_read_all) != has_read_all;
        if !awaited.is_empty() && (awaited != self.awaited || has_just_ended) {
            note(format_args!("waiting for {}", list(debts.iter().map(describe))));
        }
        self.awaited = awaited;
    }
}

fn describe(debt: &Debt) -> String {
    let away = if debt.is_present { "" } else { ", away" };
    format!("{} ({}{away})", debt.listener, counted(debt.messages, "message"))
}

/// Joins the first few with commas, and counts the rest.
pub fn list(mut items: impl Iterator<Item = String>) -> String {
    const NAMED: usize = 8;
    let named = Vec::from_iter(items.by_ref().take(NAMED)).join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
