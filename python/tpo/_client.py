"""The base of the blocking and asyncio `Client` classes. It locates the nodes, opens publishers,
subscribers and bus connections, and reads a range of a stream into a table.
"""

import atexit
import os
import re
import sys
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path
from typing import SupportsIndex

from . import _native
from ._base import Filters, as_list
from ._errors import make
from ._native import Call
from ._operations import Waiter, operation
from ._records import Day, PublisherInfo, Schema, Topic
from ._table import Table
from ._values import Moment, Seconds, Timestamp, duration

os.register_at_fork(after_in_child=_native.after_fork)
atexit.register(_native.before_exit)

Place = int | str | timedelta | Moment
Times = tuple[Moment, Moment]


def endpoint(given: Place | None) -> int | str | Timestamp | None:
    if isinstance(given, timedelta):
        return Timestamp.now() - given
    if given is None or (isinstance(given, str) and not re.match(r"\d{4}-\d\d-\d\d[T ]", given)):
        return given
    if isinstance(given, SupportsIndex):
        return given.__index__()
    return Timestamp.of(given)


def range_settings(
    filters: Filters,
    start: Place | None,
    last: int | None,
    until: Place | None,
    history: tuple[date | str | None, Times | None],
    direct: bool,
    timeout: Seconds | None,
) -> dict[str, object]:
    if last is not None and last < 0:
        raise make("Invalid", f"last cannot be {last}; it counts messages")
    day, between = history
    if between is not None and (isinstance(between, str) or len(between) != 2):
        raise make("Invalid", f"between cannot be {between!r}; give two times")
    ends = {"start": endpoint(start), "last": last, "until": endpoint(until)}
    times = None if between is None else tuple(map(Timestamp.of, between))
    stored = {"day": None if day is None else str(day), "between": times}
    limits = {"direct": direct, "timeout": duration(timeout)}
    return {"filters": as_list(filters), **ends, **stored, **limits}


def stored_range(
    filters: Filters,
    start: Place | None,
    last: int | None,
    until: Place | None,
    history: tuple[date | str | None, Times | None],
    direct: bool,
    timeout: Seconds | None,
) -> dict[str, object]:
    is_unchosen = all(it is None for it in (start, last, *history))
    start, until = "earliest" if is_unchosen else start, "end" if until is None else until
    if history[1] is not None and not (isinstance(until, str) and until == "end"):
        raise make("Invalid", "between has its own end, so leave until out")
    return range_settings(filters, start, last, until, history, direct, timeout)


def column_settings(
    header: Filters, fields: Filters | None, allow_gaps: bool, rows: int | None
) -> dict[str, object]:
    names = {"header": as_list(header), "fields": None if fields is None else as_list(fields)}
    return {"allow_gaps": allow_gaps, "rows": rows, "archive": None, **names}


