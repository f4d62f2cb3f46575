"""What concerns the whole process: warnings, signals, forks and the exit."""

import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import partial

from . import _native

logger = logging.getLogger("nearwire")


def log_warning(text: str) -> None:
    """Logs one of the runtime's warnings."""
    logger.warning("%s", text)


def handles_signals() -> bool:
    """Whether Python runs signal handlers on this thread."""
    return threading.get_ident() == threading.main_thread().ident


def describe_failure(error: BaseException) -> str:
    """What other workers are told of an exception that has ended one."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()


def _before_exit() -> None:
    # Workers stay open, since other exit handlers may still use them.
    uncaught = getattr(sys, "last_value", None)
    # A prompt and a test runner note exceptions that they have survived.
    has_failed = uncaught is not None and not hasattr(sys, "ps1") and _has_left_main(uncaught)
    _native.note_exit(describe_failure(uncaught) if uncaught and has_failed else None)


def _has_left_main(error: BaseException) -> bool:
    """Whether the exception has passed through the program's outermost frame."""
    return error.__traceback__ is not None and error.__traceback__.tb_frame.f_back is None


def _after_thread_has_raised(
    earlier_hook: Callable[[threading.ExceptHookArgs], object], raised: threading.ExceptHookArgs
) -> None:
    # Otherwise another thread's receive would finish a queue's message that this one has failed at.
    if raised.exc_type is not SystemExit:
        _native.Owner.fail_this_thread()
    earlier_hook(raised)


def install_hooks() -> None:
    """Runs once, at the import."""
    atexit.register(_before_exit)
    threading.excepthook = partial(_after_thread_has_raised, threading.excepthook)
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=_native.after_fork,
        after_in_child=_native.after_fork,
    )
