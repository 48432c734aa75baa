"""Measures how much a dedup group slows a publisher."""

from harness import Context
from paired_runs import compare, publish_rate


def run(ctx: Context) -> None:
    """the publish rate with and without a dedup group"""
    compare(ctx, 0.9, plain=lambda: publish_rate(ctx), dedup=lambda: publish_rate(ctx, ["--dedup"]))
