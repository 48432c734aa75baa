"""The asyncio API: the classes of `tpo`, with coroutines where those would block.

Any call can be cancelled. A cancelled read has taken no message, and a cancelled `publish` has
not published. Events, messages and exceptions are those of `tpo` itself.
"""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from . import _base, _bus, _client, _streams, _table
from ._bus import BusEvent
from ._native import BusMessage, Call, Message
from ._operations import AsyncWaiter, document_opener
from ._records import GroupEvent, MemberInfo, Totals
from ._streams import Event

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "Batches",
    "Bus",
    "BusSubscriber",
    "Client",
    "Inbox",
    "Listener",
    "Member",
    "Monitor",
    "Opening",
    "Publisher",
    "Replies",
    "Sender",
    "Subscriber",
]

P = ParamSpec("P")
T = TypeVar("T")
N = TypeVar("N")
E = TypeVar("E")
M = TypeVar("M")
C = TypeVar("C", bound="Context[Any]")

# Reading a backlog never waits, so it yields to the event loop after this many messages.
MESSAGES_A_TURN = 512


def as_coroutine(operation: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(operation)
    async def method(self: "Async", /, *args: Any, **kwargs: Any) -> Any:
        self._calls += 1
        if not self._calls % MESSAGES_A_TURN:
            await asyncio.sleep(0)
        result = operation(self, *args, **kwargs)
        return await result if type(result) is CoroutineType else result

    return method


class Async(AsyncWaiter):
    _calls = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if hasattr(method, "is_operation") and not inspect.iscoroutinefunction(method):
                setattr(cls, name, as_coroutine(method))

    async def _finish(self, call: Call[T]) -> T:
        """Polls a call in this task, so that a cancellation cannot lose its result."""
        loop = asyncio.get_running_loop()
        try:
            while (result := call.poll()) is None:
                woken, descriptor, left = asyncio.Event(), call.fileno(), call.seconds_left()
                timer = loop.call_later(left, woken.set)
                loop.add_reader(descriptor, woken.set)
                try:
                    await woken.wait()
                finally:
                    loop.remove_reader(descriptor)
                    timer.cancel()
            return result[0]
        finally:
            call.cancel()


class Opening(Awaitable[C]):
    """A connection that is yet to be opened. Either await it, or use it in `async with`."""

    def __init__(self, connect: Callable[[], Coroutine[Any, Any, C]]) -> None:
        self._connect = connect

    def __await__(self) -> Generator[Any, None, C]:
        return self._connect().__await__()

    async def __aenter__(self) -> C:
        self._opened = await self
        return self._opened

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self._opened.__aexit__(kind, error, trace)


def opener(
    make: Callable[[N], C], start: Callable[Concatenate[Any, P], Call[N]]
) -> Callable[Concatenate[Any, P], Opening[C]]:
    """Makes a method that opens a connection with `start`, and wraps it in the class `make`."""

    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Opening[C]:
        async def connect() -> C:
            return make(await self._finish(start(self, *args, **kwargs)))

        return Opening(connect)

    return document_opener(method, start, make)


class Context(_base.Closable[T], Async):
    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._exit_timeout(error) as timeout:
            await self._close(error is None, timeout)


class EventIterator(AsyncIterator[E]):
    """Unlike a generator, this can go on after an exception or a cancellation."""

    def __init__(self, source: "Events[E]") -> None:
        self._source = source

    async def __anext__(self) -> E:
        event = await self._source.next_event()
        if event is None:
            raise StopAsyncIteration
        return event


class Events(_base.EventReader[E], Context[None]):
    def events(self) -> AsyncIterator[E]:
        """Every event in turn. A loss is one of them, and is not raised."""
        return EventIterator(self)


class EventIterable(Events[E]):
    def __aiter__(self) -> AsyncIterator[E]:
        return self.events()


class MessageIterator(_base.MessageReader[M, E], Events[E]):
    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> M:
        self._calls += 1
        if not self._calls % MESSAGES_A_TURN:
            await asyncio.sleep(0)
        message: M | None = self._reader.next_buffered() or await self.next()
        if message is None:
            raise StopAsyncIteration
        return message


class Publisher(_streams.Publisher, Context[Totals]): ...


class Subscriber(_streams.Subscriber, MessageIterator[Message, Event]): ...


class Batches(_table.Batches, Context[None]):
    async def __aiter__(self) -> AsyncIterator[_table.Table]:
        while (table := await self.next()) is not None:
            yield table


class BusSubscriber(_bus.BusSubscriber, MessageIterator[BusMessage, BusEvent]): ...


class Inbox(_bus.Inbox, MessageIterator[BusMessage, BusEvent]): ...


class Replies(_bus.Replies, MessageIterator[BusMessage, BusEvent]): ...


class Sender(_bus.Sender, Context[None]): ...


class Listener(_bus.Listener, MessageIterator[BusMessage, BusEvent]): ...


class Member(_bus.Member, EventIterable[GroupEvent]): ...


class Monitor(_bus.Monitor, EventIterable[list[MemberInfo]]): ...


class Bus(_bus.Bus, Context[None]):
    request_many = opener(Replies, _bus.Bus._request_many)
    subscribe = opener(BusSubscriber, _bus.Bus._subscribe)
    inbox = opener(Inbox, _bus.Bus._inbox)
    certified_sender = opener(Sender, _bus.Bus._certified_sender)
    certified_listener = opener(Listener, _bus.Bus._certified_listener)
    join = opener(Member, _bus.Bus._join)
    monitor = opener(Monitor, _bus.Bus._monitor)


class Client(_client.Client, Async):
    publisher = opener(Publisher, _client.Client._publisher)
    subscribe = opener(Subscriber, _client.Client._subscribe)
    read_batches = opener(Batches, _client.Client._read_batches)
    bus = opener(Bus, _client.Client._bus)
