"""A client of shared state."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, final

from . import _asyncio, _native
from ._broker import Brokers, addresses
from ._domain import Domain, join
from ._errors import make_error
from ._native import Blob, Encoded, Outgoing, StateValue, Type, Update
from ._pickling import in_one_piece
from ._receiver import Receiver
from ._worker import Worker

if TYPE_CHECKING:
    from ._native import _Buffer, _Payload, _WriteKind


@dataclass(frozen=True, repr=False)
class StateEvent:
    """What a state client reports. Applying each `update` that is the latest keeps a copy."""

    kind: Literal[
        "started",
        "online",
        "offline",
        "update",
        "catch_up",
        "fell_behind",
        "sync_request",
        "sync_begin",
        "sync_element",
        "sync_success",
        "sync_error",
        "refused",
    ]
    #: For "update", "catch_up" and "sync_element": the write.
    update: Update | None = None
    #: For "sync_begin": whether the snapshot has every topic with a value, or only the changes.
    is_whole: bool | None = None
    #: For "refused": the number that `dispatch` gave, and the limit that the write would pass.
    sequence: int | None = None
    cause: str | None = None

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        shown = (f"{name}={value!r}" for name, value in values.items() if value is not None)
        return f"StateEvent({', '.join(shown)})"


@final
class State(Receiver[StateEvent]):
    """Writes and gets the topics that brokers keep, and receives those that it subscribes to.

    It subscribes to `topics` and to those `matching` any pattern, in which `*` is any text, or else
    to `all_topics`. It gets a snapshot and then each update, with no gap and no duplicate.

    Writes go to all of its `brokers`. It probes each of them every `probe_interval` seconds, and no
    longer waits for one that is silent for `broker_timeout`. It reconnects by itself, and with
    `auto_sync` catches up. A sync that fails is tried again `sync_retries` times, each with the
    next broker.

    No broker need be there yet, but until one is, a write or a get raises NotFound. Use it in a
    `with` block. Threads and tasks may share one.
    """

    def __init__(
        self,
        topics: str | Iterable[str] = (),
        *,
        matching: str | Iterable[str] = (),
        all_topics: bool = False,
        domain: Domain | str | None = None,
        brokers: Brokers = "broker",
        probe_interval: float = 1.0,
        broker_timeout: float = 3.0,
        sync_retries: int = 1,
        auto_sync: bool = True,
    ) -> None:
        named = [_encode(topic) for topic in ([topics] if isinstance(topics, str) else topics)]
        patterns = [matching] if isinstance(matching, str) else list(matching)
        if (named or patterns) and all_topics:
            raise make_error("invalid_option", "give either topics or all_topics=True", {})
        self._brokers = addresses(brokers)
        if not self._brokers:
            raise make_error("invalid_option", "brokers cannot be empty", {})
        self._domain = join(domain)
        options = (probe_interval, broker_timeout, sync_retries, auto_sync)
        subscribed = None if all_topics else named
        self._client = _native.StateClient(
            self._domain, self._brokers, subscribed, patterns, *options
        )
        #: A worker into whose pool arrays in ordinary memory are copied. It is opened when needed.
        self._copier: Worker | None = None
        super().__init__(self._client)

    @property
    def uuid(self) -> str:
        """What marks this client's writes, as their `Update.writer`."""
        return self._client.uuid

    def set(
        self, topic: str, value: _Payload, *, type: Type | None = None, timeout: float | None = None
    ) -> None:
        """Writes a topic's value, and waits until one broker has it, and each that answers.

        `value` is what `Worker.send` takes as a payload, a Blob, or an array. The last two go with
        no copy if they are in shared memory, and are read-only from then on. It raises Refused if
        a broker is at a limit. After TimeoutError, the write may have been made.
        """
        self._client.set(_encode(topic), self._prepare(value, type, timeout)).run()

    def compare_and_set(
        self,
        topic: str,
        expected: _Buffer | str | None,
        value: _Payload,
        *,
        type: Type | None = None,
        timeout: float | None = None,
    ) -> bool:
        """As `set`, if the topic's value is the `expected` bytes or text or, for None, is absent.

        It gives False if the value was another, and nothing was written. All brokers decide
        together, so two calls that conflict never both succeed. It raises unless all of the
        client's brokers and all their peers answer, and each names all the others as peers.
        """
        name, old = _encode(topic), _expected_bytes(expected)
        return self._client.compare_and_set(name, old, self._prepare(value, type, timeout)).run()

    def get(self, topic: str, *, timeout: float | None = None) -> Update | None:
        """Asks each broker that answers for a topic's value, and gives the latest, or None."""
        return self._client.get(_encode(topic), timeout).run()

    def delete(self, topic: str, *, timeout: float | None = None) -> None:
        """Deletes a topic's value, and waits as `set` does. It need not have one."""
        self._client.delete(_encode(topic), timeout).run()

    def dispatch(
        self,
        topic: str,
        value: _Payload = b"",
        *,
        kind: _WriteKind = "state",
        type: Type | None = None,
        timeout: float | None = None,
    ) -> int:
        """Writes with no wait for an answer, and gives the write's sequence number.

        The `kind` "state" is kept and delivered, "event" is only delivered and leaves the topic
        without a value, and "delete" removes the value. It waits only for room in the rings. Once
        it returns, the write outlives this process.
        """
        return self._client.dispatch(
            kind, _encode(topic), self._prepare(value, type, timeout)
        ).run()

    def refusal(self, sequence: int) -> str | None:
        """Why a broker refused a dispatched write, or None. That is final after a later `get`."""
        return self._client.refusal(sequence)

    def sync(self) -> None:
        """Has a whole snapshot reported, from "sync_request" to "sync_success" or "sync_error"."""
        self._client.sync()

    def fileno(self) -> int:
        """A descriptor for `select` and the like, which is readable while there may be an event.

        When it is, call `try_recv` until that gives None. Never read or close it.
        """
        return self._client.fileno()

    def close(self) -> None:
        """Closes the client, from any thread. What it has dispatched is still delivered.

        A loop over it then ends, and other waits raise Closed.
        """
        super().close()
        if self._copier is not None:
            self._copier.close()

    async def set_async(
        self, topic: str, value: _Payload, *, type: Type | None = None, timeout: float | None = None
    ) -> None:
        """As `set`, for a task. If it is cancelled, the write may have been made."""
        name, prepared = _encode(topic), await self._prepare_async(value, type, timeout)
        await _asyncio.run(self._client, self._client.set(name, prepared))

    async def compare_and_set_async(
        self,
        topic: str,
        expected: _Buffer | str | None,
        value: _Payload,
        *,
        type: Type | None = None,
        timeout: float | None = None,
    ) -> bool:
        """As `compare_and_set`, for a task. If it is cancelled, the write may have been made."""
        name, old = _encode(topic), _expected_bytes(expected)
        prepared = await self._prepare_async(value, type, timeout)
        steps = self._client.compare_and_set(name, old, prepared)
        return await _asyncio.run(self._client, steps)

    async def get_async(self, topic: str, *, timeout: float | None = None) -> Update | None:
        """As `get`, for a task."""
        return await _asyncio.run(self._client, self._client.get(_encode(topic), timeout))

    async def delete_async(self, topic: str, *, timeout: float | None = None) -> None:
        """As `delete`, for a task. If it is cancelled, the write may have been made."""
        await _asyncio.run(self._client, self._client.delete(_encode(topic), timeout))

    async def dispatch_async(
        self,
        topic: str,
        value: _Payload = b"",
        *,
        kind: _WriteKind = "state",
        type: Type | None = None,
        timeout: float | None = None,
    ) -> int:
        """As `dispatch`, for a task. If it is cancelled, nothing has been written."""
        name, prepared = _encode(topic), await self._prepare_async(value, type, timeout)
        return await _asyncio.run(self._client, self._client.dispatch(kind, name, prepared))

    def __repr__(self) -> str:
        brokers = ", ".join(map(repr, self._brokers))
        return f"<nearwire.State of {brokers}{', closed' if self.closed else ''}>"

    def _prepare(self, value: _Payload, declared: Type | None, timeout: float | None) -> StateValue:
        prepared = StateValue(_as_message(value, declared), timeout)
        if prepared.needs_copy:
            prepared.copy_steps(self._open_copier(), self._client).run()
        return prepared

    async def _prepare_async(
        self, value: _Payload, declared: Type | None, timeout: float | None
    ) -> StateValue:
        prepared = StateValue(_as_message(value, declared), timeout)
        if prepared.needs_copy:
            copier = self._open_copier()
            await _asyncio.run(copier, prepared.copy_steps(copier, self._client))
        return prepared

    def _open_copier(self) -> _native.WorkerState:
        self._client.check_open()
        if self._copier is None:
            opened = Worker(domain=self._domain)
            # Another thread may have opened one meanwhile, or have closed the client.
            self._copier = self._copier or opened
            if self.closed:
                self._copier.close()
        return self._copier._state


