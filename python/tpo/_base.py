"""The base classes that close a connection and read its events, in both APIs."""

import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from . import _native
from ._errors import Error, Missing, UnflushedWarning, loss
from ._native import Call
from ._operations import Waiter, operation
from ._records import CaughtUp, Roll
from ._values import Seconds, duration

E = TypeVar("E")
M = TypeVar("M")
T = TypeVar("T")

Payload = Mapping[str, Any] | str | bytes | bytearray | memoryview
Filters = str | Iterable[str]

# How long closing may wait once the program has been interrupted or cancelled.
EXIT_SECONDS = 2.0


def as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def warn_if(is_unflushed: Callable[[], bool], name: str) -> None:
    if is_unflushed():
        text = f"a tpo {name} was dropped with messages in flight; close it first"
        warnings.warn(text, UnflushedWarning, stacklevel=3)


class Closable(Waiter, Generic[T]):
    _drop_warning: "weakref.finalize[..., Closable[T]] | None" = None

    @operation
    def close(self, timeout: Seconds | None = None) -> T:
        """Waits for whatever is in flight, and disconnects. A loop over it then ends."""
        return self._run(self._close(True, timeout))

    def _start_close(self, is_clean: bool) -> Call[T]:
        """`is_clean` is false if an exception is ending the `with` block."""
        raise NotImplementedError

    async def _close(self, is_clean: bool, timeout: Seconds | None) -> T:
        try:
            return await self._finish(self._start_close(is_clean).within(duration(timeout)))
        except Error as error:
            # The error has counted what was lost, so there is nothing left to warn of.
            if self._drop_warning and error.unknown + error.not_written:
                self._drop_warning.detach()
            raise

    def _warn_when_dropped(self, is_unflushed: Callable[[], bool]) -> None:
        """The warning is also given at the program's exit."""
        self._drop_warning = weakref.finalize(self, warn_if, is_unflushed, type(self).__name__)

    @contextmanager
    def _exit_timeout(self, error: BaseException | None) -> Iterator[float | None]:
        """Yields the timeout for closing, which must not delay or hide Ctrl-C or a cancellation."""
        if error is None or isinstance(error, Exception):
            yield None
            return
        try:
            yield EXIT_SECONDS
        except Error as failure:
            warnings.warn(f"closing failed: {failure}", UnflushedWarning, stacklevel=4)


class EventReader(Closable[None], Generic[E]):
    def __init__(self, reader: _native.Reader) -> None:
        self._reader = reader

    @operation
    def next_event(self, timeout: Seconds | None = None) -> E | None:
        """The next event of any kind, or None at the end. A timeout loses nothing."""
        event: E | None = self._reader.next_buffered() or self._wait(self._reader.next(), timeout)
        return event

    def _start_close(self, is_clean: bool) -> Call[None]:
        return self._reader.close(is_clean)


class MessageReader(EventReader[E], Generic[M, E]):
    @operation
    def next(self, timeout: Seconds | None = None) -> M | None:
        """The next message, or None at the end. A loss raises LossError, and reading can go on."""
        message: M | None = self._reader.next_buffered() or self._run(self._next_message(timeout))
        return message

    async def _next_message(self, timeout: Seconds | None) -> Any:
        limit, began = duration(timeout), time.monotonic()
        while True:
            left = limit and duration(limit.total_seconds() - (time.monotonic() - began))
            event = await self._finish(self._reader.next().within(left))
            if isinstance(event, Missing):
                raise loss(event)
            if not isinstance(event, CaughtUp | Roll):
                return event
