"""Messages between Linux processes through shared memory.

One process opens a worker under a name, and receives::

    with nearwire.Worker("greeter") as worker:
        for message in worker:
            print(message.action, message.text)

Another sends to that name::

    with nearwire.Worker() as worker:
        worker.send("greeter", "greet", b"hello")

There is nothing to start and nothing to clean up. `Worker` leads to all the rest: a `Pool` has
NumPy arrays in shared memory, and a `Publisher` sends to a group. `nearwire.journal` keeps
messages on disk.
"""

from . import _process, inspection, journal, numa
from ._alarms import Alarm, AlarmChange, AlarmWatch
from ._broker import Broker
from ._domain import Domain
from ._errors import (
    Closed,
    Ended,
    Ending,
    EndOfJournal,
    Error,
    Exited,
    Forked,
    Full,
    Gap,
    Gone,
    Invalid,
    JournalFailure,
    NameTaken,
    NotAppended,
    NotFound,
    Notice,
    Progress,
    Refused,
    Removed,
    Stopped,
    SystemFailure,
    TimedOut,
    Unanswered,
    Unreachable,
    WrongType,
)
from ._handler import Handler, action
from ._native import Blob, Encoded, Message, Reference, Type, Update, __version__, cbor
from ._pages import Pages
from ._pickling import pickled
from ._pool import Pool
from ._publisher import Publisher
from ._state import State, StateEvent
from ._worker import Worker

__all__ = [
    "Alarm",
    "AlarmChange",
    "AlarmWatch",
    "Blob",
    "Broker",
    "Closed",
    "Domain",
    "Encoded",
    "EndOfJournal",
    "Ended",
    "Ending",
    "Error",
    "Exited",
    "Forked",
    "Full",
    "Gap",
    "Gone",
    "Handler",
    "Invalid",
    "JournalFailure",
    "Message",
    "NameTaken",
    "NotAppended",
    "NotFound",
    "Notice",
    "Pages",
    "Pool",
    "Progress",
    "Publisher",
    "Reference",
    "Refused",
    "Removed",
    "State",
    "StateEvent",
    "Stopped",
    "SystemFailure",
    "TimedOut",
    "Type",
    "Unanswered",
    "Unreachable",
    "Update",
    "Worker",
    "WrongType",
    "__version__",
    "action",
    "cbor",
    "inspection",
    "journal",
    "numa",
    "pickled",
]

# Tracebacks, reprs and pickles then show the names that users import.
for _name in __all__:
    if isinstance(_class := globals()[_name], type) and _class.__module__ != __name__:
        _class.__module__ = __name__

_process.install_hooks()
