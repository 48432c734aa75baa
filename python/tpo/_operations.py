"""Lets each method be written once, and serve both the blocking and the asyncio API.

A method that may wait is marked with `@operation`, and ends by returning `self._wait(call)` or, if
it needs several calls, `self._run(coroutine)`. In a blocking class those return the result, so the
method is used as it is. In an asyncio class they return a coroutine, and `tpo.aio` wraps the method
in a coroutine function that awaits it.
"""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from ._native import Call
from ._values import Seconds, duration

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])


class Waiter:
    """The base of every class that has operations. It blocks, unless `AsyncWaiter` is mixed in."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = cls.__doc__ or cls.__bases__[0].__doc__

    async def _finish(self, call: Call[T]) -> T:
        return call.wait()

    def _wait(self, call: Call[T], timeout: Seconds | None = None) -> T:
        return self._run(self._finish(call.within(duration(timeout))))

    def _run(self, steps: Coroutine[Any, Any, T]) -> T:
        """The blocking `_finish` never suspends, so one `send` runs the coroutine to its end."""
        try:
            steps.send(None)
        except StopIteration as end:
            return cast(T, end.value)
        raise AssertionError("a blocking operation was suspended")


class AsyncWaiter(Waiter):
    def _run(self, steps: Coroutine[Any, Any, T]) -> T:
        return cast(T, steps)


class Operation(Protocol[P, T_co]):
    """Tells type checkers that a method returns a coroutine in the asyncio classes alone."""

    @overload
    def __get__(self, obj: None, owner: Any, /) -> Callable[Concatenate[Any, P], Any]: ...
    @overload
    def __get__(
        self, obj: AsyncWaiter, owner: Any, /
    ) -> Callable[P, Coroutine[Any, Any, T_co]]: ...
    @overload
    def __get__(self, obj: Waiter, owner: Any, /) -> Callable[P, T_co]: ...


def operation(method: Callable[Concatenate[Any, P], T]) -> Operation[P, T]:
    vars(method)["is_operation"] = True
    return cast("Operation[P, T]", method)


def document_opener(method: F, start: Callable[..., object], result: object) -> F:
    """Gives `method` the name, docstring and arguments of the private `start`, for `help`."""
    start.__qualname__ = method.__qualname__ = start.__qualname__.replace("._", ".")
    method.__name__, method.__doc__ = start.__name__.lstrip("_"), start.__doc__
    vars(method)["__signature__"] = inspect.signature(start).replace(return_annotation=result)
    return method
