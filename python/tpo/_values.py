"""`Timestamp`, and conversions of timeouts and of NumPy's and pandas' values to built-in types."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from functools import total_ordering
from importlib import import_module
from typing import Any, Protocol, SupportsIndex, final, overload

from ._errors import make
from ._tagged import Tagged, tag

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_FRACTION = re.compile(r"(?<=:\d\d)\.(\d{1,9})0*(?!\d)")


@final
@total_ordering
class Timestamp:
    """Nanoseconds since 1970 in UTC, from the year 1677 to 2262.

    A `datetime` has only microseconds. This equals the `datetime` for the same moment, and never
    becomes one by rounding unless it is told to.
    """

    __slots__ = ("_nanos",)
    __module__ = "tpo"

    def __init__(self, nanos: SupportsIndex) -> None:
        self._nanos = nanos = nanos.__index__()
        if not -(2**63) <= nanos < 2**63:
            raise make("Invalid", "a time must be within the years 1677 to 2262")

    @property
    def nanos(self) -> int:
        """Nanoseconds since 1970."""
        return self._nanos

    @classmethod
    def now(cls) -> Timestamp:
        """The time on this machine's clock."""
        return cls(time.time_ns())

    @classmethod
    def of(cls, moment: Moment) -> Timestamp:
        """From a datetime or ISO 8601 text that has a zone, or from NumPy's datetime64, as UTC."""
        if isinstance(moment, Timestamp):
            return moment
        if isinstance(moment, str):
            return cls._parse(moment)
        if isinstance(moment, datetime):
            if moment.tzinfo is None:
                raise make("Invalid", f"{moment} has no time zone; give it one, such as UTC")
            # Pandas keeps nanoseconds beside what a datetime has.
            beyond = getattr(moment, "nanosecond", 0)
            return cls(datetime.__sub__(moment, _EPOCH) // _MICROSECOND * 1000 + beyond)
        if (numpy := sys.modules.get("numpy")) and isinstance(moment, numpy.datetime64):
            # NumPy's own change of unit wraps around or rounds, and its text does neither.
            unit = numpy.datetime_data(moment.dtype)[0]
            rest = {"Y": "-01-01T00:00", "M": "-01T00:00", "W": "T00:00", "D": "T00:00", "h": ":00"}
            return cls._parse(f"{moment}{rest.get(unit, '')}Z")
        raise make("Invalid", f"{moment!r} is no time; give a datetime, or tpo.Timestamp(nanos)")

    @classmethod
    def _parse(cls, text: str) -> Timestamp:
        fraction, whole = _FRACTION.search(text), _FRACTION.sub("", text).replace("Z", "+00:00")
        if "." in whole or "," in whole:
            raise make("Invalid", f"{text!r} is not a time in whole nanoseconds")
        try:
            moment = datetime.fromisoformat(whole)
        except ValueError:
            raise make("Invalid", f"{text!r} is not a time such as 2026-01-15T09:30:00Z") from None
        return cls(cls.of(moment).nanos + (int(fraction[1].ljust(9, "0")) if fraction else 0))

    def to_datetime(self, *, truncate: bool = False) -> datetime:
        """In UTC. A part of a microsecond is an error, unless `truncate` lets it go."""
        micros, beyond = divmod(self._nanos, 1000)
        if beyond and not truncate:
            advice = "pass truncate=True, or use to_pandas() or to_numpy()"
            raise make("Invalid", f"a datetime cannot hold the nanoseconds of {self}; {advice}")
        return _EPOCH + micros * _MICROSECOND

    def to_pandas(self) -> Any:
        """A pandas.Timestamp in UTC."""
        return import_module("pandas").Timestamp(self._nanos, unit="ns", tz="UTC")

    def to_numpy(self) -> Any:
        """A numpy.datetime64 in nanoseconds."""
        return import_module("numpy").datetime64(self._nanos, "ns")

    def __add__(self, span: timedelta) -> Timestamp:
        if not isinstance(span, timedelta):
            return NotImplemented
        micros = timedelta.__floordiv__(span, _MICROSECOND)
        return Timestamp(self._nanos + micros * 1000 + getattr(span, "nanoseconds", 0))

    @overload
    def __sub__(self, other: timedelta) -> Timestamp: ...
    @overload
    def __sub__(self, other: Timestamp | datetime) -> float: ...
    def __sub__(self, other: timedelta | Timestamp | datetime) -> Timestamp | float:
        """Two times differ by a float of seconds, as a timedelta would round."""
        if isinstance(other, Timestamp | datetime):
            return (self._nanos - Timestamp.of(other).nanos) / 10**9
        return self + -other if isinstance(other, timedelta) else NotImplemented

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Timestamp | datetime):
            return NotImplemented
        try:
            return self._nanos == Timestamp.of(other).nanos
        except ValueError:
            return False

    def __lt__(self, other: Timestamp | datetime) -> bool:
        if not isinstance(other, Timestamp | datetime):
            return NotImplemented
        return self._nanos < Timestamp.of(other).nanos

    def __hash__(self) -> int:
        return hash(self._nanos if self._nanos % 1000 else self.to_datetime())

    def __str__(self) -> str:
        return f"{self.to_datetime(truncate=True):%Y-%m-%dT%H:%M:%S}.{self._nanos % 10**9:09}Z"

    def __repr__(self) -> str:
        return f"Timestamp.of('{self}')"


class Datetime64(Protocol):
    """NumPy's, which need not be installed."""

    @property
    def dtype(self) -> Any: ...
    def astype(self, dtype: Any, /) -> Any: ...


Moment = Timestamp | datetime | str | Datetime64
Seconds = float | timedelta


@overload
def duration(seconds: Seconds) -> timedelta: ...
@overload
def duration(seconds: None) -> None: ...
def duration(seconds: Seconds | None) -> timedelta | None:
    if seconds is None:
        return None
    total = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
    return timedelta(seconds=min(max(total, 0), 1e9))


def plain(value: object) -> object:
    """The built-in value that is equal to `value`, for the extension module to encode."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime):
        return Timestamp.of(value)
    if tagged := tag(value):
        return tagged
    if isinstance(value, Mapping):
        return {name: value[name] for name in value}
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if numpy and isinstance(value, numpy.ndarray):
        if hasattr(value, "mask") and not value.ndim and value.mask:
            return None
        return list(value) if value.ndim else plain(value[()])
    if numpy and isinstance(value, numpy.generic):
        kind = value.dtype.kind
        if kind == "M":
            return None if numpy.isnat(value) else Timestamp.of(value)
        if kind == "m" and numpy.isnat(value):
            return None
        if kind == "m" and numpy.datetime_data(value.dtype)[0] not in ("Y", "M", "generic"):
            nanos = value.astype("m8[ns]")
            if nanos.astype(value.dtype) == value:
                return Tagged("timespan", int(nanos.astype("int64")))
        if kind in "biuSU":
            return value.item()
        if kind == "f" and (float(value) == value or numpy.isnan(value)):
            return float(value)
    raise TypeError(
        f"no field can hold a {type(value).__name__} exactly; convert it to None, a bool, an int, "
        "a float, a Decimal, a str, bytes, a UUID, a date, a timedelta, a datetime with a zone, a "
        "list or a dict"
    )
