"""pyzmq over `ipc://`, with PUSH and PULL sockets, which block and never drop.

Receives block: messages come through an I/O thread, which a spinning caller would starve. Small
messages are copied, and frames go with `copy=False` at both ends, as is faster for each size.
One PAIR socket for both ways gains nothing, and nor do larger buffers in the kernel.
"""

import asyncio
from collections.abc import Iterable
from typing import NoReturn

import numpy as np
import zmq
import zmq.asyncio
from channels import bare, check_last_bare, encode, serve_channels
from passes import (
    LAST_STAMP,
    REPLIES,
    check_last,
    make_frame,
    serve_frames,
    serve_messages,
    stamp_index,
    stamp_reader,
    wrong_reply,
)
from side import Frames, Side, Traffic, main

Socket = zmq.Socket[bytes]

# Ten times the default, for longer batches.
HIGH_WATER_MARK = 10_000


def serve(side: Side) -> NoReturn:
    """Connects, and serves the controller's requests."""
    outgoing, incoming = connect(side)
    if isinstance(side.work, Frames):
        run_frames(side, side.work, outgoing[0], incoming[0])
    if side.wait == "Asyncio":
        run_asyncio(side, side.work, outgoing, incoming)
    sends = [socket.send for socket in outgoing]
    serve_channels(side, side.work, sends, [socket.recv for socket in incoming])


def connect(side: Side) -> tuple[list[Socket], list[Socket]]:
    """The sockets on which this side sends, and those on which it receives."""
    context = zmq.Context()
    context.setsockopt(zmq.SNDHWM, HIGH_WATER_MARK)
    context.setsockopt(zmq.RCVHWM, HIGH_WATER_MARK)
    outgoing_names, incoming_names = side.channel_names()
    # The I/O thread starts with the first socket.
    with side.starting_threads():
        outgoing = [context.socket(zmq.XPUB if side.is_group else zmq.PUSH) for _ in outgoing_names]
        incoming = [context.socket(zmq.SUB if side.is_group else zmq.PULL) for _ in incoming_names]

    for socket, name in zip(outgoing, outgoing_names, strict=True):
        if side.is_group:
            # PUB would drop messages. XPUB can block instead, and tells of each subscriber.
            socket.setsockopt(zmq.XPUB_NODROP, 1)
            socket.setsockopt(zmq.XPUB_VERBOSE, 1)
        socket.bind(f"ipc://{side.folder / name}")
    side.wait_for_other_side()
    for socket, name in zip(incoming, incoming_names, strict=True):
        socket.connect(f"ipc://{side.folder / name}")
        if side.is_group:
            socket.subscribe(b"")
    if side.is_group and side.is_lead:
        for _ in range(side.receivers):
            outgoing[0].recv()
    return outgoing, incoming


def run_frames(side: Side, frames: Frames, outgoing: Socket, incoming: Socket) -> NoReturn:
    """The lead sends one array again and again. The follower knows its shape without being told."""
    shape = frames.shape
    frame = make_frame(shape)
    index, read_stamp = stamp_index(frames), stamp_reader(frames)

    def ping(stamps: Iterable[int]) -> None:
        for stamp in stamps:
            frame[index] = stamp
            outgoing.send(frame.data, copy=False)
            if incoming.recv() != REPLIES[stamp]:
                raise wrong_reply(stamp)

    def echo() -> None:
        stamp = None
        while stamp != LAST_STAMP:
            stamp = read_stamp(np.ndarray(shape, np.uint8, incoming.recv(copy=False).buffer))
            outgoing.send(REPLIES[stamp])

    serve_frames(side, ping, echo)


# The sockets to send and to receive on, the action as `encode` gives it, and the payload.
AsyncioMessage = tuple[zmq.asyncio.Socket, zmq.asyncio.Socket, bytes, bytes, bytes]
# The two sockets, and the whole message.
BareAsyncioMessage = tuple[zmq.asyncio.Socket, zmq.asyncio.Socket, bytes]


def run_asyncio(
    side: Side, traffic: Traffic, outgoing: list[Socket], incoming: list[Socket]
) -> NoReturn:
    """The round trips of `channels`, with `zmq.asyncio`."""
    senders = [zmq.asyncio.Socket.from_socket(socket) for socket in outgoing]
    receivers = [zmq.asyncio.Socket.from_socket(socket) for socket in incoming]

    def prepare(receiver: int, action: str, payload: bytes) -> AsyncioMessage:
        return senders[receiver], receivers[receiver], *encode(action), payload

    async def ping(messages: Iterable[AsyncioMessage]) -> None:
        for sender, receiver, prefix, action, payload in messages:
            await sender.send(prefix + payload)
            got_action, _, got_payload = (await receiver.recv()).partition(b" ")
            if got_action != action or got_payload != payload:
                raise wrong_reply(payload)

    async def echo(messages: Iterable[AsyncioMessage]) -> None:
        for sender, receiver, _, action, payload in messages:
            message = await receiver.recv()
            got_action, _, got_payload = message.partition(b" ")
            await sender.send(message)
            if got_action != action or got_payload != payload:
                return check_last(got_action.decode(), got_payload, payload)

    def prepare_bare(receiver: int, action: str, payload: bytes) -> BareAsyncioMessage:
        return senders[receiver], receivers[receiver], bare(action, payload)

    async def ping_bare(messages: Iterable[BareAsyncioMessage]) -> None:
        for sender, receiver, message in messages:
            await sender.send(message)
            if await receiver.recv() != message:
                raise wrong_reply(message)

    async def echo_bare(messages: Iterable[BareAsyncioMessage]) -> None:
        for sender, receiver, payload in messages:
            message = await receiver.recv()
            await sender.send(message)
            if message != payload:
                return check_last_bare(message, payload)

    runner = asyncio.Runner()
    if traffic.has_one_action:
        bare_loop = ping_bare if side.is_lead else echo_bare
        serve_messages(
            side, traffic, prepare_bare, lambda messages: runner.run(bare_loop(messages))
        )
    loop = ping if side.is_lead else echo
    serve_messages(side, traffic, prepare, lambda messages: runner.run(loop(messages)))


if __name__ == "__main__":
    main(serve)
