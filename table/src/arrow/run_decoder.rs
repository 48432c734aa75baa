//! Decodes runs of one table's rows into their columns on a second thread, while the first finds the
//! next rows in their batches. The two jobs take about as long as each other.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{Builder, JoinHandle};

use tp_proto::table::{RowRun, Table};

use super::column::{Column, ColumnError, in_field};

const RUNS_AHEAD: usize = 4;

/// For each column of a table, the batch's, if that is wanted.
pub type Targets = Vec<Option<Column>>;

/// Adds the next column of a run, which ends before the batch's row `end`, to its target.
pub fn decode_column(
    source: &tp_proto::table::Column,
    (run, end): (&mut RowRun, usize),
    target: Option<&mut Column>,
) -> Result<(), ColumnError> {
    let Some(column) = target else {
        run.read(source, source.kind(), drop);
        return Ok(());
    };
    column.pad_to(end - run.len());
    column.extend(run, source).map_err(|cause| in_field(source.name(), &cause))
}

pub struct RunDecoder {
    runs: SyncSender<(RowRun, usize)>,
    spent: Receiver<RowRun>,
    thread: JoinHandle<Result<Targets, ColumnError>>,
}

impl RunDecoder {
    /// It has the columns until it is finished.
    pub fn start(table: Table, mut targets: Targets) -> Result<Self, ColumnError> {
        let (runs, full) = sync_channel::<(RowRun, usize)>(RUNS_AHEAD);
        let (empty, spent) = sync_channel(RUNS_AHEAD + 2);
        let work = move || {
            for (mut run, end) in full {
                for (source, target) in table.columns().iter().zip(&mut targets) {
                    decode_column(source, (&mut run, end), target.as_mut())?;
                }
                run.clear();
                let _ = empty.try_send(run);
            }
            Ok(targets)
        };
        let thread =
            Builder::new().spawn(work).map_err(|it| format!("cannot start a thread: {it}"))?;
        Ok(Self { runs, spent, thread })
    }

    /// Leaves `run` empty. Any fault shows at the finish.
    pub fn take(&self, run: &mut RowRun, end: usize) {
        let _ = self
            .runs
            .send((std::mem::replace(run, self.spent.try_recv().unwrap_or_default()), end));
    }

    pub fn finish(self) -> Result<Targets, ColumnError> {
        drop(self.runs);
        self.thread.join().map_err(|_| "decoding its rows has failed")?
    }
}
