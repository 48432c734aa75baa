"""Measures what readers of the events route cost a feed, and the supervisor's memory."""

import json
import selectors
import socket
import time
from contextlib import ExitStack
from statistics import median

from cases.tables import TABLE_STREAM
from cases.topics import load
from harness import MIB, Context, Node, peak_bytes, report

BROWSERS, FEED_RATE, SECONDS = 100, 200_000, 20
REQUEST = b"GET /streams/s/events HTTP/1.1\r\nHost: localhost\r\n\r\n"


def measure(ctx: Context, topics: int) -> None:
    seconds = ctx.scaled(SECONDS)
    with ctx.supervisor(TABLE_STREAM) as (supervisor, _), ExitStack() as stack:
        port = int(supervisor.wait_for_stderr(r"status page is at http://[\d.]+:(\d+)/")[1])
        node = Node(ctx, supervisor.wait_for_stderr(r"discovery is listening on (\S+)\s")[1])
        node.wait_until_up("s")
        load(ctx, node, "symbols", topics, topics)
        reading, taken = selectors.DefaultSelector(), {}
        for index in range(BROWSERS):
            browser = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            browser.sendall(REQUEST)
            if index % 2 == 0:
                taken[reading.register(browser, selectors.EVENT_READ, browser).fd] = 0
        sizes = ("--messages", seconds * FEED_RATE, "--topics", topics, "--rate", FEED_RATE)
        waits, due = [], 0.0
        with ctx.execute(ctx.load, "tpo", "symbols", "--address", node.address, *sizes) as feed:
            while feed.child.poll() is None:
                for key, _ in reading.select(0.1):
                    taken[key.fd] += key.data.recv(MIB).count(b"data: ")
                if (began := time.perf_counter()) > due:
                    node.status("s")
                    waits.append(time.perf_counter() - began)
                    due = began + 1
            rate = json.loads(feed.finish())["rate"]
        peak = peak_bytes(supervisor.child.pid)
    report("load", f"{BROWSERS} browsers on all of {topics:,} topics for {seconds} s, half stalled")
    report("the feed", f"{rate:,.0f} a second, {rate / FEED_RATE:.1%} (goal: at least 90%)")
    report("supervisor's peak", f"{peak / MIB:.0f} MiB (goal: under 64)")
    rates = [it / seconds for it in taken.values()]
    report("events for each reader", f"{median(rates):,.0f} a second, and {min(rates):,.0f} least")
    report("tpo status", f"{median(waits) * 1e3:.0f} ms, and {max(waits) * 1e3:.0f} at worst")


def run(ctx: Context) -> None:
    """100 readers of the events route, half of them stalled, beside 200,000 messages a second"""
    for topics in (100, 10_000, 100_000):
        measure(ctx, topics)
