import os
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from types import GenericAlias
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar, final

import numpy
from _typeshed import ReadableBuffer
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import disjoint_base

from ._alarms import Alarm, AlarmChange
from ._pages import Pages
from ._state import StateEvent
from .inspection import BlobUsage, GroupStats, Listing, Snapshot
from .journal import Info
from .numa import Topology

_T_co = TypeVar("_T_co", covariant=True)

# NumPy's stubs make its values buffers only from Python 3.12 on.
_Buffer: TypeAlias = ReadableBuffer | NDArray[Any] | numpy.generic
_Payload: TypeAlias = _Buffer | str | Encoded
_Arrays: TypeAlias = Iterable[ArrayLike]
_Blobs: TypeAlias = Iterable[_Buffer]
_Placement: TypeAlias = Literal["preferred", "strict", "interleaved"]
_WhenFull: TypeAlias = Literal["wait", "fail", "drop"]
_WriteKind: TypeAlias = Literal["state", "event", "delete"]
_Field: TypeAlias = tuple[str, int, str, int, int | None, list[_Field]]

__version__: str
DEFAULT_RING_BYTES: int

def cbor(value: object) -> Encoded:
    """Encodes a value as CBOR, to give as a payload. Rust's actors and `Message::decode` read that.

    It takes None, bool, int, float, str, bytes, sequences, sets, mappings, dataclasses, enums and
    NumPy's values.
    """

def count_base_references(array: NDArray[Any]) -> int:
    """How many references there are to the base of an array, the array's own among them. Python's
    own count would depend on its version.
    """

def before_fork() -> None:
    """Has this thread's next fork give its child the shared memory that Python can see."""

def after_fork() -> None:
    """For the parent and the child. It raises if the child has not got all of that memory."""

def note_exit(uncaught: str | None) -> None:
    """Prepares for the interpreter's end. The workers that are still open will have failed, if
    `uncaught` says why.
    """

