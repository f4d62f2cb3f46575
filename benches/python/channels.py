"""The loops for systems that carry plain bytes, which have no action.

The action goes in front of the payload, already encoded, and the receiver splits it off. That is
much faster than a message of two parts in pyzmq. Traffic with one action need not say it, so there
the payload goes bare. The loops call a system's own methods wherever those take and give bytes, so
sharing them costs it nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NoReturn

from passes import LAST_ACTION, check_last, serve_messages, wrong_reply
from side import Side, Traffic

Send = Callable[[bytes], object]
Receive = Callable[[], bytes]

# How to send and to receive, the action with a space after it, the action, and the payload.
PreparedMessage = tuple[Send, Receive, bytes, bytes, bytes]
# How to send and to receive, and the whole message.
BareMessage = tuple[Send, Receive, bytes]


@cache
def encode(action: str) -> tuple[bytes, bytes]:
    """An action as it goes in front of a payload, and as the receiver splits it off."""
    return action.encode() + b" ", action.encode()


def bare(action: str, payload: bytes) -> bytes:
    """A message of traffic with one action. Only the last of a pass says its action."""
    return encode(action)[0] + payload if action == LAST_ACTION else payload


def check_last_bare(message: bytes, expected_payload: bytes) -> None:
    """As `check_last`, for a message that `bare` made."""
    action, _, payload = message.partition(b" ")
    check_last(action.decode(), payload, expected_payload)


def no_channel(_message: bytes = b"") -> NoReturn:
    """Stands for the way back, which a stream never uses."""
    raise ValueError("a stream has no channel for replies")


def serve_channels(
    side: Side, traffic: Traffic, sends: Sequence[Send], receives: Sequence[Receive]
) -> NoReturn:
    """Serves the controller's requests. The channels are in the order of `Side.channel_names`."""

    def prepare(receiver: int, action: str, payload: bytes) -> PreparedMessage:
        send = sends[receiver] if sends else no_channel
        receive = receives[receiver] if receives else no_channel
        return send, receive, *encode(action), payload

    def prepare_bare(receiver: int, action: str, payload: bytes) -> BareMessage:
        send, receive, *_ = prepare(receiver, action, payload)
        return send, receive, bare(action, payload)

    if traffic.has_one_action and traffic.round_trip:
        serve_messages(side, traffic, prepare_bare, _ping_bare if side.is_lead else _echo_bare)
    if traffic.has_one_action:
        serve_messages(side, traffic, prepare_bare, _stream_bare if side.is_lead else _drain_bare)
    if traffic.round_trip:
        serve_messages(side, traffic, prepare, _ping if side.is_lead else _echo)
    serve_messages(side, traffic, prepare, _stream if side.is_lead else _drain)


def _ping(messages: Iterable[PreparedMessage]) -> None:
    """Sends each message, and checks its echo."""
    for send, receive, prefix, action, payload in messages:
        send(prefix + payload)
        got_action, _, got_payload = receive().partition(b" ")
        if got_action != action or got_payload != payload:
            raise wrong_reply(payload)


def _stream(messages: Iterable[PreparedMessage]) -> None:
    """Sends each message."""
    for send, _, prefix, _, payload in messages:
        send(prefix + payload)


def _echo(messages: Iterable[PreparedMessage]) -> None:
    """Checks each message, and sends it back."""
    for send, receive, _, action, payload in messages:
        message = receive()
        got_action, _, got_payload = message.partition(b" ")
        send(message)
        if got_action != action or got_payload != payload:
            return check_last(got_action.decode(), got_payload, payload)


def _drain(messages: Iterable[PreparedMessage]) -> None:
    """Checks each message."""
    for _, receive, _, action, payload in messages:
        got_action, _, got_payload = receive().partition(b" ")
        if got_action != action or got_payload != payload:
            return check_last(got_action.decode(), got_payload, payload)


def _ping_bare(messages: Iterable[BareMessage]) -> None:
    for send, receive, message in messages:
        send(message)
        if receive() != message:
            raise wrong_reply(message)


def _stream_bare(messages: Iterable[BareMessage]) -> None:
    for send, _, message in messages:
        send(message)


def _echo_bare(messages: Iterable[BareMessage]) -> None:
    for send, receive, payload in messages:
        message = receive()
        send(message)
        if message != payload:
            return check_last_bare(message, payload)


def _drain_bare(messages: Iterable[BareMessage]) -> None:
    for _, receive, payload in messages:
        if (message := receive()) != payload:
            return check_last_bare(message, payload)
