"""A class whose methods handle a worker's messages, as an actor's do."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ._errors import Error, Gone, Notice, Refused, TimedOut, ends_iteration
from ._process import describe_failure, logger

if TYPE_CHECKING:
    from ._native import Message
    from ._worker import Worker

F = TypeVar("F", bound=Callable[..., Any])


def action(name: str) -> Callable[[F], F]:
    """Marks a method of a `Handler` as the one for messages with this action."""
    if not isinstance(name, str):
        raise TypeError('give the action by its name: write @nearwire.action("name")')

    def mark(method: F) -> F:
        vars(method).setdefault("_nearwire_actions", []).append(name)
        return method

    return mark


class Handler:
    """State with methods that handle messages, one at a time. `Worker.serve` runs one.

    What a method returns is the reply, if the message is a call: a payload, or a NumPy array, which
    the caller finds in `arrays`. It may instead call `Message.reply` itself, or `Message.hold` to
    reply later. Raising Refused refuses the call, and any other exception also ends the serving.
    Under `Worker.serve_async`, methods may be async.
    """

    #: The worker that serves the handler.
    worker: Worker
    #: After so many seconds with no message, `timed_out` is called.
    idle_timeout: float | None = None

    _method_names: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._method_names = {
            name: method_name
            for base in reversed(cls.__mro__)
            for method_name, method in vars(base).items()
            for name in getattr(method, "_nearwire_actions", ())
        }

    def init(self) -> Any:
        """Runs before the first message. Subscribe and monitor here."""

    def receive(self, message: Message) -> Any:
        """Handles a message whose action has no method of its own. By default it refuses."""
        raise Refused(f"{type(self).__name__} has no action {message.action!r}")

    def notice(self, notice: Notice) -> Any:
        """Handles an Ending, or another notice if the worker raises those. By default it logs."""
        logger.warning("%s", notice)

    def timed_out(self) -> Any:
        """Runs when no message has come for `idle_timeout` seconds."""

    def terminate(self, error: BaseException | None) -> Any:
        """Runs last, with the exception that ends the serving, or None."""


def _method_for(handler: Handler, message: Message) -> Callable[[Message], Any]:
    name = handler._method_names.get(message.action, "receive")
    method: Callable[[Message], Any] = getattr(handler, name)
    return method


@contextlib.contextmanager
def _answering(message: Message) -> Iterator[None]:
    """Tells a caller of its handler's exception. Only Refused lets the serving go on."""
    try:
        yield
    except Exception as error:
        # One that has a worker came of the handler's own call to that worker.
        is_refusal = isinstance(error, Refused) and error.worker is None
        if message._needs_answer:
            with contextlib.suppress(Error):
                message.refuse(str(error) if is_refusal else describe_failure(error))
        elif is_refusal:
            logger.warning("refused a message from %r: %s", message.sender, error)
        if not is_refusal:
            raise


#: A caller that has ended or given up is no fault of its handler.
_CALLER_HAS_LEFT = contextlib.suppress(Gone, TimedOut)


def _reply_arguments(result: Any) -> dict[str, Any]:
    # As a payload, an array would lose its shape and its dtype.
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(result, numpy.ndarray):
        return {"arrays": [result]}
    return {"payload": result}


def _bind(worker: Worker, handler: Handler) -> None:
    if not isinstance(handler, Handler):
        raise TypeError(f"a worker serves an instance of a Handler class, not {handler!r}")
    handler.worker = worker


def _plain(result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("a handler with async methods needs `await worker.serve_async(handler)`")
    return result


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def serve(worker: Worker, handler: Handler) -> None:
    """The loop of `Worker.serve`."""
    _bind(worker, handler)
    _plain(handler.init())
    try:
        while _serve_one(worker, handler):
            pass
    except BaseException as error:
        _plain(handler.terminate(error))
        raise
    _plain(handler.terminate(None))


def _serve_one(worker: Worker, handler: Handler) -> bool:
    """Gives False when the serving is over."""
    try:
        message = worker.recv(handler.idle_timeout)
    except Error as error:
        if ends_iteration(error):
            return False
        _plain(_tell_handler(handler, error))
        return True
    with _answering(message):
        reply = _plain(_method_for(handler, message)(message))
        if message._needs_answer:
            with _CALLER_HAS_LEFT:
                message.reply(**_reply_arguments(reply))
    return True


def _tell_handler(handler: Handler, error: Error) -> Any:
    """Passes on what a receive has raised, or raises it again if the handler cannot go on."""
    if isinstance(error, TimedOut):
        return handler.timed_out()
    if isinstance(error, Notice):
        return handler.notice(error)
    raise error


async def serve_async(worker: Worker, handler: Handler) -> None:
    """The loop of `Worker.serve_async`."""
    _bind(worker, handler)
    await _awaited(handler.init())
    try:
        while await _serve_one_async(worker, handler):
            pass
    except BaseException as error:
        await _awaited(handler.terminate(error))
        raise
    await _awaited(handler.terminate(None))


async def _serve_one_async(worker: Worker, handler: Handler) -> bool:
    """Gives False when the serving is over."""
    try:
        message = await worker.recv_async(handler.idle_timeout)
    except Error as error:
        if ends_iteration(error):
            return False
        await _awaited(_tell_handler(handler, error))
        return True
    with _answering(message):
        reply = await _awaited(_method_for(handler, message)(message))
        if message._needs_answer:
            with _CALLER_HAS_LEFT:
                await message.reply_async(**_reply_arguments(reply))
    return True
