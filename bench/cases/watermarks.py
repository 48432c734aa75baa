"""What a large dedup state costs a slow feed in writes to the disk."""

from pathlib import Path

from rig import MIB, Node, Rig, figure, peak_bytes, report

SOURCES = 2_000_000
RATE, SECONDS = 1000, 300


def publish(node: Node, table: Path, sources: int, sequence: int, *options: object) -> None:
    """One tick of each of the first so many option series."""
    with table.open("w") as file:
        file.write("series,seq,bid,ask\n")
        file.writelines(f"SPX-20270115-C-{it:08},{sequence},1.25,1.3\n" for it in range(sources))
    ids = ("--dedup", "options", "--per-topic", "--id-field", "seq")
    with node.spawn("import", "s", table, "--topic", "OPTION.{series}", *ids, *options) as process:
        process.finish()


def run(rig: Rig) -> None:
    """the bytes that a slow feed writes beside 2 million watermarks"""
    sources, messages = rig.scaled(SOURCES), rig.scaled(RATE * SECONDS)
    with rig.node({"name": "s"}) as node:
        publish(node, rig.directory / "ticks.csv", sources, 1)
        before, pid = node.status("s"), node.worker_pid("s")
        # This counts what it sends to its clients and its supervisor too, if that is by `write`.
        written = figure(pid, "io", "wchar")
        publish(node, rig.directory / "ticks.csv", messages, 2, "--rate", RATE)
        after, written = node.status("s"), figure(pid, "io", "wchar") - written
        logged = after["logBytes"] - before["logBytes"]
        report("load", f"{messages:,} messages at {RATE:,} a second, {sources:,} watermarks")
        report("written", f"{written / logged:.2f} times the log's {logged / MIB:.1f} MiB")
        report("worker's peak", f"{peak_bytes(pid) / MIB:.0f} MiB")
        with node.spawn("stream", "restart", "s") as restart:
            restart.finish()
        for name in ("checkpoint", "reserve"):
            report(name, f"{(Path(after['logPath']) / name).stat().st_size / MIB:.0f} MiB")
