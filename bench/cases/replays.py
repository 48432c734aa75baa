"""Measures how much slow and stalled replays from a worker slow down a healthy one."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

from harness import (
    MIB,
    BenchError,
    Context,
    Node,
    Process,
    peak_bytes,
    proc_number,
    report,
    wait_for,
)

PAIRS = 5
BUFFER_BYTES = 8 * MIB
ALLOWANCE_BYTES = 48 * MIB
REPLAY = ("sub", "s", "--no-direct", "--from", "earliest", "--until-end", "--format", "raw")

# The slow readers take their share this often.
TICK_SECONDS = 0.1

# A worker that has read next to nothing for this long has filled every buffer.
IDLE_SECONDS = 1

# Slow readers take this long to drain their buffers so far that the worker serves them again.
DRAIN_SECONDS = 3


@dataclass(frozen=True)
class Load:
    # What `--only` calls it.
    group: str
    label: str
    size: int
    messages: int
    others: int
    # What each of the others reads, in bytes a second.
    pace: int


LOADS = (
    Load("slow", "40 slow, 100 bytes", size=100, messages=10_000_000, others=40, pace=640_000),
    Load("large", "8 slow, 2 MiB", size=2 * MIB, messages=500, others=8, pace=640_000),
    Load("stalled", "20 stalled, 16 MiB", size=16 * MIB, messages=64, others=20, pace=0),
)


def run(ctx: Context) -> None:
    """a served replay of 1 GB, alone and beside others that are slow or stalled"""
    for load in LOADS:
        if ctx.only and load.group not in ctx.only:
            continue
        messages = ctx.scaled(load.messages)
        ctx.need_space(messages * (load.size + 32))
        with ctx.node({"name": "s", "bufferBytes": BUFFER_BYTES}) as node:
            node.bench("s", messages, "--size", load.size, "--subscribers", 0)
            # A new worker has nothing in its ring, and its peak of memory is the replays' own.
            node.restart_worker("s")
            pid = node.worker_pid("s")
            alone, beside = [], []
            for _ in range(PAIRS):
                alone.append(replay_rate(node, load, messages))
                with others(node, load):
                    beside.append(replay_rate(node, load, messages))
            if node.worker_pid("s") != pid:
                raise BenchError("the worker was restarted during the run")
            peak, limit = peak_bytes(pid), BUFFER_BYTES + ALLOWANCE_BYTES + 2 * load.size
        ratio = median(second / first for first, second in zip(alone, beside, strict=True))
        report(load.label, f"{median(beside):,.1f} messages/s, and {median(alone):,.1f} alone")
        report("  median ratio of a pair", f"{ratio:.2f} (goal: at least 0.5)")
        report("  worker VmHWM", f"{peak / MIB:.1f} MiB (goal: at most {limit / MIB:.0f})")


def replay_rate(node: Node, load: Load, messages: int) -> float:
    began, printed, buffer = time.perf_counter(), 0, bytearray(MIB)
    with (
        node.spawn(*REPLAY) as replay,
        open(replay.stdout.fileno(), "rb", 0, closefd=False) as pipe,
    ):
        while read := pipe.readinto(buffer):
            printed += read
        replay.finish()
        seconds = time.perf_counter() - began
    if printed != messages * (load.size + 1):
        raise BenchError(f"the replay printed {printed:,} bytes for {messages:,} messages")
    return messages / seconds


@contextmanager
def others(node: Node, load: Load) -> Iterator[None]:
    """Runs the other replays, each of which has filled its buffers before the block begins."""
    with ExitStack() as stack:
        replays = [stack.enter_context(node.spawn(*REPLAY)) for _ in range(load.others)]
        for replay in replays:
            replay.wait_for_stderr("subscribed to")
        pid = node.worker_pid("s")
        wait_for("the others to fill their buffers", lambda: is_idle(pid))
        done = threading.Event()
        reader = threading.Thread(target=read_slowly, args=(replays, load.pace, done))
        reader.start()
        try:
            time.sleep(DRAIN_SECONDS if load.pace else 0)
            yield
        finally:
            done.set()
            reader.join()


def is_idle(worker: int) -> bool:
    before = proc_number(worker, "io", "rchar")
    time.sleep(IDLE_SECONDS)
    return proc_number(worker, "io", "rchar") - before < MIB


def read_slowly(replays: Sequence[Process], pace: int, done: threading.Event) -> None:
    due = time.monotonic()
    while pace and not done.wait(max(0, due - time.monotonic())):
        due += TICK_SECONDS
        for replay in replays:
            replay.stdout.read(round(pace * TICK_SECONDS))
