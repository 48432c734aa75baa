"""Times a snapshot, the list of topics and the replay of an absent topic, against a full replay."""

import json
from pathlib import Path
from typing import Any

from cases.tables import TABLE_STREAM
from harness import Context, Node, report

ROWS, TOPICS, ROW_BYTES = 50_000_000, 10_000, 48


def load(ctx: Context, node: Node, work: str, rows: int, topics: int, *options: object) -> Any:
    sizes = ("--messages", rows, "--topics", topics)
    return json.loads(ctx.run(ctx.load, "tpo", work, "--address", node.address, *sizes, *options))


def index_share(node: Node) -> float:
    """The size of the index files, as a share of that of their segments."""
    files = list(Path(node.status("s")["logPath"]).glob("*.index"))
    segments = sum(it.with_suffix(".log").stat().st_size for it in files)
    return sum(it.stat().st_size for it in files) / max(segments, 1)


def run(ctx: Context) -> None:
    """a snapshot, the list of topics and an absent topic, on 5 and 50 million rows"""
    ctx.need_space(ctx.scaled(ROWS) * ROW_BYTES * 2)
    few, many = ctx.scaled(ROWS // 10), ctx.scaled(ROWS)
    with ctx.node(TABLE_STREAM) as small, ctx.node(TABLE_STREAM) as large:
        for node, rows in ((small, few), (large, many)):
            load(ctx, node, "symbols", rows, TOPICS)
            # The answers then come from the index files, and nothing is in the ring.
            node.run("stream", "restart", "s")
        before, after = (
            load(ctx, it, "questions", n, TOPICS) for it, n in ((small, few), (large, many))
        )
        report("load", f"{many:,} rows over {TOPICS:,} topics, median of 15 rounds")
        report("full replay", f"{after['replay']:.0f} ms")
        for name in ("snapshot", "topics", "absent"):
            share, growth = after[name] / after["replay"], after[name] / before[name]
            stat = f"{after[name]:.1f} ms, {share:.2%} of it (goal: under 2%)"
            report(name, f"{stat}, {growth:.2f} times that on {few:,} (goal: at most 1.5)")
        report("index files", f"{index_share(large):.2%} of their segments (goal: under 3%)")
