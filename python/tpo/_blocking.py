"""The blocking API: the shared classes, with `with` and `for` added.

Every wait releases the GIL, and ends on Ctrl-C.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from . import _base, _bus, _client, _streams, _table
from ._bus import BusEvent
from ._errors import make
from ._native import BusMessage, Call, Message
from ._operations import document_opener
from ._records import GroupEvent, MemberInfo, Totals
from ._streams import Event

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")
N = TypeVar("N")
E = TypeVar("E")
M = TypeVar("M")


def opener(
    make: Callable[[N], T], start: Callable[Concatenate[Any, P], Call[N]]
) -> Callable[Concatenate[Any, P], T]:
    """Makes a method that opens a connection with `start`, and wraps it in the class `make`."""

    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return make(start(self, *args, **kwargs).wait())

    return document_opener(method, start, make)


class Context(_base.Closable[T]):
    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._exit_timeout(error) as timeout:
            self._run(self._close(error is None, timeout))


class Events(_base.EventReader[E], Context[None]):
    def events(self) -> Iterator[E]:
        """Every event in turn. A loss is one of them, and is not raised."""
        return iter(self.next_event, None)


class EventIterable(Events[E]):
    def __iter__(self) -> Iterator[E]:
        return self.events()


class MessageIterator(_base.MessageReader[M, E], Events[E]):
    def __iter__(self) -> "Self":
        return self

    def __next__(self) -> M:
        message: M | None = self._reader.next_buffered() or self.next()
        if message is None:
            raise StopIteration
        return message


class Publisher(_streams.Publisher, Context[Totals]): ...


class Subscriber(_streams.Subscriber, MessageIterator[Message, Event]): ...


class Batches(_table.Batches, Context[None]):
    def __iter__(self) -> Iterator[_table.Table]:
        return iter(self.next, None)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Hands the rest to DuckDB, Polars or PyArrow as they ask for it. This needs PyArrow."""
        pyarrow = import_module("pyarrow")

        def first() -> _table.Table:
            if (table := self._peek()) is None:
                raise make("Closed", "these batches have been read; call read_batches again")
            return table

        # DuckDB opens streams only for their schema, so none takes a row before it is read.
        def batches() -> Iterator[object]:
            first()
            for table in self:
                yield from pyarrow.table(table).to_batches()

        schema = pyarrow.table(first()).schema
        return pyarrow.RecordBatchReader.from_batches(schema, batches()).__arrow_c_stream__()

    def _peek(self) -> _table.Table | None:
        self._ahead = self.next()
        return self._ahead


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


class Client(_client.Client):
    publisher = opener(Publisher, _client.Client._publisher)
    subscribe = opener(Subscriber, _client.Client._subscribe)
    read_batches = opener(Batches, _client.Client._read_batches)
    bus = opener(Bus, _client.Client._bus)
