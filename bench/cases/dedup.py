"""What a dedup group costs a publisher."""

from statistics import median

from rig import Rig, report

PAIRS = 15
MESSAGES = 5_000_000
SIZE = 100


def run(rig: Rig) -> None:
    """the publish rate with and without a dedup group"""
    messages = rig.scaled(MESSAGES)
    rig.need_space(messages * (SIZE + 32))
    plain: list[float] = []
    grouped: list[float] = []
    for pair in range(PAIRS):
        # Each goes first in turn, so that neither always follows the other's writes.
        for dedup in (pair % 2 == 0, pair % 2 != 0):
            (grouped if dedup else plain).append(rate(rig, messages, dedup))
    report("load", f"{PAIRS} pairs of {messages:,} messages of {SIZE} bytes")
    for label, rates in (("without dedup", plain), ("with dedup", grouped)):
        report(label, f"{median(rates):,.0f} messages/s ({min(rates):,.0f} to {max(rates):,.0f})")
    ratio = median(a / b for a, b in zip(grouped, plain, strict=True))
    report("median ratio of a pair", f"{ratio:.3f} (goal: at least 0.9)")


def rate(rig: Rig, messages: int, dedup: bool) -> float:
    with rig.node({"name": "s"}) as node:
        options = ["--dedup"] if dedup else []
        result = node.bench("s", messages, "--size", SIZE, "--subscribers", 0, *options)
        return float(result["messagesPerSecond"])
