"""The steps that every comparison shares: checking tools, choosing rows and showing results."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from harness import BenchError, Context, report
from peers import servers
from peers.results import Results
from peers.rows import Row
from peers.table import format_number, table

# The rows of each chart, by the name of its file.
Charts = dict[str, list[Row]]


def require(absent: Sequence[str]) -> None:
    """Stops with all that is missing, if anything is."""
    if not find_spec("matplotlib"):
        absent = [*absent, "the charts need matplotlib; run `pip install matplotlib`"]
    if absent:
        raise BenchError("\n  ".join(["something is missing:", *absent]))


def report_versions(*programs: object) -> None:
    for program in programs:
        report(str(program).rpartition("/")[2], ".".join(map(str, servers.version(program))))


def rows_of(charts: Mapping[str, Sequence[Row]]) -> list[Row]:
    return [row for some in charts.values() for row in some]


def choose(ctx: Context, charts: Charts, *other_groups: str) -> Charts:
    """Keeps the rows that `--only` names."""
    groups = [*dict.fromkeys(row.group for row in rows_of(charts)), *other_groups]
    if unknown := set(ctx.only) - set(groups):
        raise BenchError(f"--only takes {', '.join(groups)}, and not {', '.join(unknown)}")
    return {
        name: chosen
        for name, some in charts.items()
        if (chosen := [row for row in some if row.group in (ctx.only or groups)])
    }


def measure(ctx: Context, charts: Charts) -> Results:
    """Runs the rounds, prints the table and draws the charts."""
    # Only now is matplotlib known to be there.
    from peers.charts import draw

    results = Results()
    results.collect(ctx, rows_of(charts))
    print(f"\n{table(rows_of(charts), results)}\n")
    ctx.charts.mkdir(parents=True, exist_ok=True)
    for name, some in charts.items():
        draw(some, results, ctx.charts / f"{name}.svg")
        report("chart", str(ctx.charts / f"{name}.svg"))
    return results


def report_rates(label: str, settings: Sequence[object], rates: Sequence[float]) -> None:
    report(label, f"{' '.join(map(str, settings))}: {' '.join(map(format_number, rates))}")


def at_most(value: float, most: float) -> str:
    return f"(goal: at most {most}{'' if value <= most else ', missed'})"


def report_worst(label: str, value: float, most: float) -> None:
    report(label, f"{value:.4g} in the worst run {at_most(value, most)}")
