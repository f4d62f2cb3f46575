"""The loops for systems that carry plain bytes, which have no action.

The action goes in front of the payload, already encoded, and the receiver splits it off. That is
much faster than a message of two parts in pyzmq. The loops call a system's own methods wherever
those take and give bytes, so sharing them costs it nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NoReturn

from passes import check_last, serve_messages, wrong_reply
from side import Side, Traffic

Send = Callable[[bytes], object]
Receive = Callable[[], bytes]

# How to send and to receive, the action with a space after it, the action, and the payload.
Step = tuple[Send, Receive, bytes, bytes, bytes]


@cache
def encode(action: str) -> tuple[bytes, bytes]:
    """An action as it goes in front of a payload, and as the receiver splits it off."""
    return action.encode() + b" ", action.encode()


def _no_channel(_message: bytes = b"") -> NoReturn:
    raise ValueError("a stream has no channel for replies")


def serve_channels(
    side: Side, traffic: Traffic, sends: Sequence[Send], receives: Sequence[Receive]
) -> NoReturn:
    """Serves the controller's requests. The channels are in the order of `Side.channel_names`."""

    def prepare(receiver: int, action: str, payload: bytes) -> Step:
        send = sends[receiver] if sends else _no_channel
        receive = receives[receiver] if receives else _no_channel
        return send, receive, *encode(action), payload

    if traffic.round_trip:
        serve_messages(side, traffic, prepare, _ping if side.is_lead else _echo)
    serve_messages(side, traffic, prepare, _stream if side.is_lead else _drain)


def _ping(steps: Iterable[Step]) -> None:
    """Sends each message, and checks its echo."""
    for send, receive, prefix, action, payload in steps:
        send(prefix + payload)
        got_action, _, got_payload = receive().partition(b" ")
        if got_action != action or got_payload != payload:
            raise wrong_reply(payload)


def _stream(steps: Iterable[Step]) -> None:
    """Sends each message."""
    for send, _, prefix, _, payload in steps:
        send(prefix + payload)


def _echo(steps: Iterable[Step]) -> None:
    """Checks each message, and sends it back."""
    for send, receive, _, action, payload in steps:
        message = receive()
        got_action, _, got_payload = message.partition(b" ")
        send(message)
        if got_action != action or got_payload != payload:
            return check_last(got_action.decode(), got_payload, payload)


def _drain(steps: Iterable[Step]) -> None:
    """Checks each message."""
    for _, receive, _, action, payload in steps:
        got_action, _, got_payload = receive().partition(b" ")
        if got_action != action or got_payload != payload:
            return check_last(got_action.decode(), got_payload, payload)
