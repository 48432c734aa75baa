"""A client for tpo, a tickerplant and message bus.

    client = tpo.Client()
    with client.publisher("trades") as publisher:
        publisher.publish("TRADE.IBM", {"price": 231.4, "size": 100})
    for message in client.subscribe("trades", "TRADE.>", start="earliest"):
        print(message.topic, message.payload)

`tpo.aio` has the same classes for asyncio.
"""

from . import aio
from ._base import Payload
from ._blocking import (
    Batches,
    Bus,
    BusSubscriber,
    Client,
    Inbox,
    Listener,
    Member,
    Monitor,
    Publisher,
    Replies,
    Sender,
    Subscriber,
)
from ._bus import BusEvent
from ._errors import (
    ClosedError,
    DeniedError,
    EncodeError,
    Error,
    ForkError,
    InvalidError,
    LossError,
    Missing,
    NodeError,
    NoRespondersError,
    TimedOutError,
    UnavailableError,
    UnflushedWarning,
)
from ._native import BusMessage, Message, __version__, topic, topic_filter
from ._records import (
    Activate,
    CaughtUp,
    Day,
    Deactivate,
    Debt,
    Disagreement,
    Expired,
    Gap,
    GroupEvent,
    HeldUp,
    Loss,
    MemberInfo,
    NameInUse,
    Notice,
    Prepare,
    PublisherInfo,
    Registered,
    Reset,
    Roll,
    Schema,
    Topic,
    Totals,
    Watermark,
)
from ._streams import Event
from ._table import Table
from ._tagged import Timespan
from ._values import Timestamp

__all__ = [
    "Activate",
    "Batches",
    "Bus",
    "BusEvent",
    "BusMessage",
    "BusSubscriber",
    "CaughtUp",
    "Client",
    "ClosedError",
    "Day",
    "Deactivate",
    "Debt",
    "DeniedError",
    "Disagreement",
    "EncodeError",
    "Error",
    "Event",
    "Expired",
    "ForkError",
    "Gap",
    "GroupEvent",
    "HeldUp",
    "Inbox",
    "InvalidError",
    "Listener",
    "Loss",
    "LossError",
    "Member",
    "MemberInfo",
    "Message",
    "Missing",
    "Monitor",
    "NameInUse",
    "NoRespondersError",
    "NodeError",
    "Notice",
    "Payload",
    "Prepare",
    "Publisher",
    "PublisherInfo",
    "Registered",
    "Replies",
    "Reset",
    "Roll",
    "Schema",
    "Sender",
    "Subscriber",
    "Table",
    "TimedOutError",
    "Timespan",
    "Timestamp",
    "Topic",
    "Totals",
    "UnavailableError",
    "UnflushedWarning",
    "Watermark",
    "__version__",
    "aio",
    "topic",
    "topic_filter",
]

# Tracebacks and pickles then name no private module.
for _class in map(globals().get, __all__):
    if isinstance(_class, type) and _class.__module__ in ("tpo._errors", "tpo._records"):
        _class.__module__ = __name__
