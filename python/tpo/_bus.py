"""The bus, certified delivery and fault-tolerant groups, as shared by both APIs."""

from collections.abc import Iterable
from functools import partial
from os import PathLike

from . import _native
from ._base import EXIT_SECONDS, Closable, EventReader, Filters, MessageReader, Payload, as_list
from ._errors import ClosedError, Error, ForkError, make
from ._native import BusMessage, Call, Reader
from ._operations import operation
from ._records import Debt, Expired, GroupEvent, Loss, MemberInfo, NameInUse, Notice
from ._values import Moment, Seconds, duration

BusEvent = BusMessage | Loss | Expired | NameInUse


def fails_to_flush(bus: _native.Bus) -> bool:
    """Only a flush can tell whether the daemon has everything."""
    try:
        bus.flush().within(duration(EXIT_SECONDS)).wait()
    except Error as error:
        return not isinstance(error, ClosedError | ForkError)
    return False


class Bus(Closable[None]):
    """Publishes, requests and replies on the bus, which has no history.

    Publishing only buffers a message, so end with `close`, or use `with`. Subscribers, senders,
    listeners and members have connections of their own, and are closed by themselves.
    """

    def __init__(self, native: _native.Bus) -> None:
        self._native = native
        self._warn_when_dropped(partial(fails_to_flush, native))

    @operation
    def publish(
        self,
        subject: str,
        payload: Payload,
        *,
        id: int | None = None,
        time: Moment | None = None,
        origin: str | None = None,
        timeout: Seconds | None = None,
    ) -> None:
        """Buffers a message, as `Publisher.publish` does."""
        if call := self._native.publish(subject, payload, origin, id, time):
            return self._wait(call, timeout)

    @operation
    def publish_with_reply(
        self, subject: str, payload: Payload, inbox: str, *, timeout: Seconds | None = None
    ) -> None:
        """Buffers a request whose replies go to the inbox with this subject."""
        return self._wait(self._native.publish_with_reply(subject, payload, inbox), timeout)

    @operation
    def reply(self, request: BusMessage, payload: Payload) -> None:
        """Answers a request. It may have any number of replies."""
        if request.reply_subject is None:
            cause = f"the message on {request.subject} is no request; see reply_subject"
            raise make("Invalid", cause)
        return self.publish(request.reply_subject, payload)

    @operation
    def flush(self, timeout: Seconds | None = None) -> None:
        """Waits until the daemon has taken every message published so far."""
        return self._wait(self._native.flush(), timeout)

    @operation
    def request(self, subject: str, payload: Payload, *, timeout: Seconds = 5) -> BusMessage:
        """Gives the first reply. After a TimedOutError, the request may still be acted on.

        If the daemon knows that nobody can answer, this raises NoRespondersError at once.
        """
        return self._wait(self._native.request(subject, payload, duration(timeout)))

    def _request_many(self, subject: str, payload: Payload, *, timeout: Seconds) -> Call[Reader]:
        """Gives the replies as they come, until the timeout."""
        return self._native.request_many(subject, payload, duration(timeout))

    def _subscribe(
        self, filters: Filters = ">", *, queue: str | None = None
    ) -> Call[tuple[Reader, _native.Filters]]:
        """Listens to these filters, which are in effect on return.

        Of all the subscribers with one `queue` name, on any host, one gets each message.
        """
        return self._native.subscribe(as_list(filters), queue)

    def _inbox(self) -> Call[tuple[Reader, _native.InboxSubject]]:
        """Opens an inbox, to whose subject any program that is told it can publish."""
        return self._native.inbox()

    def _certified_sender(
        self,
        name: str,
        *,
        ledger: str | PathLike[str] | None = None,
        listeners: str | Iterable[str] = (),
        time_limit: Seconds | None = None,
        limit_bytes: int | None = None,
    ) -> Call[_native.Sender]:
        """Opens a certified sender. Its name must be the same at each run, and no other's.

        `ledger` is a directory. Without one, what is unconfirmed ends with the program.
        `listeners` are registered ahead of time. `time_limit` is how long a message is worth
        delivering, and `limit_bytes` is the ledger's size at which publishing waits.
        """
        limits = {"time_limit": duration(time_limit), "limit_bytes": limit_bytes}
        settings = {"ledger": ledger, "listeners": as_list(listeners), **limits}
        return self._native.certified_sender(name, settings)

    def _certified_listener(
        self,
        name: str,
        filters: Filters = ">",
        *,
        ledger: str | PathLike[str] | None = None,
        explicit: bool = False,
    ) -> Call[tuple[Reader, _native.Confirmer]]:
        """Opens a certified listener. Its name must be the same at each run, and no other's.

        With a `ledger` directory, no confirmed message comes again after a crash. Asking for a
        message confirms all before it, unless confirmation is `explicit`.
        """
        return self._native.certified_listener(name, as_list(filters), ledger, explicit)

    def _join(
        self,
        group: str,
        *,
        weight: int = 1,
        active_goal: int = 1,
        heartbeat: Seconds | None = None,
        preparation: Seconds | None = None,
        activation: Seconds | None = None,
    ) -> Call[tuple[Reader, _native.Membership]]:
        """Joins a fault-tolerant group, in which the `active_goal` heaviest members are active.

        A member beats every `heartbeat` (0.5 s). When one is silent, its standby prepares after
        `preparation` (1.5 s), and takes over after `activation` (3 s).
        """
        times = {"heartbeat": heartbeat, "preparation": preparation, "activation": activation}
        intervals = {name: duration(seconds) for name, seconds in times.items()}
        return self._native.join(group, {"weight": weight, "active_goal": active_goal, **intervals})

    def _monitor(self, group: str) -> Call[Reader]:
        """Watches a group without joining it."""
        return self._native.monitor(group)

    def _start_close(self, is_clean: bool) -> Call[None]:
        return self._native.close()


