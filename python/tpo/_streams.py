"""A stream's publisher and subscriber, as shared by the blocking and asyncio APIs."""

from typing import Any

from . import _native
from ._base import Closable, Filters, MessageReader, Payload, as_list
from ._native import Call, Message
from ._operations import operation
from ._records import CaughtUp, Gap, Reset, Roll, Totals, Watermark
from ._table import arrow_stream
from ._values import Moment, Seconds

Event = Message | CaughtUp | Roll | Gap | Reset


class Publisher(Closable[Totals]):
    """Puts messages into one stream, in the order of the calls.

    Publishing only buffers a message. It is held until it is on disk, and is sent again after a
    broken connection without ever being stored twice. So end with `close`, or use `with`.
    """

    def __init__(self, native: _native.Publisher) -> None:
        self._native = native
        self._warn_when_dropped(native.is_unflushed)

    @property
    def origin(self) -> str:
        """The origin of messages that name none."""
        return self._native.origin()

    @property
    def totals(self) -> Totals:
        """What has become of the messages so far."""
        return self._native.totals()

    @property
    def watermarks(self) -> list[Watermark]:
        """The dedup group's highest ids as of first connecting. A lone source resumes there."""
        return self._native.watermarks()

    @operation
    def publish(
        self,
        topic: str,
        payload: Payload,
        *,
        id: int | None = None,
        time: Moment | None = None,
        origin: str | None = None,
        timeout: Seconds | None = None,
    ) -> None:
        """Buffers a dict, a str or bytes. If it must wait for room and gives up, nothing is sent.

        On a topic that a table owns, it must be a dict that fits that table.
        `id`, `time` and `origin` set the header, in place of the next number, now, and the
        publisher's origin.
        """
        if call := self._native.publish(topic, payload, origin, id, time):
            return self._wait(call, timeout)

    @operation
    def publish_table(
        self,
        table: Any,
        topic: str | None = None,
        *,
        time: str | None = None,
        id: str | None = None,
        timeout: Seconds | None = None,
    ) -> int:
        """Buffers each row of a pandas, Polars, DuckDB or Arrow table, and gives their number.

        `topic` is the name of one of the stream's tables, or has columns in braces, such as
        "TRADE.{sym}". `time` and `id` name the header's columns. A table from `Client.read` has
        its own topics and times. Rows that do not fit the stream's table raise InvalidError once
        all the others are buffered. If this is given up, `totals` says how many rows went.
        """
        options = {"topic": topic, "time": time, "id": id}
        return self._wait(self._native.publish_table(arrow_stream(table), options), timeout)

    @operation
    def flush(self, timeout: Seconds | None = None) -> Totals:
        """Waits until every message published so far is synced to disk."""
        return self._wait(self._native.flush(), timeout)

    def _start_close(self, is_clean: bool) -> Call[Totals]:
        return self._native.close()


class Subscriber(MessageReader[Message, Event]):
    """Gives each matching message of one stream once, in order, through any break.

    Its methods may be called while another thread or task waits for a message.
    """

    def __init__(self, native: tuple[_native.Reader, _native.SubscriberControl]) -> None:
        super().__init__(native[0])
        self._control = native[1]

    @operation
    def pause(self) -> int:
        """Stops delivery until `resume`, and gives the position from which that will go on."""
        return self._wait(self._control.pause())

    @operation
    def resume(self) -> int:
        """Goes on with nothing lost, from the position that it gives."""
        return self._wait(self._control.resume())

    @operation
    def set_filters(self, filters: Filters) -> int:
        """Replaces the filters, and gives the first position to which the new ones apply.

        After a `start` of "snapshot", the last values of the topics that this adds come first.
        """
        return self._wait(self._control.set_filters(as_list(filters)))

    @operation
    def bookmark(self) -> str:
        """The place after the last event. A subscriber with this `start` goes on from there."""
        return self._wait(self._control.bookmark())

    @operation
    def commit(self, bookmark: str | None = None, *, timeout: Seconds | None = None) -> None:
        """Syncs the present place, or an earlier one, under the subscriber's name."""
        return self._wait(self._control.commit(bookmark), timeout)
