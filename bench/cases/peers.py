"""Compares streams with Redis, NATS and the bare disk and socket."""

from contextlib import ExitStack
from functools import cache

from harness import Context, Node, report
from peers import comparison, disk, rows, servers
from peers.results import Results
from peers.trials import Trial, long_logs

# The default `bufferBytes`, and what a worker may take beyond it.
MEMORY_MIB = 64 + 48
SPACE = 1.12


def run(ctx: Context) -> None:
    """tpo against Redis Streams, NATS and the bare disk and socket, as a table and charts"""
    comparison.require(servers.missing(ctx, "redis-server", "nats-server", "findmnt"))
    comparison.report_versions(ctx.tpo, "redis-server", "nats-server")
    report("file system", disk.file_system(ctx))
    ctx.need_space(ctx.scaled(8_000_000_000))
    with ExitStack() as stack:

        @cache
        def node() -> Node:
            return stack.enter_context(long_logs(ctx))

        has_batches = servers.version("nats-server") >= (2, 12)
        charts = {
            "throughput": rows.throughput(has_batches),
            "latency": rows.latency(),
            "growth": rows.growth(node),
        }
        results = comparison.measure(ctx, comparison.choose(ctx, charts))
    report_space(results)


def report_space(results: Results) -> None:
    worst = comparison.report_worst
    worst("worker's peak MiB", max(value for _, value in results.every("memory")), MEMORY_MIB)
    # A subscriber that is cut off reads the files, and is then not a live one.
    worst("subscribers cut off", max((it for _, it in results.every("disconnects")), default=0), 0)
    flat_out = [
        value
        for run, value in results.every("space")
        if isinstance(run, Trial) and not {"--rate", "--wait"} & set(run.options)
    ]
    if flat_out:
        worst("disk / payloads and topics", max(flat_out), SPACE)
