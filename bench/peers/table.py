"""Formats a comparison's results as a Markdown table."""

import math
from collections.abc import Sequence
from statistics import median

from peers.results import Results
from peers.rows import Row


def format_number(value: float) -> str:
    """Three significant figures."""
    if value == math.inf:
        return "∞"
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def table(rows: Sequence[Row], results: Results) -> str:
    lines = ["| Work | Unit | tpo | Against | Ratio | Goal | Pairs | Also |", "|---" * 8 + "|"]
    for row in rows:
        medians = results.medians(row)
        _, against, *others = (f"{name} {format_number(value)}" for name, value in medians.items())
        ratio, goal = median(results.ratios(row)), ""
        if row.goal is not None:
            is_met = ratio <= row.goal if row.less_is_better else ratio >= row.goal
            sign = "≤" if row.less_is_better else "≥"
            goal = f"{sign} {row.goal}{'' if is_met else ', **missed**'}"
        ours = format_number(next(iter(medians.values())))
        cells = [row.work, row.unit, ours, against, format_number(ratio), goal, results.pairs(row)]
        lines.append(f"| {' | '.join([*map(str, cells), ', '.join(others)])} |")
    return "\n".join(lines)
