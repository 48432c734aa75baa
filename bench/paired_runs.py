"""Compares rates on a noisy machine, by alternating the runs and taking the median ratio."""

from collections.abc import Callable, Sequence
from statistics import median

from harness import Context, report

# A ratio within this share of its goal is within the noise of a few rounds, so it gets all pairs.
ROUNDS, PAIRS, MARGIN = 3, 15, 0.25
MESSAGES = 5_000_000
SIZE = 100


def publish_rate(ctx: Context, options: Sequence[object] = ()) -> float:
    """One publisher flat out, on a new node."""
    ctx.need_space(ctx.scaled(MESSAGES) * (SIZE + 32))
    with ctx.node({"name": "s"}) as node:
        result = node.bench("s", ctx.scaled(MESSAGES), "--size", SIZE, "--subscribers", 0, *options)
        return float(result["messagesPerSecond"])


def compare(ctx: Context, goal: float, **sides: Callable[[], float]) -> None:
    """Reports two rates, and the second as a share of the first."""
    rates: dict[str, list[float]] = {label: [] for label in sides}
    for pair in range(PAIRS):
        # Each goes first in turn, so that neither always follows the other's writes.
        for label in sorted(sides, reverse=pair % 2 == 0):
            rates[label].append(sides[label]())
    report("load", f"{PAIRS} pairs of {ctx.scaled(MESSAGES):,} messages of {SIZE} bytes")
    for label, some in rates.items():
        report(label, f"{median(some):,.0f} messages/s ({min(some):,.0f} to {max(some):,.0f})")
    ratio = median(second / first for first, second in zip(*rates.values(), strict=True))
    report("median ratio of a pair", f"{ratio:.3f} (goal: at least {goal})")


def compare_rounds(
    take: Callable[[int], dict[str, float]],
    unit: str,
    goal: float,
    pairs: list[tuple[str, str]],
    bound: str = "at least",
) -> None:
    """Reports each pair's ratio, from more rounds if one is near its goal."""

    def ratio(ours: str, theirs: str) -> float:
        return median(it[ours] / it[theirs] for it in rounds)

    rounds = [take(round_index) for round_index in range(ROUNDS)]
    if any(abs(ratio(*pair) / goal - 1) < MARGIN for pair in pairs):
        rounds += [take(round_index) for round_index in range(ROUNDS, PAIRS)]
    for name in sorted(rounds[0]):
        report(name, f"{median(it[name] for it in rounds):,.0f}{unit}")
    for pair in pairs:
        stat = f"{ratio(*pair):.2f} times, in {len(rounds)} rounds (goal: {bound} {goal})"
        report(f"against {pair[1]}", stat)
