"""The `Table` that `Client.read` returns, and the export of DataFrames to Arrow for publishing."""

import sys
from importlib import import_module
from typing import Any

from . import _native
from ._errors import Missing, loss, make
from ._records import Gap


class Table:
    """Messages as columns. pandas, Polars, DuckDB and PyArrow all take it as it is."""

    def __init__(self, read: tuple[_native.Table, list[Missing], bool]) -> None:
        self._native, losses, is_whole = read
        if not is_whole:
            raise loss(losses[-1])
        self.gaps = [it for it in losses if isinstance(it, Gap)]
        """What retention had removed from the range, if `allow_gaps` was given."""

    @property
    def columns(self) -> list[str]:
        """The header's columns, whose names begin with _, and then the fields."""
        return self._native.columns()

    def to_pandas(self) -> Any:
        """A DataFrame. This needs pandas and PyArrow."""
        pandas, pyarrow = import_module("pandas"), import_module("pyarrow")
        table = pyarrow.table(self)
        frame = table.to_pandas()
        # NumPy's types would round such integers, and make integers of nested times.
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_sparse = pyarrow.types.is_integer(column.type) and column.null_count
            if is_sparse or pyarrow.types.is_nested(column.type):
                frame[name] = pandas.arrays.ArrowExtensionArray(column)
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.stream()

    def __len__(self) -> int:
        return self._native.rows()

    def __repr__(self) -> str:
        return f"<tpo.Table of {len(self)} rows: {', '.join(self.columns)}>"


def arrow_stream(table: Any) -> object:
    """Exports a table, after converting what its library would export lossily or not at all."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if type(table).__name__ == "Series" or not hasattr(table, "__arrow_c_stream__"):
        raise make("Invalid", f"a {type(table).__name__} is no Arrow table; give a DataFrame")
    if pandas and isinstance(table, pandas.DataFrame):
        is_numbering = table.index.name is None and pandas.api.types.is_integer_dtype(table.index)
        table = table.reset_index(drop=is_numbering)
        for name, column in table.items():
            if column.dtype == object and pandas.api.types.infer_dtype(column) == "datetime":
                table[name] = pandas.to_datetime(column, utc=True)
    if polars and isinstance(table, polars.DataFrame):
        table = table.cast({polars.Null: polars.Boolean})
    return table.__arrow_c_stream__()
