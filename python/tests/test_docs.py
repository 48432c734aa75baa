"""The manual's examples, in their order, on one node."""

import re
from pathlib import Path

from conftest import PATIENCE


def examples():
    page = (Path(__file__).parents[2] / "docs/guides/python.md").read_text()
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def test_the_examples_run(start):
    columns = {"time": "timestamp", "sym": "symbol", "price": "decimal(18,4)", "size": "int32"}
    tick = {"name": "tick", "tables": {"trade": {"columns": columns}}}
    node, printed = start(streams=[{"name": "default"}, tick]), []
    (node.home / "trades.csv").write_text(node.run("sample", "--rows", "234000"))
    for example in examples():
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
