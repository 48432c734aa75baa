//! A node's status as text.

use bytesize::ByteSize;
use tp_orchestrator::{NodeStatus, State, StreamStatus};
use tp_proto::status::{Source, SubscriberFigures};

const STREAM_COLUMNS: [&str; 11] = [
    "STREAM",
    "STATE",
    "ENDPOINT",
    "PID",
    "RESTARTS",
    "MIN",
    "CURRENT",
    "DURABLE",
    "MSG/S",
    "LOG",
    "PUBLISHERS",
];

const SUBSCRIBER_COLUMNS: [&str; 7] =
    ["SUBSCRIBER", "STREAM", "ADDRESS", "POSITION", "LAG", "SOURCE", "DISCONNECTS"];

/// The streams, then the subscribers with the worst lag first, then anything that is wrong.
pub fn render(status: &NodeStatus) -> String {
    let mut parts = vec![table(STREAM_COLUMNS, status.streams.iter().map(stream_row))];
    let mut subscribers = Vec::new();
    for stream in &status.streams {
        subscribers.extend(stream.figures.subscribers.iter().map(|figures| (stream, figures)));
    }
    subscribers.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.lag));
    if !subscribers.is_empty() {
        parts.push(table(SUBSCRIBER_COLUMNS, subscribers.into_iter().map(subscriber_row)));
    }
    parts.push(status.streams.iter().filter_map(remark).collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn stream_row(stream: &StreamStatus) -> [String; 11] {
    let figures = &stream.figures;
    // Positions count from 1, so these are zero only if no worker has given figures yet.
    let figure = |text: String| if figures.positions.next == 0 { "-".to_owned() } else { text };
    [
        stream.name.clone(),
        stream.state.as_str().to_owned(),
        stream.endpoint.clone().unwrap_or_else(|| "-".to_owned()),
        stream.pid.map_or_else(|| "-".to_owned(), |pid| pid.to_string()),
        stream.restarts.to_string(),
        figure(figures.positions.min.to_string()),
        figure(figures.positions.current.to_string()),
        figure(figures.positions.durable.to_string()),
        figure(figures.messages_per_second.to_string()),
        figure(ByteSize(figures.log_bytes).to_string()),
        figure(figures.publishers.len().to_string()),
    ]
}

fn subscriber_row((stream, subscriber): (&StreamStatus, &SubscriberFigures)) -> [String; 7] {
    let source = match (subscriber.source, subscriber.direct) {
        (Source::Disk, true) => "disk (direct)",
        (Source::Disk, false) => "disk (served)",
        (source, _) => source.as_str(),
    };
    [
        subscriber.name.clone(),
        stream.name.clone(),
        subscriber.address.clone(),
        subscriber.position.to_string(),
        subscriber.lag.to_string(),
        source.to_owned(),
        subscriber.disconnects.to_string(),
    ]
}

fn remark(stream: &StreamStatus) -> Option<String> {
    let remark = match (stream.state, &stream.last_error) {
        (State::Running, _) if stream.stale => {
            "the worker did not answer in time, so its figures are old".to_owned()
        }
        (State::Running, Some(error)) => format!("last error: {error}"),
        (state, Some(error)) => format!("{}: {error}", state.as_str()),
        (_, None) => return None,
    };
    Some(printable(&format!("{}: {remark}", stream.name)) + "\n")
}

fn table<const N: usize>(columns: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = std::iter::once(columns.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|n| rows.iter().map(|row| row[n].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += cell;
            line += &" ".repeat(width + 2 - cell.chars().count());
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// Clients choose their own names, and must not drive the operator's terminal with them.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subscriber(name: &str, lag: u64, source: Source) -> SubscriberFigures {
        let (name, address) = (name.to_owned(), "h:1".to_owned());
        let position = 9 - lag;
        SubscriberFigures { name, address, position, lag, source, direct: true, disconnects: 2 }
    }

    #[test]
    fn subscribers_line_up_with_the_worst_lag_first_and_no_control_characters() {
        let mut stream = StreamStatus { name: "trades".into(), ..StreamStatus::default() };
        stream.figures.subscribers =
            vec![subscriber("a\n\x1b[2J", 0, Source::Live), subscriber("rdb", 7, Source::Disk)];
        let text = render(&NodeStatus { streams: vec![stream] });
        let expected = [
            "SUBSCRIBER  STREAM  ADDRESS  POSITION  LAG  SOURCE         DISCONNECTS",
            "rdb         trades  h:1      2         7    disk (direct)  2",
            "a\u{fffd}\u{fffd}[2J      trades  h:1      9         0    live           2",
        ];
        assert_eq!(text.lines().skip(3).collect::<Vec<_>>(), expected);
    }
}
