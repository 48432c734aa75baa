"""Runs the rounds of a comparison, and computes their medians and ratios."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

from harness import Context
from paired_runs import MARGIN, PAIRS, ROUNDS
from peers.rows import Row, Run
from peers.servers import Stats


class Results:
    def __init__(self) -> None:
        self.rounds: dict[Run, list[Stats]] = defaultdict(list)
        # For each row and side, the run that was best in the first rounds.
        self.best: dict[tuple[str, str], Run] = {}

    def collect(self, ctx: Context, rows: Sequence[Row]) -> None:
        """Runs everything a few times, and then both sides of each unsettled row many more."""
        runs = [run for row in rows for side in row.sides.values() for run in side.runs]
        self.repeat(ctx, runs, range(ROUNDS))
        for row in rows:
            for name, side in row.sides.items():
                medians = {run: median(self.series(run, side.stat)) for run in side.runs}
                pick = min if row.less_is_better else max
                self.best[row.work, name] = pick(medians, key=medians.__getitem__)
        while unsettled := [row for row in rows if self.needs_more(row)]:
            runs = [self.best[row.work, name] for row in unsettled for name in list(row.sides)[:2]]
            # A run that an earlier pass repeated is paired afresh, round for round.
            for run in runs:
                del self.rounds[run][ROUNDS:]
            self.repeat(ctx, runs, range(ROUNDS, PAIRS))

    def repeat(self, ctx: Context, runs: Iterable[Run], rounds: range) -> None:
        distinct = list(dict.fromkeys(runs))
        for number in rounds:
            print(f"round {number + 1}: {len(distinct)} runs", file=sys.stderr, flush=True)
            # The order alternates, so that no side always follows the other's writes.
            for run in distinct[:: -1 if number % 2 else 1]:
                self.rounds[run].append(run(ctx))

    def series(self, run: Run, stat: str) -> list[float]:
        return [stats[stat] for stats in self.rounds[run]]

    def values(self, row: Row, name: str) -> list[float]:
        return self.series(self.best[row.work, name], row.sides[name].stat)

    def ratios(self, row: Row) -> list[float]:
        ours, theirs = (self.values(row, name) for name in list(row.sides)[:2])
        # A peer that does not deliver everything has a rate of 0.
        return [a / b if b else math.inf for a, b in zip(ours, theirs, strict=False)]

    def pairs(self, row: Row) -> int:
        return len(self.ratios(row))

    def medians(self, row: Row) -> dict[str, float]:
        return {name: median(self.values(row, name)[: self.pairs(row)]) for name in row.sides}

    def needs_more(self, row: Row) -> bool:
        is_close = row.goal is not None and abs(median(self.ratios(row)) / row.goal - 1) < MARGIN
        return self.pairs(row) < PAIRS and (row.is_headline or is_close)

    def every(self, stat: str) -> list[tuple[Run, float]]:
        """All the values of one figure, over all runs."""
        runs = self.rounds.items()
        return [(run, it[stat]) for run, rounds in runs for it in rounds if stat in it]
