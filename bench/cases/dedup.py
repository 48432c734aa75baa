"""What a dedup group costs a publisher."""

from pairs import compare, publish_rate
from rig import Rig


def run(rig: Rig) -> None:
    """the publish rate with and without a dedup group"""
    compare(rig, 0.9, plain=lambda: publish_rate(rig), dedup=lambda: publish_rate(rig, ["--dedup"]))