class BusSubscriber(MessageReader[BusMessage, BusEvent]):
    """Gives each sender's matching messages once and in order, or a loss where some are missing.

    It must keep reading, since the daemon drops its oldest messages once it is far behind.
    """

    def __init__(self, native: tuple[Reader, _native.Filters]) -> None:
        super().__init__(native[0])
        self._filters = native[1]

    @operation
    def add_filters(self, filters: Filters) -> None:
        """Adds all of these or none. They are in effect on return."""
        return self._wait(self._filters.add(as_list(filters)))

    @operation
    def remove_filters(self, filters: Filters) -> None:
        """Takes these away. Messages that had matched them may still come."""
        return self._wait(self._filters.remove(as_list(filters)))


class Inbox(MessageReader[BusMessage, BusEvent]):
    """Gives the messages that are published to its subject, from any host."""

    def __init__(self, native: tuple[Reader, _native.InboxSubject]) -> None:
        super().__init__(native[0])
        self._subject = native[1]

    @property
    def subject(self) -> str:
        """Its subject, which is new after each loss whose cause is "reconnected"."""
        return self._subject.get()


class Replies(MessageReader[BusMessage, BusEvent]):
    """The replies to one request. They end when its time is up."""


class Sender(Closable[None]):
    """Publishes messages that each registered listener is certain to get, in order."""

    def __init__(self, native: _native.Sender) -> None:
        self._native = native
        self._warn_when_dropped(native.is_unflushed)

    @property
    def debts(self) -> list[Debt]:
        """Each registered listener, and what it has yet to confirm."""
        return self._native.debts()

    @operation
    def publish(
        self,
        subject: str,
        payload: Payload,
        *,
        time: Moment | None = None,
        time_limit: Seconds | None = None,
        timeout: Seconds | None = None,
    ) -> int:
        """Buffers a message for the ledger, waiting for room if need be, and gives its number."""
        result = self._native.publish(subject, payload, time, duration(time_limit))
        return result if isinstance(result, int) else self._wait(result, timeout)

    @operation
    def flush(self, timeout: Seconds | None = None) -> None:
        """Waits until every message published so far is synced in the ledger."""
        return self._wait(self._native.flush(), timeout)

    @operation
    def settled(self, timeout: Seconds | None = None) -> None:
        """Waits until every message has been confirmed by each listener, or has expired."""
        return self._wait(self._native.settled(), timeout)

    @operation
    def add_listener(self, name: str) -> None:
        """Registers a listener for every message from now on, whether or not it is running."""
        return self._wait(self._native.add_listener(name))

    @operation
    def remove_listener(self, name: str) -> bool:
        """Keeps nothing more for a listener, and gives whether it was registered."""
        return self._wait(self._native.remove_listener(name))

    @operation
    def next_notice(self, timeout: Seconds | None = None) -> Notice:
        """Waits for the next thing that happens to a listener, such as an expiry."""
        return self._wait(self._native.next_notice(), timeout)

    def _start_close(self, is_clean: bool) -> Call[None]:
        return self._native.close()


class Listener(MessageReader[BusMessage, BusEvent]):
    """Gets every matching message from each sender that it is registered with, however slowly.

    Closing confirms the last message, unless an exception ends its `with` block. What is not
    confirmed comes again at the next run.
    """

    def __init__(self, native: tuple[Reader, _native.Confirmer]) -> None:
        super().__init__(native[0])
        self._confirmer = native[1]

    @operation
    def confirm(self, message: BusMessage, *, timeout: Seconds | None = None) -> None:
        """Confirms a message and all before it from its sender, and waits until that is synced."""
        return self._wait(self._confirmer.confirm(message), timeout)


class Member(EventReader[GroupEvent]):
    """One program's place in a group. Closing it hands over at once."""

    def __init__(self, native: tuple[Reader, _native.Membership]) -> None:
        super().__init__(native[0])
        self._membership = native[1]

    @property
    def is_active(self) -> bool:
        """Whether it is active now. In a stalled program, this turns false before any event."""
        return self._membership.is_active()

    @operation
    def set_weight(self, weight: int) -> None:
        """Changes its weight, which may make it active or take that away."""
        return self._wait(self._membership.set_weight(weight))


class Monitor(EventReader[list[MemberInfo]]):
    """Gives a group's members, with the best first, whenever they have changed."""
