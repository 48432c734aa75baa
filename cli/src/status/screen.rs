//! Builds the full-screen view of `tpo status --watch`, with a health summary and sparklines, and
//! fits it to the terminal's size.

use std::collections::{HashMap, VecDeque};

use tp_orchestrator::{NodeStatus, ProcessStatus, State, StreamStatus};

use super::text::{clients, latency, remarks, stream_table};
use super::{bus, forwarding};
use crate::render::{cells, clip, printable};

const COLUMNS: &str = "STREAM, STATE, RESTARTS, CURRENT, MSG/S, , ACK P50, P99, ";

/// How many samples a chart holds.
const CHART_WIDTH: usize = 8;

/// A longer name would push the columns beside it out of the window.
const MAX_NAME_CHARS: usize = 24;

// Parameters of the escape sequence that sets the style of text.
const PLAIN: &str = "0";
const DIM: &str = "2";
const GOOD: &str = "1;32";
const WARN: &str = "1;33";
const BAD: &str = "1;31";

#[derive(Default)]
pub struct Screen {
    /// The last status received, with the unhealthy streams first.
    status: NodeStatus,
    is_lost: bool,
    warnings: Vec<String>,
    /// Each stream's recent rate and p99 latency, oldest first.
    history: HashMap<String, VecDeque<(u64, u64)>>,
}

impl Screen {
    /// If there is no status, the previous one stays on the screen, dimmed.
    pub fn update(&mut self, status: Option<NodeStatus>, warnings: Vec<String>) {
        (self.is_lost, self.warnings) = (status.is_none(), warnings);
        let Some(mut status) = status else { return };
        status.streams.sort_by_key(|it| (!it.process.state.is_faulty(), is_healthy(&it.process)));
        let mut old = std::mem::take(&mut self.history);
        for StreamStatus { name, stats, .. } in &mut status.streams {
            let mut samples = old.remove(name).unwrap_or_else(|| [(0, 0); CHART_WIDTH].into());
            samples.pop_front();
            let p99 = stats.ack_latency.p99_micros.unwrap_or(0);
            samples.push_back((stats.messages_per_second, p99));
            self.history.insert(name.clone(), samples);
            stats.subscribers.iter_mut().for_each(|it| it.name = clip(&it.name, MAX_NAME_CHARS));
            stats.publishers.iter_mut().for_each(|it| it.name = clip(&it.name, MAX_NAME_CHARS));
        }
        for bus in status.bus.iter_mut().chain(&mut status.other_buses) {
            bus.stats.clients.iter_mut().for_each(|it| it.name = clip(&it.name, MAX_NAME_CHARS));
        }
        self.status = status;
    }

    /// At most `height` lines of at most `width` characters, not counting their colours.
    pub fn lines(&self, width: usize, height: usize) -> Vec<String> {
        let mut lines: Vec<_> = self.warnings.iter().map(|text| (BAD, printable(text))).collect();
        if !self.is_lost {
            lines.push(self.health_summary());
        }
        let mut parts =
            vec![stream_table(&self.status, COLUMNS, |it| self.row(it)), remarks(&self.status)];
        parts.extend(clients(&self.status));
        parts.extend(bus::tables(&self.status));
        parts.retain(|part| !part.is_empty());
        let style = if self.is_lost { DIM } else { PLAIN };
        let body = fit(&parts, height.saturating_sub(lines.len()));
        lines.extend(body.into_iter().map(|text| (style, text)));
        let paint =
            |(style, text): &(_, String)| format!("\x1b[{style}m{}\x1b[m", clip(text, width));
        lines.iter().take(height).map(paint).collect()
    }

    fn health_summary(&self) -> (&'static str, String) {
        let (status, all) = (&self.status, self.status.streams.len());
        let streams = || status.streams.iter().map(|stream| &stream.process);
        let unhealthy = streams().filter(|it| !is_healthy(it)).count();
        let mut problems =
            Vec::from_iter((unhealthy > 0).then(|| format!("{unhealthy} of {all} streams")));
        for it in status.buses().filter(|it| !is_healthy(&it.process)) {
            let state = match it.process.state {
                State::Running => "not answering",
                state => state.as_str(),
            };
            problems.push(format!("{} is {state}", bus::name(it)));
        }
        let silent = status.streams.iter().filter(|it| it.stats.silent);
        problems.extend(silent.map(|it| format!("{} is silent", it.name)));
        let gateways = status.gateways().filter(|it| !is_healthy(&it.1.process));
        problems.extend(gateways.map(|it| format!("the kdb+ gateway of {}", it.0.name)));
        problems.extend(status.buses().flat_map(|it| forwarding::short_problems(&it.stats)));
        if problems.is_empty() {
            let running = streams().filter(|it| it.state == State::Running).count();
            let healthy = match (all, &status.bus) {
                (0, Some(_)) => "the bus is running".to_owned(),
                (_, Some(_)) => format!("{running} of {all} streams running, and the bus"),
                (_, None) => format!("{running} of {all} streams running"),
            };
            return (GOOD, format!("well: {healthy}"));
        }
        let style = if status.is_faulty() || status.has_failed_link() { BAD } else { WARN };
        (style, printable(&format!("not well: {}", problems.join("; "))))
    }

