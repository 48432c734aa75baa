"""Compares reading a table into a DataFrame with reading the same rows from CSV."""

import sys
from importlib.util import find_spec

from cases.python import measure
from cases.tables import IMPORT_OPTIONS, TABLE_STREAM, make_file
from harness import BenchError, Context
from paired_runs import compare_rounds
from peers.servers import Stats

TICKS = 1_000_000


def run(ctx: Context) -> None:
    """the rate of reading a table into a DataFrame, against pandas.read_csv"""
    if not all(map(find_spec, ("tpo", "pandas", "pyarrow"))):
        raise BenchError(f"run `{sys.executable} -m pip install ./python pandas pyarrow` first")
    rows = ctx.scaled(TICKS)
    file = make_file(ctx, rows)
    with ctx.node(TABLE_STREAM) as node:
        node.run("import", "s", file, *IMPORT_OPTIONS)

        def frames(_: int) -> Stats:
            seconds = measure(ctx, "tables", node.address, rows, file)
            return {name: rows / it for name, it in seconds.items()}

        compare_rounds(frames, " rows/s", 2, [("tpo", "pandas"), ("tpo", "pandas with times")])
