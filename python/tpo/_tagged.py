"""Passes decimals, dates, timespans and UUIDs to and from the extension module."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, SupportsIndex, final
from uuid import UUID

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


@final
class Timespan(timedelta):
    """A `timedelta` that keeps nanoseconds, as a value that has any is received.

    It is published, compared for equality and printed with all of them. Its arithmetic and its
    order are those of `timedelta`, in whole microseconds.
    """

    __slots__ = ("_nanos",)
    __module__ = "tpo"
    _nanos: int

    def __new__(cls, nanos: SupportsIndex) -> Timespan:
        self = super().__new__(cls, microseconds=nanos.__index__() // 1000)
        self._nanos = nanos.__index__()
        return self

    @property
    def nanos(self) -> int:
        """Its whole length in nanoseconds."""
        return self._nanos

    def __eq__(self, other: object) -> bool:
        return self._nanos == nanos_of(other) if isinstance(other, timedelta) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._nanos) if self._nanos % 1000 else super().__hash__()

    def __reduce__(self) -> tuple[type[Timespan], tuple[int]]:
        return Timespan, (self._nanos,)

    def __str__(self) -> str:
        fraction = "" if self.microseconds else ".000000"
        return f"{super().__str__()}{fraction}{self._nanos % 1000:03}"

    def __repr__(self) -> str:
        return f"Timespan({self._nanos})"


def nanos_of(span: timedelta) -> int:
    if isinstance(span, Timespan):
        return span.nanos
    micros = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    # pandas' Timedelta has the rest in this attribute.
    return micros * 1000 + int(getattr(span, "nanoseconds", 0))


class Tagged(NamedTuple):
    """A decimal's text, a date's days since 1970, a timespan's nanoseconds or a UUID's integer."""

    tag: str
    value: str | int


def tag(value: object) -> Tagged | None:
    if isinstance(value, Decimal):
        return Tagged("decimal", str(value))
    if isinstance(value, date):
        return Tagged("date", value.toordinal() - _EPOCH_ORDINAL)
    if isinstance(value, timedelta):
        return Tagged("timespan", nanos_of(value))
    return Tagged("uuid", value.int) if isinstance(value, UUID) else None


_READERS: dict[str, Callable[[Any], object]] = {
    "decimal": Decimal,
    "date": lambda days: date.fromordinal(days + _EPOCH_ORDINAL),
    "timespan": lambda it: Timespan(it) if it % 1000 else timedelta(microseconds=it // 1000),
    "uuid": lambda number: UUID(int=number),
}


def untag(tag: str, value: str | int) -> object:
    return _READERS[tag](value)