    fn row(&self, stream: &StreamStatus) -> [String; 9] {
        let (stats, samples) = (&stream.stats, &self.history[&stream.name]);
        cells![
            clip(&stream.name, MAX_NAME_CHARS),
            stream.process.state.as_str(),
            stream.process.restarts,
            stats.positions.current,
            stats.messages_per_second,
            chart(samples.iter().map(|(rate, _)| *rate)),
            latency(stats.ack_latency.p50_micros),
            latency(stats.ack_latency.p99_micros),
            chart(samples.iter().map(|(_, p99)| *p99)),
        ]
    }
}

fn is_healthy(process: &ProcessStatus) -> bool {
    matches!(process.state, State::Stopped | State::Standby)
        || (process.state == State::Running && !process.stale)
}

fn chart(values: impl Iterator<Item = u64> + Clone) -> String {
    const BARS: [char; 8] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇'];
    let top = values.clone().max().unwrap_or(0).max(1);
    values.map(|value| BARS[value.saturating_mul(7).div_ceil(top) as usize]).collect()
}

/// Puts a blank line before each part, and cuts the longest until all fit in `height` lines.
fn fit(parts: &[String], height: usize) -> Vec<String> {
    let lengths: Vec<_> = parts.iter().map(|part| part.lines().count()).collect();
    let needed = |limit: usize| lengths.iter().map(|length| limit.min(*length) + 1).sum::<usize>();
    let limit = (3..=height).rev().find(|limit| needed(*limit) <= height).unwrap_or(3);
    let mut lines = Vec::new();
    for (part, &length) in parts.iter().zip(&lengths) {
        let kept = if length > limit { limit - 1 } else { length };
        lines.push(String::new());
        lines.extend(part.lines().take(kept).map(String::from));
        if kept < length {
            lines.push(format!("and {} more", length - kept));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use tp_proto::bus::stats::{LinkState, LinkStats};

    use super::*;

    #[test]
    fn a_hundred_streams_fit_the_window_with_the_failed_one_first() {
        let stream = |n| StreamStatus {
            name: format!("s{n}"),
            process: ProcessStatus {
                state: if n == 70 { State::Failed } else { State::Running },
                last_error: (n == 70).then(|| "\x1b[2J".repeat(50)),
                ..ProcessStatus::default()
            },
            ..StreamStatus::default()
        };
        let mut screen = Screen::default();
        let streams = (0..100).map(stream).collect();
        screen.update(Some(NodeStatus { streams, ..NodeStatus::default() }), Vec::new());
        let lines = screen.lines(40, 10);
        let bare = |line: &String| line.split_once('m').unwrap().1.replace("\x1b[m", "");
        let lines: Vec<_> = lines.iter().map(bare).collect();
        assert!(lines.iter().all(|line| line.chars().count() <= 40 && !line.contains('\x1b')));
        assert_eq!(lines.len(), 10);
        assert_eq!(lines[0], "not well: 1 of 100 streams");
        assert!(lines[3].starts_with("s70 "), "{lines:#?}");
        assert_eq!(lines[7], "and 96 more");
        assert!(lines[9].starts_with("s70: failed: "), "{lines:#?}");
        assert_eq!(screen.lines(1, 1).len(), 1);
    }

    #[test]
    fn a_failed_bus_is_in_the_verdict() {
        let mut status = NodeStatus::default();
        status.bus.get_or_insert_default().process.state = State::Failed;
        let mut screen = Screen::default();
        screen.update(Some(status), Vec::new());
        assert_eq!(screen.health_summary(), (BAD, "not well: the bus is failed".to_owned()));
    }

    #[test]
    fn a_link_that_is_down_is_in_the_verdict_and_is_bad_only_if_it_has_failed() {
        for (state, style, text) in [
            (LinkState::Up, GOOD, "well: the bus is running"),
            (LinkState::Connecting, WARN, "not well: link a:1 is connecting"),
            (LinkState::Failed, BAD, "not well: link a:1 is failed"),
        ] {
            let (mut status, mut screen) = (NodeStatus::default(), Screen::default());
            let bus = status.bus.get_or_insert_default();
            bus.process.state = State::Running;
            bus.stats.links =
                vec![LinkStats { neighbour: "a:1".into(), state, ..Default::default() }];
            screen.update(Some(status), Vec::new());
            assert_eq!(screen.health_summary(), (style, text.to_owned()));
        }
    }

    #[test]
    fn a_chart_runs_from_zero_to_its_highest_value() {
        assert_eq!(chart([0, 1, 50, 100].into_iter()), " ▁▄▇");
    }
}