class Client(Waiter):
    """Says where the nodes are, and how to sign in. It holds no connection.

    `discovery` is one "HOST:PORT" or several, by default $TPO_DISCOVERY or else 127.0.0.1:7300.
    `token` or `token_file` signs in, by default with $TPO_TOKEN. `ca` turns TLS on and names the
    PEM file to trust, by default $TPO_CA. `insecure` lets a token go beyond loopback without TLS.
    `label` is what `tpo status` calls this program, by default $TPO_LABEL or else its name and pid.
    """

    def __init__(
        self,
        discovery: str | Iterable[str] | None = None,
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        ca: str | os.PathLike[str] | None = None,
        insecure: bool | None = None,
        label: str | None = None,
    ) -> None:
        program = Path(next(iter(sys.argv), "")).name.lstrip("-") or "python"
        settings = {
            "discovery": None if discovery is None else ",".join(as_list(discovery)),
            "label": label or os.environ.get("TPO_LABEL") or f"{program}[{os.getpid()}]",
        }
        secrets = {"token": token, "token_file": token_file, "ca": ca, "insecure": insecure}
        self._native = _native.Client({**settings, **secrets})

    def _publisher(
        self,
        stream: str,
        *,
        origin: str | None = None,
        dedup: str | None = None,
        per_topic: bool = False,
        trust_ids: bool = False,
        reset_at_roll: bool = False,
        buffer_bytes: int | None = None,
        timeout: Seconds | None = None,
        lazy: bool = False,
    ) -> Call[_native.Publisher]:
        """Connects a publisher to `stream`.

        In a `dedup` group, each message needs an `id` from its source, and is stored once however
        often it is sent. The ids count within an `origin`, or with `per_topic` within each of its
        topics, and with `reset_at_roll` they start afresh at each roll. The publisher fails if its
        messages are plainly not those stored under their ids, unless it has `trust_ids`.

        Publishing waits once `buffer_bytes` (16 MiB) are unacknowledged. The publisher fails if
        the worker is away, or cannot write, for `timeout`. A `lazy` one does not need the node to
        be up.
        """
        ids = {"origin": origin, "dedup": dedup, "per_topic": per_topic}
        reuse = {"trust_ids": trust_ids, "reset_at_roll": reset_at_roll}
        limits = {"buffer_bytes": buffer_bytes, "timeout": duration(timeout), "lazy": lazy}
        return self._native.publisher(stream, {**ids, **reuse, **limits})

    def _subscribe(
        self,
        stream: str,
        filters: Filters = ">",
        *,
        start: Place | None = None,
        last: int | None = None,
        until: Place | None = None,
        day: date | str | None = None,
        between: Times | None = None,
        name: str | None = None,
        conflate: bool = False,
        direct: bool = True,
        via_bus: bool = False,
        timeout: Seconds | None = None,
    ) -> Call[tuple[_native.Reader, _native.SubscriberControl]]:
        """Subscribes to `stream`. No matching message published from then on is missed.

        `start` is "earliest", "latest" (the default), "roll", a position, a time, a timedelta
        ago, or a bookmark. `last` starts with the last so many. With a `name`, the default is
        where that name last committed. `until` is "end", a position or a time, and is inclusive.
        Times are those at which messages were logged.

        `day` gives the day that ended with that date. `between` gives what is stored with a time of
        its own from the first up to, and not at, the second. Each then ends.

        A `start` of "snapshot" gives each topic's last value, and then all that follows. With
        `conflate`, it gives only the newest message of each topic whenever the program is behind.

        Without `direct`, it never reads the log files. `via_bus` takes live messages from the
        bus, for a stream that republishes. It fails if the worker is away for `timeout`.
        """
        range = range_settings(filters, start, last, until, (day, between), direct, timeout)
        return self._native.subscribe(stream, range, name, via_bus, conflate)

    @operation
    def read(
        self,
        stream: str,
        filters: Filters = ">",
        *,
        start: Place | None = None,
        last: int | None = None,
        until: Place = "end",
        day: date | str | None = None,
        between: Times | None = None,
        fields: str | Iterable[str] | None = None,
        header: str | Iterable[str] = ("position", "time", "topic"),
        allow_gaps: bool = False,
        archive: str | os.PathLike[str] | None = None,
        direct: bool = True,
        timeout: Seconds | None = 30,
    ) -> Table:
        """Reads a range of `stream` into a table. By default that is all of it.

        The range is given as to `subscribe`. `fields` chooses among the payloads' fields, and
        `header` among "position", "time", "topic", "origin", "id" and "logged". A gap raises
        LossError, unless it is allowed. An `until` that the stream has yet to reach is waited for.

        With `between` and no other start, it reads the stream's archive too, from the folder
        `archive` or else from where the node has it. Days that it cannot read are a gap.
        """
        range = stored_range(filters, start, last, until, (day, between), direct, timeout)
        columns = {**column_settings(header, fields, allow_gaps, None), "archive": archive}

        async def table() -> Table:
            return Table(await self._finish(self._native.read(stream, range, columns)))

        return self._run(table())

    @operation
    def snapshot(
        self,
        stream: str,
        filters: Filters = ">",
        *,
        fields: str | Iterable[str] | None = None,
        header: str | Iterable[str] = ("position", "time", "topic"),
        timeout: Seconds | None = 30,
    ) -> Table:
        """The last value of each matching topic, as a table in position order.

        `fields` and `header` choose the columns, as for `read`.
        """
        return self.read(
            stream, filters, start="snapshot", fields=fields, header=header, timeout=timeout
        )

    def _read_batches(
        self,
        stream: str,
        filters: Filters = ">",
        *,
        rows: int = 65_536,
        start: Place | None = None,
        last: int | None = None,
        until: Place = "end",
        day: date | str | None = None,
        between: Times | None = None,
        fields: str | Iterable[str] | None = None,
        header: str | Iterable[str] = ("position", "time", "topic"),
        allow_gaps: bool = False,
        direct: bool = True,
        timeout: Seconds | None = 30,
    ) -> Call[_native.Reader]:
        """As `read`, in tables of at most `rows` rows and about 64 MiB each.

        Each has the columns of all the stream's tables that the filters reach. Fields outside
        those can give later ones more columns. It does not read the archive.
        """
        if rows < 1:
            raise make("Invalid", f"rows cannot be {rows}; it is the most in one table")
        range = stored_range(filters, start, last, until, (day, between), direct, timeout)
        columns = column_settings(header, fields, allow_gaps, rows)
        return self._native.read_batches(stream, range, columns)

    @operation
    def tables(self, stream: str, *, timeout: Seconds | None = 30) -> list[Schema]:
        """The tables that the log of `stream` has, of those that this user's grants reach."""
        return self._wait(self._native.tables(stream, duration(timeout)))

    @operation
    def publisher_at(
        self, stream: str, position: int, *, timeout: Seconds | None = 30
    ) -> PublisherInfo:
        """Who published the message at `position`."""
        return self._wait(self._native.publisher_at(stream, position, duration(timeout)))

    @operation
    def days(self, stream: str, *, all: bool = False, timeout: Seconds | None = 30) -> list[Day]:
        """The days that the log has, oldest first. With `all`, also those only in the archive."""
        return self._wait(self._native.days(stream, all, duration(timeout)))

    @operation
    def roll(self, stream: str, *, timeout: Seconds | None = 30) -> int:
        """Ends the day now, and returns the new day's first position. It needs `admin`."""
        return self._wait(self._native.roll(stream, duration(timeout)))

    @operation
    def trim(
        self, stream: str, before: date | str, *, timeout: Seconds | None = 30
    ) -> tuple[int, int]:
        """Removes the days before this date, and returns the oldest position before and after.

        It needs `admin`. If the stream has an archive, it waits up to a minute for a check of that,
        and removes nothing unless all of those days are found there.
        """
        return self._wait(self._native.trim(stream, str(before), duration(timeout)))

    @operation
    def reset_stream(self, stream: str) -> None:
        """Lets a stream whose log has gone begin an empty one. It needs `admin`."""
        return self._wait(self._native.reset_stream(stream))

    @operation
    def topics(
        self, stream: str, filters: Filters = ">", *, timeout: Seconds | None = 30
    ) -> list[Topic]:
        """The matching topics of `stream` by name, of those that this user may subscribe to."""
        return self._wait(self._native.topics(stream, as_list(filters), duration(timeout)))

    def _bus(
        self,
        *,
        daemon: str | None = None,
        origin: str | None = None,
        buffer_bytes: int | None = None,
        timeout: Seconds | None = None,
    ) -> Call[_native.Bus]:
        """Connects to the bus, through the first node that has one, or the `daemon` at HOST:PORT.

        Publishing waits once `buffer_bytes` (4 MiB) are unsent. The bus, and whatever is opened
        from it, fails if the daemon is away for `timeout`.
        """
        limits = {"buffer_bytes": buffer_bytes, "timeout": duration(timeout)}
        return self._native.bus({"daemon": daemon, "origin": origin, **limits})
