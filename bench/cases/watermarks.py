"""Measures the extra disk writes that a large dedup state causes for a slow feed."""

from pathlib import Path

from harness import MIB, Context, Node, peak_bytes, proc_number, report

SOURCES = 2_000_000
RATE, SECONDS = 1000, 300


def publish(node: Node, table: Path, sources: int, sequence: int, *options: object) -> None:
    """One tick of each of the first so many option series."""
    with table.open("w") as file:
        file.write("series,seq,bid,ask\n")
        file.writelines(f"SPX-20270115-C-{it:08},{sequence},1.25,1.3\n" for it in range(sources))
    ids = ("--dedup", "options", "--per-topic", "--id-field", "seq")
    node.run("import", "s", table, "--topic", "OPTION.{series}", *ids, *options)


def run(ctx: Context) -> None:
    """the bytes that a slow feed writes beside 2 million watermarks"""
    sources, messages = ctx.scaled(SOURCES), ctx.scaled(RATE * SECONDS)
    with ctx.node({"name": "s"}) as node:
        publish(node, ctx.directory / "ticks.csv", sources, 1)
        before, pid = node.status("s"), node.worker_pid("s")
        # This counts what it sends to its clients and its supervisor too, if that is by `write`.
        written = proc_number(pid, "io", "wchar")
        publish(node, ctx.directory / "ticks.csv", messages, 2, "--rate", RATE)
        after, written = node.status("s"), proc_number(pid, "io", "wchar") - written
        logged = after["logBytes"] - before["logBytes"]
        report("load", f"{messages:,} messages at {RATE:,} a second, {sources:,} watermarks")
        report("written", f"{written / logged:.2f} times the log's {logged / MIB:.1f} MiB")
        report("worker's peak", f"{peak_bytes(pid) / MIB:.0f} MiB")
        node.run("stream", "restart", "s")
        for name in ("checkpoint", "reserve"):
            report(name, f"{(Path(after['logPath']) / name).stat().st_size / MIB:.0f} MiB")
