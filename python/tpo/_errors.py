"""The package's exceptions, grouped by what the caller should do about them."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Missing:
    """Any event that means that messages are, or may be, missing. A plain loop raises on these."""

    description: str = field(repr=False)


class Error(Exception):
    """Anything that tpo raises."""

    kind: str = ""
    """The cause more exactly, such as "too_large" or "unknown_stream"."""
    unknown: int = 0
    """How many of a publisher's latest messages may or may not be in the log."""
    not_written: int = 0
    """How many after those are certainly not, and can safely be published again."""


class InvalidError(Error, ValueError):
    """An argument or a message is at fault. Correct it. The connection goes on."""


class EncodeError(InvalidError, TypeError):
    """No field can hold a value. The message names the field."""


class UnavailableError(Error, ConnectionError):
    """A node is away, or there is no room just now. Try again later."""


class TimedOutError(UnavailableError, TimeoutError):
    """A timeout has passed. Wait again, or connect again if it was the connection's own."""


class NoRespondersError(TimedOutError):
    """Nothing subscribes to a request's subject, so nobody has acted on it."""


class DeniedError(Error, PermissionError):
    """The token, its grants or the node's certificate will not do. Trying again is no use."""


class NodeError(Error):
    """The node lacks the stream or the bus, or refuses. Have its operator see to the cause."""


class LossError(Error):
    """Messages are missing. Rebuild what rests on them. Reading or publishing can go on."""

    event: Missing | None = None
    """What is missing. The errors of a publisher, of an archive and of a snapshot have none."""


class ClosedError(Error):
    """It has been closed. Open another."""


class ForkError(Error, RuntimeError):
    """It belongs to the parent of this process. Make a new Client."""


class UnflushedWarning(RuntimeWarning):
    """Something was dropped while it held messages, which may now be lost."""


_CLASSES: dict[str, type[Error]] = {
    "invalid": InvalidError,
    "too_large": InvalidError,
    "unencodable": EncodeError,
    "full": UnavailableError,
    "unreachable": UnavailableError,
    "disconnected": UnavailableError,
    "timed_out": TimedOutError,
    "no_responders": NoRespondersError,
    "denied": DeniedError,
    "loss": LossError,
    "lost": LossError,
    "log_replaced": LossError,
    "dropped": LossError,
    "closed": ClosedError,
    "forked": ForkError,
}


def make(kind: str, message: str, unknown: int = 0, not_written: int = 0) -> Error:
    """Creates the exception for an error `kind`, which is spelled as in Rust."""
    kind = re.sub("(?<=.)([A-Z])", r"_\1", kind).lower()
    error = _CLASSES.get(kind, NodeError)(message)
    kind = "timed_out" if kind == "no_responders" else kind
    error.kind, error.unknown, error.not_written = kind, unknown, not_written
    return error


def loss(event: Missing) -> LossError:
    error = LossError(f"{type(event).__name__}: {event.description}")
    error.kind, error.event = "loss", event
    return error
