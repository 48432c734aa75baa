"""The tables that a client reads, and the export of DataFrames to Arrow for publishing."""

import sys
from importlib import import_module
from typing import Any

from . import _native
from ._base import Closable
from ._errors import Missing, loss, make
from ._operations import operation
from ._records import Gap
from ._values import Seconds, duration


class Table:
    """Messages as columns. pandas, Polars, DuckDB and PyArrow all take it as it is."""

    def __init__(self, read: tuple[_native.Table | None, list[Missing]]) -> None:
        native, losses = read
        if native is None:
            raise loss(losses[-1])
        self._native = native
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
        types = pyarrow.types

        def stays_arrow(column: Any) -> bool:
            """Whether NumPy's types would change its values, or make an object of each."""
            kind = column.type
            if types.is_integer(kind):
                return bool(column.null_count)
            is_extension = isinstance(kind, pyarrow.BaseExtensionType)
            return is_extension or any(
                test(kind) for test in (types.is_nested, types.is_decimal, types.is_date)
            )

        kept = [index for index, column in enumerate(table.columns) if stays_arrow(column)]
        frame = table.drop_columns([table.column_names[it] for it in kept]).to_pandas()
        for index in kept:
            column = pandas.arrays.ArrowExtensionArray(table.column(index))
            frame.insert(index, table.column_names[index], column)
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.stream()

    def __len__(self) -> int:
        return self._native.rows()

    def __repr__(self) -> str:
        return f"<tpo.Table of {len(self)} rows: {', '.join(self.columns)}>"


class Batches(Closable[None]):
    """A range of a stream as one `Table` after another, so that only one need be in memory."""

    def __init__(self, reader: _native.Reader) -> None:
        self._reader = reader
        self._ahead: Table | None = None

    @operation
    def next(self, timeout: Seconds | None = None) -> Table | None:
        """The next table, or None at the end. A timeout loses nothing."""

        async def table() -> Table | None:
            if self._ahead is not None:
                ahead, self._ahead = self._ahead, None
                return ahead
            read = await self._finish(self._reader.next().within(duration(timeout)))
            return None if read is None else Table(read)

        return self._run(table())

    def _start_close(self, is_clean: bool) -> _native.Call[None]:
        return self._reader.close(is_clean)


def arrow_stream(table: Any) -> object:
    """Exports a table, after converting what its library would export lossily or not at all."""
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if type(table).__name__ == "Series" or not hasattr(table, "__arrow_c_stream__"):
        raise make("Invalid", f"a {type(table).__name__} is no Arrow table; give a DataFrame")
    if pandas and isinstance(table, pandas.DataFrame):
        if table.columns.nlevels > 1:
            names = ["_".join(str(part) for part in it if part != "") for it in table.columns]
            table = table.set_axis(names, axis="columns")
        is_numbering = table.index.name is None and pandas.api.types.is_integer_dtype(table.index)
        table = table.reset_index(drop=is_numbering)
        for name, column in table.items():
            if column.dtype == object and pandas.api.types.infer_dtype(column) == "datetime":
                table[name] = pandas.to_datetime(column, utc=True)
    if polars and isinstance(table, polars.DataFrame):
        table = table.cast({polars.Null: polars.Boolean})
    return table.__arrow_c_stream__()
