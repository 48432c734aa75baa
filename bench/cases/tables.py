"""Compares the time to import a large CSV file with the time that pandas takes to read it."""

import importlib.util
import os
import shutil
import sys
import time
from pathlib import Path
from statistics import median

from harness import MIB, BenchError, Context, report
from paired_runs import PAIRS, ROUNDS

ROWS = 18_000_000
ROW_BYTES = 56
COLUMNS = {
    "time": "timestamp",
    "seq": "int64",
    "sym": "symbol",
    "price": "decimal(18,4)",
    "size": "int32",
    "venue": "symbol",
}
TABLE_STREAM: dict[str, object] = {"name": "s", "tables": {"trade": {"columns": COLUMNS}}}
IMPORT_OPTIONS = ("--table", "trade")

READ_CSV = """
import sys, time, pandas
began = time.perf_counter()
rows = len(pandas.read_csv(sys.argv[1], parse_dates=sys.argv[2:]))
print(time.perf_counter() - began, rows, pandas.__version__)
"""


def run(ctx: Context) -> None:
    """the time and memory to import 1 GB of trades, against pandas.read_csv"""
    if not importlib.util.find_spec("pandas"):
        raise BenchError(f"this case needs pandas; run `{sys.executable} -m pip install pandas`")
    few = ctx.scaled(ROWS // 10)
    ctx.need_space(few * 10 * ROW_BYTES * 3)
    small, large = make_file(ctx, few), make_file(ctx, few * 10)
    against: list[float] = []
    growth: list[float] = []
    times: dict[str, list[float]] = {"tpo import": [], "pandas.read_csv": []}
    peak = 0
    while len(against) < (PAIRS if is_close(against, growth) else ROUNDS):
        for side in sorted(times, reverse=len(against) % 2 == 0):
            if side == "tpo import":
                seconds, memory = import_file(ctx, large, few * 10)
                growth.append(seconds / import_file(ctx, small, few)[0])
                peak = max(peak, memory)
            else:
                seconds, version = read_file(ctx, large, few * 10)
            times[side].append(seconds)
        against.append(times["tpo import"][-1] / times["pandas.read_csv"][-1])
    megabytes = large.stat().st_size / 1e6
    report("load", f"{len(against)} pairs on {few * 10:,} rows, {megabytes:,.0f} MB")
    report("pandas", version)
    for side, some in times.items():
        report(side, f"{median(some):.2f} s ({min(some):.2f} to {max(some):.2f})")
    parsing = median(read_file(ctx, large, few * 10, "time")[0] for _ in range(ROUNDS))
    report("pandas, parsing the times", f"{parsing:.2f} s")
    report("median ratio of a pair", f"{median(against):.3f} (goal: at most 1)")
    report("ten times the rows", f"{median(growth):.2f} times as long (goal: at most 11)")
    report("the import's peak memory", f"{peak / MIB:.0f} MiB (goal: under 128)")


def is_close(against: list[float], growth: list[float]) -> bool:
    return bool(against) and (median(against) > 0.75 or median(growth) > 0.75 * 11)


def make_file(ctx: Context, rows: int) -> Path:
    path = ctx.directory / f"{rows}.csv"
    with ctx.spawn("sample", "--rows", rows) as sample, path.open("wb") as file:
        shutil.copyfileobj(sample.stdout, file)
        sample.finish()
        file.flush()
        os.fsync(file.fileno())
    return path


def import_file(ctx: Context, path: Path, rows: int) -> tuple[float, int]:
    """The seconds until every row is synced, on a new node, and the command's peak memory."""
    with ctx.node(TABLE_STREAM) as node:
        began = time.perf_counter()
        with node.spawn("import", "s", path, *IMPORT_OPTIONS) as command:
            _, status, usage = os.wait4(command.child.pid, 0)
            seconds = time.perf_counter() - began
            command.child.returncode = os.waitstatus_to_exitcode(status)
            command.wait_for_stderr(f"acknowledged: {rows} new")
    return seconds, usage.ru_maxrss * 1024


def read_file(ctx: Context, path: Path, rows: int, *times: str) -> tuple[float, str]:
    """The seconds in the call alone, which leaves all but `times` unparsed, and pandas' version."""
    seconds, count, version = ctx.run(sys.executable, "-c", READ_CSV, path, *times).decode().split()
    if int(count) != rows:
        raise BenchError(f"pandas read {count} rows of {rows}")
    return float(seconds), version