@final
class Reference:
    """One opening of a worker, named or not.

    A name leads to whoever holds it now, and a reference stays with its worker. It can be compared,
    hashed and pickled, and `Reference(str(reference))` gives it back.
    """

    def __new__(cls, text: str) -> Self: ...
    @property
    def name(self) -> str | None:
        """The name under which the worker opened, or None."""
    @property
    def domain(self) -> str:
        """The name of the worker's domain."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Encoded:
    """An object that has been encoded for sending, by `nearwire.cbor` or `nearwire.pickled`. Give
    it as a payload.
    """

    def __new__(cls, payload: bytes, type: Type, blobs: tuple[_Buffer, ...]) -> Self: ...
    @property
    def payload(self) -> bytes:
        """The bytes of the payload."""
    @property
    def _blobs(self) -> tuple[Blob | memoryview, ...]: ...

@final
class Type:
    """The declared type of a payload, which receivers in any language can check.

    `Type(name, dtype)` declares a struct by a structured NumPy dtype. Calling the type makes a
    record of it, which carries the type when it is sent as a payload.
    """

    def __new__(cls, name: str, dtype: DTypeLike) -> Self: ...
    @staticmethod
    def with_schema(name: str, encoding: str, schema: bytes) -> Type:
        """Declares a type of another system, such as "protobuf" or "jsonschema". nearwire only
        carries its schema.
        """
    @property
    def name(self) -> str:
        """What senders and receivers call the type."""
    @property
    def size(self) -> int | None:
        """The size of a struct in bytes, or None for a type with a schema."""
    @property
    def encoding(self) -> str | None:
        """The encoding of a type with a schema, or None."""
    @property
    def schema(self) -> bytes | None:
        """The schema, or None for a struct."""
    @property
    def dtype(self) -> numpy.dtype[numpy.record]:
        """The NumPy dtype of a struct. Each of its records carries this type when it is sent as a
        payload.
        """
    @property
    def _given_dtype(self) -> numpy.dtype[Any] | None: ...
    def _fields(self) -> list[_Field]: ...
    def __call__(self, *values: Any, **fields: Any) -> numpy.record: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Blob:
    """Memory that messages pass by handle, with no copy.

    It is a buffer: read it with `memoryview`, `bytes` or `numpy.frombuffer`. One from
    `Pool.allocate` can be written until it is sent. The memory stays valid for as long as the blob
    or any view of it is held.
    """

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> Blob:
        """A blob of a whole file. Receivers read a copy, since the file could change under them."""
    @staticmethod
    def from_shared_memory(name: str) -> Blob:
        """A blob of POSIX shared memory, such as that of `multiprocessing.shared_memory`. Receivers
        read a copy.
        """
    @staticmethod
    def from_descriptor(descriptor: int) -> Blob:
        """A blob of a file descriptor, which stays the caller's. Receivers read a sealed memfd or a
        dma-buf in place.
        """
    @property
    def is_writable(self) -> bool:
        """Whether the blob can still be written."""
    @property
    def offset(self) -> int:
        """Where the blob starts in the file of `fileno()`."""
    def freeze(self) -> None:
        """Makes the blob read-only, as sending does. It fails while a writable view of the blob is
        held.
        """
    def slice(self, start: int = 0, stop: int | None = None) -> Blob:
        """The bytes from `start` up to `stop` as a blob, with no copy."""
    def array(self) -> NDArray[Any]:
        """The read-only NumPy array that the blob holds. It fails if the blob is not laid out as a
        .npy file.
        """
    def fileno(self) -> int:
        """The descriptor of the blob's backing, to import into a device. It is open for as long as
        the blob is held.
        """
    def pages(self) -> Pages:
        """Asks the kernel on which NUMA nodes the blob's segment lies."""
    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __release_buffer__(self, buffer: memoryview, /) -> None: ...
    def __dlpack__(self, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Elements:
    """The elements of an array in a blob, without their header. It is the base of each NumPy array
    in shared memory.
    """

    @property
    def descr(self) -> str:
        """The element type, as a .npy header spells it."""
    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""
    @property
    def is_writable(self) -> bool:
        """Whether the elements can still be written."""
    def freeze(self, with_header: bool) -> Blob | None:
        """Makes the elements read-only, and gives their blob: with or without its header. Gives
        None if a copy must be sent instead.
        """
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __release_buffer__(self, buffer: memoryview, /) -> None: ...

@final
class ElementType:
    """The element type of an array, from its spelling in a .npy header."""

    def __new__(cls, descr: str) -> Self: ...

@final
class Message:
    """A message that a worker has received, or the reply to a call. It stays valid for as long as
    it is held.
    """

    @property
    def sender(self) -> Reference:
        """Who sent it. Send there to answer."""
    @property
    def action(self) -> str:
        """What the message is for, in the sender's words."""
    @property
    def payload(self) -> bytes:
        """The message's bytes."""
    @property
    def text(self) -> str:
        """The payload as text. It raises UnicodeDecodeError if that is not UTF-8."""
    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """Its NumPy arrays, read-only and with no copy. Each is valid for as long as it or any view
        of it is held.
        """
    @property
    def blobs(self) -> tuple[Blob, ...]:
        """All its blobs, in the sender's order. Those of `arrays=` follow those of `blobs=`."""
    @property
    def flag(self) -> int:
        """The sender's integer."""
    @property
    def priority(self) -> int:
        """The priority that it was sent with: 0 is first, and 3 last."""
    @property
    def sequence(self) -> int:
        """Its number among those that its sender has sent here at its priority, from 1."""
    @property
    def group(self) -> str | None:
        """The group that it was published to, or None. A group of another domain than the
        receiver's is "group@domain".
        """
    @property
    def published(self) -> int | None:
        """Its number among all that its publisher has published to the group, from 1. None if it
        was sent directly.
        """
    @property
    def sent_ns(self) -> int | None:
        """When it was sent, in nanoseconds since 1970. None unless the worker was opened with
        `send_times=True`.
        """
    @property
    def missed(self) -> int:
        """For a lossy subscription: how many messages were overwritten just before this one."""
    @property
    def is_history(self) -> bool:
        """Whether it was published before the subscription began."""
    @property
    def is_redelivered(self) -> bool:
        """Whether another member of its queue was sent it before, and ended without having finished
        it.
        """
    @property
    def is_call(self) -> bool:
        """Whether the sender waits for a `reply`."""
    @property
    def type(self) -> Type | None:
        """The type that the sender declared, or None."""
    @property
    def record(self) -> numpy.record:
        """The payload as a NumPy record, with the fields that the sender declared."""
    @property
    def _needs_answer(self) -> bool: ...
    def read(self, type: Type) -> numpy.record:
        """The payload as a record of `type`. It raises WrongType unless the sender's type starts
        with the same fields.
        """
    def cbor(self) -> Any:
        """Decodes a payload of CBOR, as `nearwire.cbor` and Rust's actors send it."""
    def unpickle(self) -> Any:
        """Unpickles what was sent by `nearwire.pickled`. Its arrays are read-only.

        Unpickling runs any code that the sender chooses, so call this only on messages from senders
        that you trust.
        """
    def reply(
        self,
        payload: _Payload | None = None,
        *,
        action: str | None = None,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        type: Type | None = None,
    ) -> None:
        """Answers a call, with the arguments of `Worker.send`. It raises Gone if the caller has
        ended.
        """
    def reply_async(
        self,
        payload: _Payload | None = None,
        *,
        action: str | None = None,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        type: Type | None = None,
    ) -> Coroutine[Any, Any, None]:
        """As `reply`, for a task to await. If it is cancelled, nothing has been sent."""
    def refuse(self, cause: str) -> None:
        """Has the call raise Refused, with `cause` as its reason."""
    def hold(self) -> None:
        """Keeps the message unfinished past the next receive, until `finish` is called. Use it to
        hand work to other threads or tasks.
        """
    def finish(self) -> None:
        """Counts the message as finished now, from any thread. A queue then never gives it to
        another member.
        """

@final
class Steps(Generic[_T_co]):
    """Something to wait for, a step at a time. The package waits between the steps, on an event
    loop or by `run`.
    """

    def step(self, waker: DescriptorWaker | None = None) -> tuple[float | None, _T_co]:
        """Takes one step. Gives the seconds to wait at most before the next and None, or else None
        and the result.
        """
    @property
    def descriptor(self) -> int | None:
        """A descriptor that is readable when a step is due, or None. It is open for as long as this
        is held.
        """
    def run(self) -> _T_co:
        """Takes all the steps, blocks between them, and gives the result."""
    def abandon(self) -> None:
        """Takes no more steps, and lets go of all that they needed."""
    @classmethod
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class Outgoing:
    """The arguments of a message, for a method that gives steps. It serves one message."""

    def __new__(
        cls,
        action: str,
        payload: _Payload | None,
        arrays: _Arrays | None,
        blobs: _Blobs | None,
        flag: int,
        priority: int,
        type: Type | None,
    ) -> Self: ...

@final
class Call:
    """One call, from before its message is sent until it is dropped. A reply that comes after that
    is dropped too.
    """

    def seconds_to_wait(self) -> float:
        """How many seconds to wait for the reply. It raises Stopped if the worker must not wait."""
    def reply(self) -> Message:
        """Gives the reply. If none has come, the call has timed out."""

@final
class Owner:
    """A thread or an asyncio task that receives."""

    def __new__(cls) -> Self: ...
    @staticmethod
    def fail_this_thread() -> None:
        """Says that an exception is ending the calling thread."""

    def end(self, has_returned: bool) -> None:
        """Says that the task has ended: by returning, or else by an exception or a cancellation."""

@final
class WorkerState:
    """The inside of a worker, as the package's code for event loops uses it."""

    def finish_earlier(self, task: Owner | None) -> None:
        """Finishes what the task, or with None this thread, has received so far."""
    def finish_own(self, task: Owner | None) -> None:
        """Finishes only what this thread and this task have received."""
    def poll(self, task: Owner | None, is_last: bool) -> Message | None:
        """Gives the task the next message, if one is there. Otherwise it clears the inbox's
        descriptor, and raises TimeoutError if this look is the last.
        """
    def file_replies(self) -> None:
        """Hands the replies that are there to their calls, and clears the descriptor for replies."""
    def open_inbox_descriptor(self) -> int:
        """A new descriptor that is readable while there may be a message, and after the close."""
    def open_reply_descriptor(self) -> int:
        """A new descriptor that is readable while there may be a reply, and after the close."""
    def open_room_descriptor(self) -> int:
        """A new eventfd that is written when a step may come further."""

@disjoint_base
class Domain:
    """The part of `nearwire.Domain` that needs no event loop."""

    def __new__(
        cls, name: str | None = None, *, rendezvous: str | os.PathLike[str] | None = None
    ) -> Self: ...
    @property
    def name(self) -> str:
        """The domain's name."""
    @property
    def rendezvous(self) -> Path:
        """The folder in which the domain's processes find each other."""
    def find(self, worker: Reference | str) -> Reference:
        """The worker that holds a name now. It raises NotFound if none does."""
    @property
    def host(self) -> str:
        """What this host is called: by its bridge if it has one, and else by the kernel."""
    def workers(self) -> list[Listing]:
        """The named workers of every domain in the rendezvous, by address, with those that other
        hosts export.
        """
    def groups(self, timeout: float = 1.0) -> list[GroupStats]:
        """The groups of every domain in the rendezvous, by address. It waits as `inspect` does."""
    def inspect(self, timeout: float = 1.0) -> Snapshot:
        """Looks at every process, worker, link and group in the rendezvous, whatever its domain.

        A process that has not answered after `timeout` seconds shows as "silent". A stopped one is
        not waited for.
        """
    def measure_delays(self) -> DelayMeasurement:
        """Has every process in the rendezvous measure the delays of its links, for `inspect`. Use
        it in a `with` block.

        Meanwhile each message costs its sender and its receiver a reading of the clock.
        """
    def alarms(self) -> list[Alarm]:
        """The alarms that stand in this domain, the worst first and then the oldest."""
    def blob_usage(self) -> BlobUsage:
        """What this process's blobs take now."""
    def set_blob_budget(self, budget_bytes: int) -> None:
        """Bounds the memory of this process's pools, in all domains of the rendezvous. Blobs that
        exist stay.

        The default is half of `nearwire.numa.usable_memory_bytes()`.
        """

@disjoint_base
class Pool:
    """The part of `nearwire.Pool` that needs no NumPy."""

    def __new__(
        cls,
        worker: WorkerState,
        node: int | None,
        placement: _Placement,
        huge_pages: bool,
        align: int,
    ) -> Self: ...
    def _allocate_steps(self, size: int, timeout: float | None) -> Steps[Blob]: ...
    def _allocate_array(
        self, element_type: ElementType, shape: tuple[int, ...], timeout: float | None
    ) -> Elements: ...
    def _allocate_array_steps(
        self, element_type: ElementType, shape: tuple[int, ...], timeout: float | None
    ) -> Steps[Elements]: ...

@disjoint_base
class Publisher:
    """The part of `nearwire.Publisher` that is on the path of a message."""

    def __new__(
        cls, worker: WorkerState, group: str, history: int, keep_latest: bool, when_full: str
    ) -> Self: ...
    def publish(
        self,
        action: str,
        payload: _Payload | None = None,
        *,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        priority: int = 2,
        type: Type | None = None,
        timeout: float | None = None,
    ) -> int:
        """Sends a message to each subscriber that wants it, and gives how many that were. A queue
        counts as one.

        The arguments are those of `Worker.send`. A message that raises TimeoutError or Full has
        reached no one.
        """
    @property
    def group(self) -> str:
        """The group that it publishes to."""
    @property
    def subscribers(self) -> int:
        """How many subscribe now."""
    @property
    def dropped(self) -> int:
        """How many messages were dropped, counted for each subscriber."""
    @property
    def unfinished(self) -> int:
        """How many messages the group's queues have yet to finish."""
    @property
    def set_aside(self) -> int:
        """How many messages go to no further member of a queue, because each has ended three."""
    @property
    def closed(self) -> bool:
        """Whether the publisher has been closed."""
    @property
    def _state(self) -> WorkerState: ...
    def _publish_steps(self, message: Outgoing, timeout: float | None) -> Steps[int]: ...
    def _subscriber_steps(self, count: int, timeout: float | None) -> Steps[int]: ...
    def _queue_steps(self, timeout: float | None) -> Steps[None]: ...
    def _close(self) -> None: ...

@disjoint_base
class Worker:
    """The part of `nearwire.Worker` that needs no event loop."""

    def __new__(
        cls,
        domain: Domain,
        name: str | None,
        wait: str,
        node: int | None,
        placement: _Placement,
        ring_bytes: int,
        huge_pages: bool,
        send_times: bool,
        raise_notices: bool,
    ) -> Self: ...
    @property
    def reference(self) -> Reference:
        """This opening of the worker. Others can send to it, even if the worker has no name."""
    @property
    def name(self) -> str | None:
        """The worker's name, or None."""
    @property
    def closed(self) -> bool:
        """Whether the worker has been closed, or belongs to the parent of a fork."""
    def send(
        self,
        to: Reference | str,
        action: str,
        payload: _Payload | None = None,
        *,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        priority: int = 2,
        type: Type | None = None,
        when_full: _WhenFull = "wait",
        timeout: float | None = None,
    ) -> int | None:
        """Sends a message to a name or a reference. Once this returns, the message outlives this
        process.

        `payload` is any buffer, a str, a record of a `Type`, or what `cbor` or `pickled` gives.
        `type` declares a type for plain bytes. `arrays` and `blobs` go with no copy if they are in
        shared memory, and are read-only from then on. Others are copied once. `priority` is 0
        (first) to 3.

        If the receiver's ring is full, `when_full` chooses: "wait" for up to `timeout` seconds,
        "fail" with Full, or "drop" the message. Gives the message's sequence number, or None if it
        was dropped.
        """
    def call(
        self,
        to: Reference | str,
        action: str,
        payload: _Payload | None = None,
        *,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        priority: int = 2,
        type: Type | None = None,
        timeout: float | None = None,
    ) -> Message:
        """Sends a message as `send` does, and gives its reply.

        It raises TimeoutError after `timeout` seconds, Unanswered at once if the callee ends, and
        Refused if it refuses.
        """
    def recv(self, timeout: float | None = None) -> Message:
        """Waits for the next message, and raises TimeoutError after `timeout` seconds.

        It first finishes the message that this thread received last. It raises Ending when a
        monitored worker ends.
        """
    def try_recv(self) -> Message | None:
        """As `recv`, but gives None rather than wait."""
    def __iter__(self) -> Self: ...
    def __next__(self) -> Message: ...
    def fileno(self) -> int:
        """A descriptor for `select` and the like, which is readable while there may be a message.

        When it is, call `try_recv` until that gives None. Never read or close it.
        """
    def monitor(self, worker: Reference | str) -> Reference:
        """Has a receive raise Ending when another worker ends, after all that it sent here. Gives
        its reference.
        """
    def unmonitor(self, worker: Reference) -> None:
        """Ends a monitor."""
    def link(self, worker: Reference | str) -> Reference:
        """Ties this worker to another, and gives that one's reference.

        If either ends for any reason but "normal", the other's receive raises Exited, unless it
        traps exits.
        """
    def unlink(self, worker: Reference) -> None:
        """Ends a link, for both sides."""
    def exit(
        self,
        worker: Reference | str,
        reason: Literal["normal", "shutdown", "killed", "failed"] = "shutdown",
        cause: str = "",
    ) -> None:
        """Asks a worker to exit. The reason is "normal", "shutdown", "killed", or "failed" with a
        `cause`.
        """
    def trap_exits(self, traps: bool = True) -> None:
        """Has the ends of linked workers, and exit requests other than "killed", raise Ending and
        not Exited.
        """
    def stop(self) -> None:
        """Ends the worker's waits, from another thread or a signal handler. Nothing is lost.

        Until `resume`, a loop over the worker ends, and any other wait raises Stopped.
        """
    def resume(self) -> None:
        """Lets the worker wait again after `stop`."""
    def pages(self, to: Reference | str, priority: int = 2) -> Pages:
        """Asks the kernel on which NUMA nodes the ring to another worker lies. It makes the ring,
        at its full size.
        """
    @property
    def _state(self) -> WorkerState: ...
    def _locate(self) -> tuple[str, Path]: ...
    def _send_steps(
        self, to: Reference | str, message: Outgoing, when_full: str, timeout: float | None
    ) -> Steps[int | None]: ...
    def _call_steps(
        self,
        to: Reference | str,
        message: Outgoing,
        timeout: float | None,
        on_answer: Callable[[], None],
    ) -> Steps[Call]: ...
    def _wait_for_steps(
        self, worker: Reference | str, timeout: float | None
    ) -> Steps[Reference]: ...
    def _subscribe(
        self,
        group: str,
        is_pattern: bool,
        filter: str,
        lossy: int | None,
        latest: bool,
        queue: str | None,
        prefetch: int | None,
        timeout: float,
    ) -> None: ...
    def _unsubscribe(self, group: str, is_pattern: bool) -> bool: ...
    def _close(self, reason: str | None, cause: str) -> None: ...

@final
class DescriptorWaker:
    """An eventfd that is written when the steps that were taken with it may come further."""

    def __new__(cls) -> Self: ...
    def fileno(self) -> int:
        """The eventfd, which is open for as long as this is held."""

@final
class Update:
    """One write to a topic. It stays valid for as long as it is held."""

    @property
    def topic(self) -> str:
        """The topic's name. Bytes that are not UTF-8 are escaped as in file names, so the name can
        be given back.
        """
    @property
    def kind(self) -> _WriteKind:
        """What it does to the topic: "state" gives it a value, while "event" and "delete" leave it
        with none.
        """
    @property
    def payload(self) -> bytes:
        """A copy of the value's bytes."""
    @property
    def text(self) -> str:
        """The value as text. It raises UnicodeDecodeError if that is not UTF-8."""
    @property
    def blob(self) -> Blob | None:
        """The value with no copy, if it is a blob or an array. Otherwise None."""
    @property
    def array(self) -> NDArray[Any]:
        """The value as a NumPy array, read-only and with no copy. It raises WrongType unless an
        array was written.
        """
    @property
    def type(self) -> Type | None:
        """The type that the writer declared, or None."""
    @property
    def record(self) -> numpy.record:
        """The value as a NumPy record, with the fields that the writer declared."""
    def read(self, type: Type) -> numpy.record:
        """The value as a record of `type`. It raises WrongType unless the writer's type starts with
        the same fields.
        """
    def cbor(self) -> Any:
        """Decodes a value of CBOR, as `nearwire.cbor` gives it."""
    def unpickle(self) -> Any:
        """Unpickles what was written by `nearwire.pickled`. Its arrays are read-only.

        Unpickling runs any code that the writer chooses, so call this only if you trust all who can
        write the topic.
        """
    @property
    def writer(self) -> str:
        """The UUID of the client that wrote it."""
    @property
    def sequence(self) -> int:
        """Its number among that client's writes to all topics, from 1."""
    @property
    def is_latest(self) -> bool:
        """Whether it is the topic's latest write so far. Only one of the kind "event" is reported
        if it is not.
        """
    @property
    def broker(self) -> str:
        """The UUID of the broker that it came through."""

@final
class StateValue:
    """A message's payload or its one blob, as the value of one write. The write's timeout runs from
    here.
    """

    def __new__(cls, message: Outgoing, timeout: float | None) -> Self: ...
    @property
    def needs_copy(self) -> bool:
        """Whether it has yet to be copied into a blob."""
    def copy_steps(self, worker: WorkerState, client: StateClient) -> Steps[object]:
        """The steps of copying it into a blob of the worker's pool. The client's close ends them."""

@final
class StateClient:
    """The inside of `nearwire.State`."""

    def __new__(
        cls,
        domain: Domain,
        brokers: list[str],
        topics: list[bytes] | None,
        patterns: list[str],
        probe_interval: float,
        broker_timeout: float,
        sync_retries: int,
        auto_sync: bool,
    ) -> Self: ...
    @property
    def uuid(self) -> str:
        """The UUID that marks the client's writes."""
    def set(self, topic: bytes, value: StateValue) -> Steps[None]:
        """The steps of `State.set`."""
    def compare_and_set(
        self, topic: bytes, expected: bytes | None, value: StateValue
    ) -> Steps[bool]:
        """The steps of `State.compare_and_set`."""
    def delete(self, topic: bytes, timeout: float | None) -> Steps[None]:
        """The steps of `State.delete`."""
    def get(self, topic: bytes, timeout: float | None) -> Steps[Update | None]:
        """The steps of `State.get`."""
    def dispatch(self, kind: str, topic: bytes, value: StateValue) -> Steps[int]:
        """The steps of `State.dispatch`."""
    def sync(self) -> None:
        """Asks for a whole snapshot."""
    def refusal(self, sequence: int) -> str | None:
        """Why a broker refused the write with this number, or None."""
    def try_recv(self) -> StateEvent | None:
        """The next event, or None."""
    def receive(self, timeout: float | None) -> Steps[StateEvent]:
        """The steps that wait for the next event."""
    def fileno(self) -> int:
        """A descriptor that is readable while there may be an event."""
    def check_open(self) -> None:
        """Raises Closed, or in the child of a fork Forked, unless the client can be used."""
    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
    def close(self) -> None:
        """Stops the client, and so ends its waits."""

@final
class RunningBroker:
    """The inside of `nearwire.Broker`."""

    def __new__(
        cls,
        domain: Domain,
        name: str,
        peers: list[str],
        store: str | None,
        max_topics: int | None,
        max_bytes: int | None,
        backlog_bytes: int | None,
    ) -> Self: ...
    @property
    def reference(self) -> Reference:
        """The broker's worker."""
    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
    def close(self) -> None:
        """Ends the broker, once what it has sent is in the rings."""

def raise_alarm(worker: WorkerState, name: str, severity: str, comment: str) -> None:
    """Raises one of a worker's alarms, or changes it."""

def lower_alarm(worker: WorkerState, name: str) -> bool:
    """Lowers one of a worker's alarms, and says whether it was raised."""

@final
class AlarmChanges:
    """The inside of `nearwire.AlarmWatch`."""

    def __new__(cls, domain: Domain) -> Self: ...
    def try_recv(self) -> AlarmChange | None:
        """The next change, or None."""
    def receive(self, timeout: float | None) -> Steps[AlarmChange]:
        """The steps that wait for the next change."""
    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
    def close(self) -> None:
        """Ends the watch, and its receives."""

@final
class Delays:
    """How long a link's messages have taken from their send until their receiver found them.

    It is empty unless someone runs `Domain.measure_delays`.
    """

    @property
    def count(self) -> int:
        """How many messages were measured."""
    @property
    def total_seconds(self) -> float:
        """The sum of their delays."""
    def percentile(self, percent: float) -> float | None:
        """The seconds that so many percent of the messages did not exceed, to within about 3%. None
        if none was measured.
        """
    def since(self, earlier: Delays) -> Delays:
        """The delays that were measured after an earlier look at the same link."""
    def __eq__(self, other: object, /) -> bool: ...

@final
class DelayMeasurement:
    """Keeps delays measured, until it is closed or its `with` block ends. It comes from
    `Domain.measure_delays`.
    """

    def close(self) -> None:
        """Has the measuring stop within four seconds, unless someone else measures too."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *_error: object) -> None: ...

def topology() -> Topology:
    """Reads the machine's NUMA nodes, and which CPUs and memory this process may use."""

def current_node() -> int:
    """The node that the calling thread is running on. Unless it is pinned, that can change at any
    time.
    """

def pin_to_cpu(cpu: int) -> None:
    """Pins the calling thread to one CPU: any that the cpuset allows, whatever its affinity was."""

def pin_to_node(node: int) -> None:
    """Pins the calling thread to the CPUs of one node. Workers that it opens from then on have
    their memory there.
    """

def usable_memory_bytes() -> int:
    """The memory that this process may use: the machine's, or the lowest limit of a cgroup above
    it.
    """

def journal_info(domain: Domain, journal: str, timeout: float) -> Info:
    """Asks a running journal what it holds."""

def remove_cursor(domain: Domain, journal: str, cursor: str, timeout: float) -> bool:
    """Has a running journal forget a cursor, and says whether it had one."""

def check_journal(folder: str) -> Info:
    """Verifies every file of a journal."""

@final
class RunningJournal:
    """The inside of `nearwire.journal.Journal`."""

    def __new__(
        cls,
        domain: Domain,
        name: str,
        folder: str,
        groups: list[str],
        patterns: list[str],
        max_bytes: int | None,
        max_age: float | None,
        sync_interval: float | None,
    ) -> Self: ...
    @property
    def reference(self) -> Reference:
        """The journal's worker."""
    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
    def close(self) -> None:
        """Ends the journal, once it has stored what has come."""

@final
class Appended:
    """Stands for an append that may still be under way. Give it to its writer's `wait` or
    `is_confirmed`.
    """

    @property
    def number(self) -> int:
        """The message's number among those of its writer, from 1. A writer with a name goes on from
        its predecessor's.
        """

@disjoint_base
class JournalWriter:
    """The part of `nearwire.journal.Writer` that needs no event loop."""

    def __new__(
        cls, sender: WorkerState, journal: str, name: str | None, timeout: float | None
    ) -> Self: ...
    @property
    def journal(self) -> str:
        """The name of the journal."""
    @property
    def confirmed(self) -> int:
        """The number of the last append that is on disk, or 0. Right after opening, that is how far
        the last writer of this name had come.
        """
    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
    def append(
        self,
        action: str,
        payload: _Payload | None = None,
        *,
        arrays: _Arrays | None = None,
        blobs: _Blobs | None = None,
        flag: int = 0,
        type: Type | None = None,
        timeout: float | None = None,
    ) -> Appended:
        """Appends a message, with the arguments of `Worker.send`. It does not wait for the
        confirmation.

        It waits only while 64 MiB are under way, or for the blob budget. If the journal has refused
        earlier appends, it raises NotAppended once, so that no message overtakes those. An append
        that raises has appended nothing.
        """
    def is_confirmed(self, appended: Appended) -> bool:
        """Whether an append is on disk, and so all before it. It raises NotAppended if the journal
        has refused that one.
        """
    def _append_steps(self, message: Outgoing, timeout: float | None) -> Steps[Appended]: ...
    def _wait_steps(self, appended: Appended, timeout: float | None) -> Steps[None]: ...
    def _flush_steps(self, timeout: float | None) -> Steps[None]: ...
    def _close(self) -> None: ...

@disjoint_base
class JournalReader:
    """The part of `nearwire.journal.Reader` that needs no event loop."""

    def __new__(
        cls,
        domain: Domain,
        journal: str,
        start: str,
        at: int,
        cursor: str | None,
        follow: bool,
        timeout: float | None,
    ) -> Self: ...
    @property
    def journal(self) -> str:
        """The name of the journal."""
    @property
    def cursor(self) -> str | None:
        """The name of the reader's cursor, or None."""
    @property
    def position(self) -> int:
        """The position of the next entry."""
    @property
    def end_at_opening(self) -> int:
        """The position that the journal's next entry was to have when the reader opened."""
    @property
    def closed(self) -> bool:
        """Whether it has been closed, or belongs to the parent of a fork."""
    def recv(self, timeout: float | None = None) -> Entry:
        """Finishes this thread's last entry, and waits for the next, also while the journal is
        away.

        After `timeout` seconds it raises TimeoutError, or NotFound if the journal is away. It
        raises Removed or Gap where entries are missing, and the next receive goes on.
        """
    def try_recv(self) -> Entry | None:
        """As `recv`, but gives None rather than wait."""
    def __iter__(self) -> Self: ...
    def __next__(self) -> Entry: ...
    def fileno(self) -> int:
        """A descriptor for `select` and the like, which is readable while there may be an entry.

        Before each wait, call `try_recv` until that gives None. Never read or close it.
        """
    def stop(self) -> None:
        """Ends a loop over the reader after the entry in hand, and has `recv` raise Stopped. Any
        thread may call it, and so may a signal handler.
        """
    def resume(self) -> None:
        """Lets the reader wait again after `stop`."""
    def _recv_steps(self, task: Owner | None, timeout: float | None) -> Steps[Entry]: ...
    def _save_steps(self, timeout: float | None) -> Steps[None]: ...
    def _finish_own(self, task: Owner | None) -> None: ...
    def _close(self) -> None: ...

@final
class Entry:
    """A message that a reader has received from a journal. It stays valid for as long as it is
    held.
    """

    @property
    def position(self) -> int:
        """Its place in the journal, from 0."""
    @property
    def action(self) -> str:
        """What the message is for, in the sender's words."""
    @property
    def payload(self) -> bytes:
        """The message's bytes."""
    @property
    def flag(self) -> int:
        """The sender's integer."""
    @property
    def number(self) -> int | None:
        """Its number among those of its writer or its publisher, from 1. None if it was sent to the
        journal's name.
        """
    @property
    def sent_ns(self) -> int:
        """When it was appended or published, in nanoseconds since 1970 by its sender's clock."""
    @property
    def written_ns(self) -> int:
        """When the journal wrote it, by the journal's clock. That never goes back from one entry to
        the next.
        """
    @property
    def sender(self) -> Reference | None:
        """The worker that sent it. None if that ran a release with another layout."""
    @property
    def sender_name(self) -> str:
        """The sender's address, as "name@domain", or its printed reference if it had no name."""
    @property
    def group(self) -> str | None:
        """The group that it was published to, or None. A group of another domain than the reader's
        is "group@domain".
        """
    @property
    def type(self) -> Type | None:
        """The type that the sender declared, or None."""
    @property
    def text(self) -> str:
        """The payload as text. It raises UnicodeDecodeError if that is not UTF-8."""
    @property
    def blobs(self) -> tuple[bytes, ...]:
        """The bytes of all its blobs, in the sender's order. Those of `arrays=` follow those of
        `blobs=`.
        """
    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """Its NumPy arrays, which are read-only."""
    @property
    def record(self) -> numpy.record:
        """The payload as a NumPy record, with the fields that the sender declared."""
    def read(self, type: Type) -> numpy.record:
        """The payload as a record of `type`. It raises WrongType unless the sender's type starts
        with the same fields.
        """
    def cbor(self) -> Any:
        """Decodes a payload of CBOR, as `nearwire.cbor` and Rust's actors send it."""
    def unpickle(self) -> Any:
        """Unpickles what was appended by `nearwire.pickled`. Its arrays are read-only.

        Unpickling runs any code that the sender chooses, so call this only if you trust all who can
        write to the journal.
        """
    def hold(self) -> None:
        """Keeps the entry unfinished past the next receive, until `finish` is called. Use it to
        hand work to other threads or tasks.
        """
    def finish(self) -> None:
        """Counts the entry as finished now, from any thread. The cursor passes it once all before
        it are finished too.
        """
