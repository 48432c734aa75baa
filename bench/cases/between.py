"""Times five minutes of one symbol by header time, against a full replay."""

from cases.tables import TABLE_STREAM
from cases.topics import ROW_BYTES, ROWS, TOPICS, load
from harness import Context, report


def run(ctx: Context) -> None:
    """five minutes of one symbol, on 5 and 50 million rows"""
    ctx.need_space(ctx.scaled(ROWS) * ROW_BYTES * 2)
    few, many, results = ctx.scaled(ROWS // 10), ctx.scaled(ROWS), []
    with ctx.node(TABLE_STREAM) as small, ctx.node(TABLE_STREAM) as large:
        for node, rows in ((small, few), (large, many)):
            load(ctx, node, "session", rows, TOPICS)
            # Nothing is then in the ring, and the list of topics waits for the index.
            node.run("stream", "restart", "s")
            node.run("topics", "s")
        for node, rows in ((small, few), (large, many)):
            results.append(load(ctx, node, "window", rows, TOPICS))
    before, after = results
    report("load", f"{many:,} rows over {TOPICS:,} symbols, median of 15 rounds")
    report("full replay", f"{after['replay']:.0f} ms")
    report("five minutes of one", f"{after['window']:.1f} ms, for {after['rows']} rows")
    report("of the full replay", f"{after['window'] / after['replay']:.2%} (goal: under 2%)")
    growth = after["window"] / before["window"]
    report(f"against {few:,} rows", f"{growth:.2f} times (goal: at most 1.5)")
