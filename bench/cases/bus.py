"""Compares the bus with core NATS, Aeron, ZeroMQ and bare UDP, and measures its daemon's memory."""

import platform
from dataclasses import replace
from pathlib import Path

from bus import hosts, rows
from bus.trials import AERON, TwoHosts, idle_micros, peak_memory
from harness import MIB, Context, report
from paired_runs import compare_rounds
from peers import comparison, servers

# The default `reliabilityBytes`, and what a daemon may take beyond it.
RELIABILITY_MIB = 256
ALLOWANCE_MIB = 64


def run(ctx: Context) -> None:
    """the bus against core NATS, Aeron, ZeroMQ's epgm and bare UDP, as a table and charts"""
    every = {"bus-host": rows.one_host(), "bus-network": rows.two_hosts()}
    charts = comparison.choose(ctx, every, "memory", "idle")
    absent = servers.missing(ctx, "nats-server", "nft") + hosts.missing()
    if not (zmq := hosts.zmq_version()):
        absent.append("there is no libzmq.so.5 with PGM; install Debian's libzmq5")
    if any(it.group == "aeron" for it in comparison.rows_of(charts)) and not AERON.exists():
        absent.append(f"there is no {AERON}; build it as docs/reference/performance.md says")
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
    if "idle" in ctx.only or not ctx.only:
        report_idle(ctx)


def report_idle(ctx: Context) -> None:
    sides = {"idle": ctx}
    if ctx.earlier:
        sides["earlier idle"] = replace(ctx, tpo=ctx.earlier)

    def used(round_index: int) -> servers.Stats:
        order = sorted(sides, reverse=round_index % 2 == 1)
        return {side: idle_micros(sides[side], 2) for side in order}

    # The earlier release comes first, so that a ratio above 1 is a gain.
    compare_rounds(used, " µs/s", 1, [("earlier idle", "idle")] if ctx.earlier else [])


def report_memory(ctx: Context) -> None:
    window = ctx.scaled(RELIABILITY_MIB)
    for label, size in (("100 B", 100), ("16 MiB", 16 * MIB)):
        peaks = peak_memory(ctx, size, window * MIB)
        for side, peak in zip(("sender", "receiver"), peaks, strict=True):
            limit = window + ALLOWANCE_MIB
            comparison.report_worst(f"{side}'s peak MiB, {label}", peak / MIB, limit)
