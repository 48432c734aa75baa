"""Measures the CPU, memory and writes of idle streams, and how quickly they start."""

import time
from statistics import median

from harness import MIB, Context, Node, proc_number, report

STREAMS = 100
ROUNDS = 7
IDLE_SECONDS = 20


def run(ctx: Context) -> None:
    """the start time, CPU, memory and writes of 100 idle streams"""
    many = max(10, ctx.scaled(STREAMS))
    starts = [(start_seconds(ctx, many // 10), start_seconds(ctx, many)) for _ in range(ROUNDS)]
    few, lots = (median(times) for times in zip(*starts, strict=True))
    report("start, median", f"{few * 1e3:.0f} ms for {many // 10}, {lots * 1e3:.0f} ms for {many}")
    report("ratio", f"{lots / few:.1f} (goal: at most 12)")
    with ctx.node(*streams(many)) as node:
        measure_idle(node)


def streams(count: int) -> list[dict[str, object]]:
    return [{"name": f"s{index}"} for index in range(count)]


def start_seconds(ctx: Context, count: int) -> float:
    """From the spawn of the supervisor until its last stream says that it runs."""
    with ctx.supervisor(*streams(count)) as (supervisor, began):
        while supervisor.stderr.read_text().count("running on") < count:
            if supervisor.child.poll() is not None or time.monotonic() > began + 60:
                raise supervisor.failure()
            time.sleep(0.001)
        return time.monotonic() - began


def measure_idle(node: Node) -> None:
    workers = [int(stream["pid"]) for stream in node.json("status", "--json")["streams"]]
    everyone = [*workers, proc_number(workers[0], "status", "PPid")]
    cpu_before, written_before, began = cpu_seconds(everyone), written(everyone), time.monotonic()
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(everyone) - cpu_before) / (time.monotonic() - began)
    largest = max(proc_number(pid, "smaps_rollup", "Pss") for pid in workers) * 1024 / MIB
    report("CPU, with the supervisor", f"{share:.2%} of one core (goal: under 3%)")
    report("largest worker, PSS", f"{largest:.1f} MiB (goal: under 8)")
    report("written to disk", f"{written(everyone) - written_before} bytes (goal: 0)")


def written(pids: list[int]) -> int:
    return sum(proc_number(pid, "io", "write_bytes") for pid in pids)


def cpu_seconds(pids: list[int]) -> float:
    """From each process's CPU clock, since the ticks in /proc are too coarse for an idle one."""
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)
