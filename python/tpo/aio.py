"""The asyncio form: the classes of `tpo`, with coroutines where those would block.

Any call can be cancelled. A cancelled read has taken no message, and a cancelled `publish` has
not published. Events, messages and exceptions are those of `tpo` itself.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from . import _bus, _calls, _client, _streams
from ._bus import BusEvent, reply_subject
from ._calls import Payload, countdown
from ._native import BusMessage, Call, Message
from ._records import GroupEvent, MemberInfo, Totals
from ._streams import Event
from ._table import Table
from ._values import Moment, Seconds, duration

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "Bus",
    "BusSubscriber",
    "Client",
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
S = TypeVar("S")
T = TypeVar("T")
N = TypeVar("N")
E = TypeVar("E")
M = TypeVar("M")
C = TypeVar("C", bound="Closable[Any]")

# A backlog never has to wait, so after this many messages the loop is given a turn all the same.
MESSAGES_A_TURN = 512


async def finish(call: Call[T]) -> T:
    """The result is made within this task's own step, so cancelling cannot come between."""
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


def making(
    make: Callable[[N], T], start: Callable[Concatenate[S, P], Call[N]]
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    async def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return make(await finish(start(self, *args, **kwargs)))

    return _calls.publicize(method, start, make)


def waiting(
    start: Callable[Concatenate[S, P], Call[T]],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    return making(lambda result: result, start)


class Opening(Awaitable[C]):
    """A connection on its way. Either await it, or use it in `async with`."""

    def __init__(self, connect: Callable[[], Coroutine[Any, Any, C]]) -> None:
        self._connect = connect

    def __await__(self) -> Generator[Any, None, C]:
        return self._connect().__await__()

    async def __aenter__(self) -> C:
        self._opened = await self
        return self._opened

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self._opened.__aexit__(kind, error, trace)


def opening(
    make: Callable[[N], C], start: Callable[Concatenate[S, P], Call[N]]
) -> Callable[Concatenate[S, P], Opening[C]]:
    connect = making(make, start)

    def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> Opening[C]:
        return Opening(lambda: connect(self, *args, **kwargs))

    return _calls.publicize(method, start, make)


class Closable(_calls.Closable, Generic[T]):
    _messages = 0

    async def close(self, timeout: Seconds | None = None) -> T:
        """Waits for whatever is in flight, and disconnects. A loop over it then ends."""
        return await self._close(True, timeout)

    async def _close(self, is_clean: bool, timeout: Seconds | None) -> T:
        with self._ending():
            result: T = await finish(self._end(is_clean).within(duration(timeout)))
        return result

    def _owes_a_turn(self) -> bool:
        self._messages += 1
        return self._messages % MESSAGES_A_TURN == 0

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._leaving(error) as timeout:
            await self._close(error is None, timeout)


class Events(_calls.Reading[E], Closable[None]):
    async def next_event(self, timeout: Seconds | None = None) -> E | None:
        """The next event of any kind, or None at the end. A timeout loses nothing."""
        if self._owes_a_turn():
            await asyncio.sleep(0)
        event: E | None = self._reader.at_hand()
        return event or await finish(self._next_event(timeout))

    def events(self) -> AsyncIterator[E]:
        """Every event in turn. A loss is one of them, and is not raised."""
        return Each(self.next_event)


class Each(AsyncIterator[T]):
    """Unlike a generator, this can go on after an exception or a cancellation."""

    def __init__(self, take: Callable[[], Awaitable[T | None]]) -> None:
        self._take = take

    async def __anext__(self) -> T:
        item = await self._take()
        if item is None:
            raise StopAsyncIteration
        return item


class Messages(Events[E], Generic[M, E]):
    async def next(self, timeout: Seconds | None = None) -> M | None:
        """The next message, or None at the end. A loss raises LossError, and reading can go on."""
        left = countdown(timeout)
        while True:
            event: Any = await self.next_event(left())
            if _calls.is_answer(event):
                message: M | None = event
                return message

    def __aiter__(self) -> "Self":
        return self

    async def __anext__(self) -> M:
        if self._owes_a_turn():
            await asyncio.sleep(0)
        message: M | None = self._reader.at_hand() or await self.next()
        if message is None:
            raise StopAsyncIteration
        return message


class Publisher(_streams.Publisher, Closable[Totals]):
    __doc__ = _streams.Publisher.__doc__

    async def publish(
        self,
        topic: str,
        payload: Payload,
        *,
        id: int | None = None,
        time: Moment | None = None,
        origin: str | None = None,
        timeout: Seconds | None = None,
    ) -> None:
        """Buffers a message, as `tpo.Publisher.publish` does."""
        if self._owes_a_turn():
            await asyncio.sleep(0)
        if call := self._native.publish(topic, payload, origin, id, time):
            await finish(call.within(duration(timeout)))

    publish_table = waiting(_streams.Publisher._publish_table)
    flush = waiting(_streams.Publisher._flush)


class Subscriber(_streams.Subscriber, Messages[Message, Event]):
    __doc__ = _streams.Subscriber.__doc__

    pause = waiting(_streams.Subscriber._pause)
    resume = waiting(_streams.Subscriber._resume)
    set_filters = waiting(_streams.Subscriber._set_filters)
    bookmark = waiting(_streams.Subscriber._bookmark)
    commit = waiting(_streams.Subscriber._commit)


class BusSubscriber(_bus.BusSubscriber, Messages[BusMessage, BusEvent]):
    __doc__ = _bus.BusSubscriber.__doc__

    add_filters = waiting(_bus.BusSubscriber._add_filters)
    remove_filters = waiting(_bus.BusSubscriber._remove_filters)


class Replies(Messages[BusMessage, BusEvent]):
    """The replies to one request. They end when its time is up."""


class Sender(_bus.Sender, Closable[None]):
    __doc__ = _bus.Sender.__doc__

    async def publish(
        self,
        subject: str,
        payload: Payload,
        *,
        time: Moment | None = None,
        time_limit: Seconds | None = None,
        timeout: Seconds | None = None,
    ) -> int:
        """Buffers a message for the ledger, waiting for room if need be, and gives its number."""
        if self._owes_a_turn():
            await asyncio.sleep(0)
        result = self._native.publish(subject, payload, time, duration(time_limit))
        return result if isinstance(result, int) else await finish(result.within(duration(timeout)))

    flush = waiting(_bus.Sender._flush)
    settled = waiting(_bus.Sender._settled)
    add_listener = waiting(_bus.Sender._add_listener)
    remove_listener = waiting(_bus.Sender._remove_listener)
    next_notice = waiting(_bus.Sender._next_notice)


class Listener(_bus.Listener, Messages[BusMessage, BusEvent]):
    __doc__ = _bus.Listener.__doc__

    confirm = waiting(_bus.Listener._confirm)


class Member(_bus.Member, Events[GroupEvent]):
    __doc__ = _bus.Member.__doc__

    set_weight = waiting(_bus.Member._set_weight)

    def __aiter__(self) -> AsyncIterator[GroupEvent]:
        return self.events()


class Monitor(Events[list[MemberInfo]]):
    """Gives a group's members, with the best first, whenever they have changed."""

    def __aiter__(self) -> AsyncIterator[list[MemberInfo]]:
        return self.events()


class Bus(_bus.Bus, Closable[None]):
    __doc__ = _bus.Bus.__doc__

    async def publish(
        self,
        subject: str,
        payload: Payload,
        *,
        id: int | None = None,
        time: Moment | None = None,
        origin: str | None = None,
        timeout: Seconds | None = None,
    ) -> None:
        """Buffers a message, as `tpo.Publisher.publish` does."""
        if self._owes_a_turn():
            await asyncio.sleep(0)
        if call := self._native.publish(subject, payload, origin, id, time):
            await finish(call.within(duration(timeout)))

    async def reply(self, request: BusMessage, payload: Payload) -> None:
        """Answers a request. It may have any number of replies."""
        await self.publish(reply_subject(request), payload)

    flush = waiting(_bus.Bus._flush)
    request = waiting(_bus.Bus._request)
    request_many = opening(Replies, _bus.Bus._request_many)
    subscribe = opening(BusSubscriber, _bus.Bus._subscribe)
    certified_sender = opening(Sender, _bus.Bus._certified_sender)
    certified_listener = opening(Listener, _bus.Bus._certified_listener)
    join = opening(Member, _bus.Bus._join)
    monitor = opening(Monitor, _bus.Bus._monitor)


class Client(_client.Client):
    __doc__ = _client.Client.__doc__

    publisher = opening(Publisher, _client.Client._publisher)
    subscribe = opening(Subscriber, _client.Client._subscribe)
    read = making(Table, _client.Client._read)
    bus = opening(Bus, _client.Client._bus)
