"""Compares the bus with core NATS, ZeroMQ and bare UDP, and measures its daemon's memory."""

import platform
from pathlib import Path

from bus import hosts, rows
from bus.trials import TwoHosts, peak_memory
from harness import MIB, Context, report
from peers import comparison, servers

# The default `reliabilityBytes`, and what a daemon may take beyond it.
RELIABILITY_MIB = 256
ALLOWANCE_MIB = 64


def run(ctx: Context) -> None:
    """the bus against core NATS, ZeroMQ's epgm and bare UDP, as a table and charts"""
    every = {"bus-host": rows.one_host(), "bus-network": rows.two_hosts()}
    charts = comparison.choose(ctx, every, "memory")
    absent = servers.missing(ctx, "nats-server", "nft") + hosts.missing()
    if not (zmq := hosts.zmq_version()):
        absent.append("there is no libzmq.so.5 with PGM; install Debian's libzmq5")
    comparison.require(absent)
    comparison.report_versions(ctx.tpo, "nats-server")
    report("libzmq", str(zmq))
    report("Linux", platform.release())
    report("net.core.rmem_max", Path("/proc/sys/net/core/rmem_max").read_text().strip())

    if charts:
        results = comparison.measure(ctx, charts)
        for trial in results.rounds:
            if isinstance(trial, TwoHosts) and trial.server == "epgm":
                label = f"epgm at {trial.loss_percent}% loss"
                comparison.report_rates(label, trial.options, results.series(trial, "rate"))
    if "memory" in ctx.only or not ctx.only:
        report_memory(ctx)


def report_memory(ctx: Context) -> None:
    window = ctx.scaled(RELIABILITY_MIB)
    for label, size in (("100 B", 100), ("16 MiB", 16 * MIB)):
        peaks = peak_memory(ctx, size, window * MIB)
        for side, peak in zip(("sender", "receiver"), peaks, strict=True):
            limit = window + ALLOWANCE_MIB
            comparison.report_worst(f"{side}'s peak MiB, {label}", peak / MIB, limit)
