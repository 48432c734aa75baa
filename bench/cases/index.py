"""Measures what the index costs publishing and a restart, against a build that has none."""

import time
from dataclasses import replace

from cases.tables import TABLE_STREAM
from cases.topics import ROW_BYTES, ROWS, TOPICS, load
from harness import BenchError, Context, report
from paired_runs import compare_rounds, publish_rate


def run(ctx: Context) -> None:
    """synced publishing and a restart, against the --earlier build, which has no index"""
    if not ctx.earlier:
        raise BenchError("this case needs --earlier, a build that has tables and no index")
    rows = ctx.scaled(ROWS)
    ctx.need_space(rows * ROW_BYTES * 2)
    builds = {"index": ctx, "none": replace(ctx, tpo=ctx.earlier)}

    def in_turn(round_index: int) -> list[str]:
        return sorted(builds, reverse=round_index % 2 == 1)

    def row_rate(side: str) -> float:
        with builds[side].node(TABLE_STREAM) as node:
            return float(load(ctx, node, "symbols", rows, TOPICS)["rate"])

    pair = [("index", "none")]
    report("load", f"{rows:,} rows over {TOPICS:,} topics")
    compare_rounds(lambda at: {it: row_rate(it) for it in in_turn(at)}, "/s", 0.95, pair)
    report("load", "messages of 100 bytes, from tpo bench")
    compare_rounds(
        lambda at: {it: publish_rate(builds[it]) for it in in_turn(at)}, "/s", 0.95, pair
    )

    with builds["index"].node(TABLE_STREAM) as ours, builds["none"].node(TABLE_STREAM) as theirs:
        nodes = {"index": ours, "none": theirs}
        for node in nodes.values():
            load(ctx, node, "symbols", rows, TOPICS)

        def restart(side: str) -> float:
            # Each worker has then finished what it does in the background.
            time.sleep(1)
            began = time.perf_counter()
            nodes[side].run("stream", "restart", "s")
            nodes[side].run("pub", "s", "probe", "x")
            return (time.perf_counter() - began) * 1e6

        report("load", "a restart on those rows, until a message is acknowledged")
        compare_rounds(
            lambda at: {it: restart(it) for it in in_turn(at)}, " µs", 1.5, pair, "at most"
        )
        restart("index")
        began = time.perf_counter()
        ours.run("sub", "s", "--snapshot", "--until-end")
        report("the first snapshot after it", f"{(time.perf_counter() - began) * 1e3:.0f} ms")
