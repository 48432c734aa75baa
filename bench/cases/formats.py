"""Compares the time and the memory to import the same rows from CSV and from Parquet."""

import gzip
import importlib.util
import os
import sys
from dataclasses import replace
from pathlib import Path

from cases.tables import ROW_BYTES, ROWS, import_file, make_file
from harness import MIB, BenchError, Context, report
from paired_runs import compare_rounds
from peers.servers import Stats

TO_PARQUET = """
import sys, pyarrow, pyarrow.csv, pyarrow.parquet
types = pyarrow.csv.ConvertOptions(column_types={"price": pyarrow.decimal128(18, 4)})
pyarrow.parquet.write_table(pyarrow.csv.read_csv(sys.argv[1], convert_options=types), sys.argv[2])
"""

EXPANDED_MIB = 2_000


def run(ctx: Context) -> None:
    """1 GB of trades as Parquet against CSV, and the memory for a gzip that expands to 2 GB"""
    if not importlib.util.find_spec("pyarrow"):
        raise BenchError(f"this case needs PyArrow; run `{sys.executable} -m pip install pyarrow`")
    rows = ctx.scaled(ROWS)
    ctx.need_space(rows * ROW_BYTES * 3)
    csv, parquet = make_file(ctx, rows), ctx.directory / "trades.parquet"
    ctx.run(sys.executable, "-c", TO_PARQUET, csv, parquet)
    sides: dict[str, tuple[Context, Path]] = {"CSV": (ctx, csv), "Parquet": (ctx, parquet)}
    pairs = [("Parquet", "CSV")]
    if ctx.earlier:
        sides["earlier CSV"] = (replace(ctx, tpo=ctx.earlier), csv)
        pairs.append(("CSV", "earlier CSV"))
    peaks = dict.fromkeys(sides, 0)

    def rate(side: str) -> float:
        seconds, memory = import_file(*sides[side], rows)
        peaks[side] = max(peaks[side], memory)
        return rows / seconds

    def rates(round_index: int) -> Stats:
        return {side: rate(side) for side in sorted(sides, reverse=round_index % 2 == 1)}

    report("load", f"{rows:,} rows, {csv.stat().st_size / 1e6:,.0f} MB as CSV")
    compare_rounds(rates, " rows/s", 1, pairs)
    peaks["the gzip"] = expansion_peak(ctx)
    for side, peak in peaks.items():
        report(f"peak memory for {side}", f"{peak / MIB:.0f} MiB (goal: under 128)")


def expansion_peak(ctx: Context) -> int:
    """The memory to read two rows that have gigabytes of empty lines between them."""
    path, blanks = ctx.directory / "expands.csv.gz", gzip.compress(b"\n" * MIB)
    parts = [
        gzip.compress(b"a,b\n1,2\n"),
        blanks * ctx.scaled(EXPANDED_MIB),
        gzip.compress(b"3,4\n"),
    ]
    path.write_bytes(b"".join(parts))
    with ctx.spawn("import", "s", path, "--types", "int,int", "--dry-run") as command:
        _, status, usage = os.wait4(command.child.pid, 0)
        command.child.returncode = os.waitstatus_to_exitcode(status)
        if b"rows: 2 good" not in command.stdout.read():
            raise BenchError("the import did not find both rows of the gzip")
    return usage.ru_maxrss * 1024
