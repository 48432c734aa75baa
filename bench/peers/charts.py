"""Draws a comparison's results as SVG bar charts, with one panel for each row."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from peers.results import Results
from peers.rows import Row
from peers.table import format_number

OURS, THEIRS, BARE = "#1769aa", "#8a94a0", "#d3d8de"


def draw(rows: Sequence[Row], results: Results, path: Path) -> None:
    heights = [len(row.sides) + 1.0 for row in rows]
    figure = Figure(figsize=(8, 0.26 * sum(heights) + 0.2), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=[it - 1 for it in heights])
    for row, (panel,) in zip(rows, panels, strict=True):
        medians = results.medians(row)
        colours = [BARE if name.startswith("bare") else THEIRS for name in medians]
        bars = panel.barh(list(medians), list(medians.values()), color=[OURS, *colours[1:]])
        panel.bar_label(bars, [format_number(value) for value in medians.values()], padding=4)
        better = "less" if row.less_is_better else "more"
        panel.set_title(
            f"{row.work} ({row.unit}, {better} is better)", loc="left", size=10, weight="bold"
        )
        panel.set(xticks=[], xlim=(0, max(medians.values()) * 1.12))
        panel.invert_yaxis()
        panel.tick_params(left=False)
        panel.set_frame_on(False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tpo"}):
        figure.savefig(path, metadata={"Date": None})
