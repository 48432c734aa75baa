"""Measures what a subscriber that stops reading costs the worker and the other clients."""

import json
import signal
import time

from harness import MIB, BenchError, Context, Process, peak_bytes, report

SIZE = 1024
MESSAGES = 2_000_000
RATE = 200_000
BUFFER_BYTES = 64 * MIB
ALLOWANCE_BYTES = 48 * MIB


def run(ctx: Context) -> None:
    """one subscriber is stopped with SIGSTOP while 2 GB passes at 200,000 messages a second"""
    messages = ctx.scaled(MESSAGES)
    ctx.need_space(messages * SIZE)
    with (
        ctx.node({"name": "s", "bufferBytes": BUFFER_BYTES}) as node,
        node.spawn("sub", "s", "--name", "stopped", "--count", messages, "--format", "json") as sub,
    ):
        pid = node.worker_pid("s")
        sub.wait_for_stderr("caught up")
        sub.child.send_signal(signal.SIGSTOP)
        # The healthy subscriber is the one in `tpo bench`, which checks every message.
        result = node.bench("s", messages, "--size", SIZE, "--rate", RATE, "--subscribers", 1)
        status = node.status("s")
        stopped = next(it for it in status["subscribers"] if it["name"] == "stopped")
        report("load", f"{messages:,} messages of {SIZE} bytes")
        rate = result["messagesPerSecond"]
        report("rate kept", f"{rate:,.0f} messages/s, {rate / RATE:.3f} of the pace")
        latency = result["latencyMicros"]
        report("healthy latency", f"p50 {latency['p50']:,.0f} us, p99 {latency['p99']:,.0f} us")
        report("healthy disconnects", f"{status['disconnects'] - stopped['disconnects']} (goal: 0)")
        report(
            "stopped subscriber", f"lag {stopped['lag']:,}, disconnects {stopped['disconnects']}"
        )

        began = time.perf_counter()
        sub.child.send_signal(signal.SIGCONT)
        check_order(sub, messages)
        report("then received", f"all, in order, in {time.perf_counter() - began:.1f} s as JSON")
        if node.worker_pid("s") != pid:
            raise BenchError("the worker was restarted during the run")
        peak, limit = peak_bytes(pid) / MIB, (BUFFER_BYTES + ALLOWANCE_BYTES) / MIB
        report("worker VmHWM", f"{peak:.1f} MiB, {peak / limit:.2f} of the {limit:.0f} MiB limit")


def check_order(subscriber: Process, messages: int) -> None:
    seen = 0
    for seen, line in enumerate(subscriber.stdout, 1):
        message = json.loads(line)
        if (message["position"], message["id"]) != (seen, seen):
            raise BenchError(
                f"message {seen} had position {message['position']}, id {message['id']}"
            )
    subscriber.finish()
    if seen != messages:
        raise BenchError(f"the stopped subscriber got {seen} of {messages} messages")
