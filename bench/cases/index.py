"""Measures what the index costs publishing and a restart, against a stream that has none."""

import time
from statistics import median

from cases.tables import TABLE_STREAM
from cases.topics import ROW_BYTES, ROWS, TOPICS, load
from harness import Context, Node, report
from paired_runs import MESSAGES, compare_rounds

# A stream's index stops at its second topic if that is past the limit.
STREAMS = {"index": TABLE_STREAM, "none": {**TABLE_STREAM, "maxTopics": 1}}
PAIR = [("index", "none")]


def in_turn(round_index: int) -> list[str]:
    return sorted(STREAMS, reverse=round_index % 2 == 1)


def time_snapshot(node: Node) -> float:
    began = time.perf_counter()
    node.run("sub", "s", "--snapshot", "--until-end")
    return time.perf_counter() - began


def run(ctx: Context) -> None:
    """synced publishing and a restart, with the index and without"""
    rows = ctx.scaled(ROWS)
    ctx.need_space(rows * ROW_BYTES * 2)
    waits: list[float] = []

    def row_rate(side: str) -> float:
        with ctx.node(STREAMS[side]) as node:
            rate = float(load(ctx, node, "symbols", rows, TOPICS)["rate"])
            if side == "index":
                waits.append(time_snapshot(node))
            return rate

    def byte_rate(side: str) -> float:
        with ctx.node(STREAMS[side]) as node:
            result = node.bench("s", ctx.scaled(2 * MESSAGES), "--subscribers", 0)
            return float(result["messagesPerSecond"])

    report("load", f"{rows:,} rows over {TOPICS:,} topics")
    compare_rounds(lambda at: {it: row_rate(it) for it in in_turn(at)}, "/s", 0.95, PAIR)
    report("a snapshot just after that", f"{median(waits) * 1e3:.0f} ms")
    report("load", "messages of 100 bytes, from tpo bench")
    compare_rounds(lambda at: {it: byte_rate(it) for it in in_turn(at)}, "/s", 0.95, PAIR)

    with ctx.node(STREAMS["index"]) as indexed, ctx.node(STREAMS["none"]) as plain:
        nodes = {"index": indexed, "none": plain}
        for node in nodes.values():
            load(ctx, node, "symbols", rows, TOPICS)
        time_snapshot(indexed)

        def restart(side: str) -> float:
            # Each worker has then finished what it does in the background.
            time.sleep(1)
            began = time.perf_counter()
            nodes[side].run("stream", "restart", "s")
            nodes[side].run("pub", "s", "probe", "x")
            return (time.perf_counter() - began) * 1e6

        report("load", "a restart on those rows, until a message is acknowledged")
        compare_rounds(
            lambda at: {it: restart(it) for it in in_turn(at)}, " µs", 1.5, PAIR, "at most"
        )
        restart("index")
        report("a snapshot just after that", f"{time_snapshot(indexed) * 1e3:.0f} ms")
