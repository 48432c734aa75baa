"""The manual's examples, in their order, on one node."""

import re
from pathlib import Path

from conftest import PATIENCE, TPO

ROOT = Path(__file__).parents[2]


def examples(guide):
    page = (ROOT / f"docs/guides/{guide}.md").read_text()
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def test_the_examples_run(start):
    columns = {"time": "timestamp", "sym": "symbol", "price": "decimal(18,4)", "size": "int32"}
    tick = {"name": "tick", "tables": {"trade": {"columns": columns}}}
    node, printed = start(streams=[{"name": "default"}, tick]), []
    (node.home / "trades.csv").write_text(node.run("sample", "--rows", "234000"))
    for example in examples("python"):
        program = node.python(example)
        try:
            output, errors = program.communicate(timeout=PATIENCE)
        finally:
            program.kill()
        assert program.returncode == 0 and "Unflushed" not in errors, example + errors
        printed.append(output)
    for expected in [
        "100 stored",
        "IBM 232.39",
        "open",
        "498.1500",
        "turnover",
        "231.4",
        "buy 100",
        "active",
    ]:
        assert expected in "".join(printed)
    assert (node.home / "bars.png").read_bytes().startswith(b"\x89PNG")


def test_the_history_guide_runs_and_duckdb_and_polars_agree(start):
    guide = examples("history")
    node = start(streams=[{"name": "default"}])
    (node.home / "ems.yaml").write_text(
        (ROOT / "examples/history.yaml").read_text()
        + "".join(f"{name}: {{listen: 0}}\n" for name in node.listeners)
    )
    node.run("reload")
    node.environment["PATH"] = f"{TPO.parent}:{node.environment['PATH']}"
    program = node.python(
        f"{guide[0]}{guide[1]}"
        "first = [it.pl() for it in (bars, joined, daily)]\n"
        f"{guide[2]}"
        "second = pl.collect_all([bars, joined, daily])\n"
        "for a, b in zip(first, second): assert a.rows() == b.rows(), (a, b)\n"
        "assert len(second[0]) > 800 and [len(it) for it in second[1:]] == [90000, 3]\n"
        "assert second[1]['bid'].null_count() == 0\n"
    )
    output, errors = program.communicate(timeout=2 * PATIENCE)
    assert program.returncode == 0 and "2026-01-16 15:00:00" in output, errors
