"""The dataclasses for events and results. Their fields are keyword-only, so more can be added."""

import datetime
from dataclasses import dataclass, field, fields

from ._errors import Missing
from ._values import Timestamp


@dataclass(frozen=True, kw_only=True)
class Totals:
    """What has become of a publisher's messages so far."""

    published: int
    acknowledged: int
    """How many are synced to disk. These are always the earliest."""
    stored: int
    """How many of those were new to the log."""
    duplicates: int
    late: int
    """How many of the stored ones filled ids that the dedup group had skipped."""
    unverifiable: int
    """How many were dropped at ids so old that the group cannot tell whether it had them."""
    acknowledged_id: int | None
    """The id of the last one acknowledged. A source that restarts goes on after this."""
    position: int | None
    """The position of the last one stored."""
    dropped: int
    """How many were buffered with no connection, and then did not fit the stream's tables."""


@dataclass(frozen=True, kw_only=True)
class Schema:
    """One table of a stream."""

    name: str
    topic: str
    """The template of its topics, such as "trade.{sym}"."""
    columns: dict[str, str]
    """Each column's type, such as "decimal(18,4)", in order."""


@dataclass(frozen=True, kw_only=True)
class Day:
    """What lies between two rolls. The open day has no `date`. An empty one ends before `first`."""

    date: datetime.date | None
    first: int
    last: int
    is_archived: bool
    is_in_log: bool
    """Whether the log still has it."""


@dataclass(frozen=True, kw_only=True)
class PublisherInfo:
    """Who published a message. Release 0.1 recorded no `label` or `address`."""

    label: str | None
    address: str | None
    user: str | None
    group: str | None


@dataclass(frozen=True, kw_only=True)
class Topic:
    """A topic that has `messages` in the log. `position` and `time` are those of its last value."""

    name: str
    messages: int
    position: int
    time: Timestamp


@dataclass(frozen=True, kw_only=True)
class Watermark:
    """The highest id that a dedup group has stored from one origin, or one of its topics."""

    origin: str
    topic: str | None
    id: int
    updated: Timestamp


@dataclass(frozen=True, kw_only=True)
class CaughtUp:
    """The replay has ended, and what follows is live. It comes again after any later replay."""


@dataclass(frozen=True, kw_only=True)
class Roll:
    """A day has ended. `next` is the new day's first position.

    A roll by hand has no `date`, unless the stream has a kdb+ gateway. It still has a `day`, under
    which `Client.days` lists what it ended.
    """

    number: int
    date: str | None
    next: int
    time: Timestamp
    day: datetime.date | None


@dataclass(frozen=True, kw_only=True)
class Gap(Missing):
    """The positions from `first` to `last` are no longer in the log."""

    first: int
    last: int


@dataclass(frozen=True, kw_only=True)
class Reset(Missing):
    """The log was wiped or restored. What was seen from `next` on may be gone, or be different."""

    next: int
    reason: str


@dataclass(frozen=True, kw_only=True)
class Loss(Missing):
    """Messages of the bus will never come."""

    cause: str
    """One of "network", "slow_consumer", "reconnected", "unregistered", "queue" and
    "unconverted"."""
    count: int | None
    sender: str | None


@dataclass(frozen=True, kw_only=True)
class Expired(Missing):
    """Certified messages passed their time limit before a listener confirmed them."""

    sender: str
    listener: str
    first: int
    last: int
    count: int


@dataclass(frozen=True, kw_only=True)
class NameInUse(Missing):
    """Another running program has the same certified name."""

    description: str = field(default="another program has this certified name", repr=False)


@dataclass(frozen=True, kw_only=True)
class Registered:
    """A listener has seen a certified message, and will get all that follow."""

    listener: str


@dataclass(frozen=True, kw_only=True)
class HeldUp:
    """Publishing waits for this listener, since the ledger is at its limit."""

    listener: str


@dataclass(frozen=True, kw_only=True)
class Debt:
    """What a listener has yet to confirm: so many `messages`, from number `next`."""

    listener: str
    next: int
    messages: int
    is_present: bool


@dataclass(frozen=True, kw_only=True)
class Prepare:
    """Get ready, as this member may soon be active."""


@dataclass(frozen=True, kw_only=True)
class Activate:
    """Start work."""


@dataclass(frozen=True, kw_only=True)
class Deactivate:
    """Stop work. The member that takes over waits until the next event is asked for."""


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """A member has another `active_goal`, so the group may have too many active or too few."""

    member: str
    active_goal: int


@dataclass(frozen=True, kw_only=True)
class MemberInfo:
    """A group's member, as a monitor sees it."""

    id: int
    label: str
    weight: int
    is_active: bool


Notice = Registered | Expired | HeldUp | NameInUse
GroupEvent = Prepare | Activate | Deactivate | Disagreement


def make(name: str, values: tuple[object, ...]) -> object:
    """The extension module calls this, with the fields in the order above."""
    kind = globals()[name]
    return kind(**{it.name: value for it, value in zip(fields(kind), values, strict=False)})
