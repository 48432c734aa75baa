//! Formats the archivers' part of `tpo status`. A stuck one is reported as its stream's problem.

use tp_orchestrator::NodeStatus;

use crate::render::{cells, or_dash, table_if_any};

const COLUMNS: &str = "ARCHIVE, STATE, PID, RESTARTS, LAST DAY, DAYS WAITING, WORKING ON, FOLDER";

pub fn table(status: &NodeStatus) -> Option<String> {
    let rows = status.archives().map(|(stream, archive)| {
        let (process, stats) = (&archive.process, &archive.stats);
        let percent = (stats.day_rows_read + stats.day_rows_written) * 50 / stats.day_rows.max(1);
        cells![
            stream.name,
            process.state.as_str(),
            or_dash(process.pid),
            process.restarts,
            or_dash(stats.last_date.as_ref()),
            stats.pending_days,
            or_dash(stats.working_on.as_ref().map(|date| format!("{date}, {percent}%"))),
            archive.path,
        ]
    });
    table_if_any(COLUMNS, rows)
}
