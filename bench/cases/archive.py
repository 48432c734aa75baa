"""Times the archiving of a day against DuckDB's sorted COPY, and then beside a feed."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Any

from cases.tables import TABLE_STREAM
from cases.topics import ROW_BYTES, ROWS, TOPICS, load
from harness import MIB, SERVING_SECONDS, BenchError, Context, Node, peak_bytes, report, wait_for
from paired_runs import compare_rounds

FEED_RATE = 200_000

# DuckDB starts from a table of its own, which has the rows in the log's order.
LOAD = """
import sys, duckdb
with duckdb.connect(sys.argv[1]) as db:
    db.execute("create table day as from read_parquet(?)", [sys.argv[2]])
print(duckdb.__version__)
"""
COPY = """
import sys, time, duckdb
with duckdb.connect(sys.argv[1]) as db:
    db.execute("set enable_progress_bar = false")
    began = time.perf_counter()
    db.sql("from day order by _topic, _position").to_parquet(sys.argv[2], compression="zstd")
    print(time.perf_counter() - began)
"""


def archiver(node: Node) -> Any:
    with node.spawn("status", "s", "--json") as status:
        return json.load(status.stdout)["streams"][0]["archive"]


def archive_again(node: Node, folder: Path, rows: int) -> tuple[float, int]:
    """Has a new archiver find the folder gone. Gives the seconds that it takes, and its peak."""
    old = archiver(node)["pid"]
    time.sleep(SERVING_SECONDS)
    shutil.rmtree(folder)
    began = time.perf_counter()
    os.kill(old, signal.SIGKILL)
    wait_for("the file", lambda: list(folder.glob("trade/*/*.parquet")))
    seconds = time.perf_counter() - began
    wait_for("its count", lambda: archiver(node)["archivedRows"])
    done = archiver(node)
    if done["archivedRows"] != rows:
        raise BenchError(f"{done['archivedRows']} rows were archived, and not {rows}")
    return seconds, peak_bytes(done["pid"])


def run(ctx: Context) -> None:
    """archiving 50 million rows, against DuckDB's sorted COPY, and beside a feed"""
    rows, peaks, times = ctx.scaled(ROWS), [], []
    ctx.need_space(rows * ROW_BYTES * 5)
    folder, database, copy = (ctx.directory / it for it in ("hdb", "day.duckdb", "copy.parquet"))
    with ctx.node({**TABLE_STREAM, "archive": {"path": str(folder)}}) as node:
        load(ctx, node, "session", rows, TOPICS)
        export = ("sub", "s", "--from", "earliest", "--until-end", "--format", "parquet")
        with node.spawn(*export) as output, copy.open("wb") as file:
            shutil.copyfileobj(output.stdout, file)
            output.finish()
        version = ctx.run(sys.executable, "-c", LOAD, database, copy).split()[-1].decode()
        node.run("stream", "roll", "s")
        wait_for("the archive", lambda: list(folder.glob("trade/*/*.parquet")))

        def take(_: int) -> dict[str, float]:
            seconds, peak = archive_again(node, folder, rows)
            peaks.append(peak)
            times.append(seconds)
            theirs = float(ctx.run(sys.executable, "-c", COPY, database, copy))
            return {"tp-archive": seconds * 1e3, "DuckDB": theirs * 1e3}

        report("load", f"{rows:,} rows over {TOPICS:,} symbols, with DuckDB {version}")
        compare_rounds(take, " ms", 2, [("tp-archive", "DuckDB")], "at most")
        report("peak memory", f"{max(peaks) / MIB:.0f} MiB (goal: under 256)")
        size = sum(it.stat().st_size for it in folder.glob("trade/*/*.parquet"))
        share = size / copy.stat().st_size
        report("size", f"{size / MIB:.0f} MiB, {share:.2f} times DuckDB's (goal: at most 1.1)")

        count = round((max(times) + SERVING_SECONDS) * FEED_RATE)
        sizes = ("--messages", count, "--topics", TOPICS, "--rate", FEED_RATE)
        with ctx.execute(ctx.load, "tpo", "symbols", "--address", node.address, *sizes) as feed:
            seconds, _ = archive_again(node, folder, rows)
            rate = json.loads(feed.finish())["rate"]
        report("beside a feed", f"{seconds:.1f} s")
        report("that feed", f"{rate:,.0f} rows a second (goal: {FEED_RATE:,})")