def _encode(topic: str) -> bytes:
    if not isinstance(topic, str):
        raise TypeError(f"a topic is a str, not {type(topic).__name__}")
    return topic.encode(errors="surrogateescape")


def _expected_bytes(expected: Any) -> bytes | None:
    if expected is None:
        return None
    return expected.encode() if isinstance(expected, str) else memoryview(expected).tobytes()


def _is_array(value: Any) -> bool:
    """Whether a value is an array or a tensor. One record of a Type does not count."""
    if not hasattr(value, "__dlpack__"):
        return False
    metadata = getattr(getattr(value, "dtype", None), "metadata", None)
    return not (metadata and "nearwire" in metadata and value.ndim == 0)


def _as_message(value: Any, declared: Type | None) -> Outgoing:
    """A message that has the value as its payload, or else as its one blob."""
    payload, arrays = None, None
    blobs: list[Blob | bytes] | None = None
    if isinstance(value, Blob):
        blobs = [value]
    elif _is_array(value):
        if declared is not None:
            raise TypeError("an array has its own dtype and shape, so it takes no type")
        arrays = [value]
    elif isinstance(value, Encoded) and value._blobs and declared is None:
        pickle, declared = in_one_piece(value)
        blobs = [pickle]
    elif value is None:
        raise TypeError("a value cannot be None: delete the topic, or write nearwire.cbor(None)")
    else:
        payload = value
    return Outgoing("", payload, arrays, blobs, flag=0, priority=2, type=declared)
