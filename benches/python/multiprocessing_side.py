"""`multiprocessing`: its `Queue`, which most programs use, and its `Pipe`, which is faster.

Frames can also lie in one block of `shared_memory`, with a `Pipe` to tell of each.

Only a child can share these with its parent. So the lead forks, and the process that the controller
started as the follower hands its control socket to that child.
"""

import ctypes
import math
import multiprocessing
import signal
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.shared_memory import SharedMemory
from typing import Any, NoReturn

import numpy as np
from channels import serve_channels
from passes import (
    LAST_STAMP,
    REPLIES,
    make_frame,
    serve_frames,
    stamp_index,
    stamp_reader,
    wrong_reply,
)
from side import Frames, Side, main

# A queue with no bound would let a stream run ahead without end.
QUEUE_MESSAGES = 10_000
PR_SET_PDEATHSIG = 1

# With this method a queue's semaphores have no name, and so leave nothing behind.
CONTEXT = multiprocessing.get_context("fork")


@dataclass
class Channel:
    """A queue or a pipe. A queue pickles what it is given, and a pipe takes bytes as they are."""

    send: Callable[[Any], object]
    receive: Callable[[], Any]


def make_channel(side: Side) -> Channel:
    """A channel of the kind that the plan names."""
    if side.plan["package"] == "Queue":
        queue: multiprocessing.Queue[object] = CONTEXT.Queue(QUEUE_MESSAGES)
        return Channel(queue.put, queue.get)
    # A duplex pipe is a pair of sockets, which is faster for frames and slower for small messages.
    carries_frames = isinstance(side.work, Frames) and side.plan["package"] == "Pipe"
    reader, writer = CONTEXT.Pipe(duplex=carries_frames)
    return Channel(writer.send_bytes, reader.recv_bytes)


def make_block(side: Side) -> SharedMemory | None:
    """The block for frames, if the plan has one. A child inherits it, so it needs no name."""
    if not isinstance(side.work, Frames) or side.plan["package"] != "SharedMemory":
        return None
    block = SharedMemory(side.folder.name + "-block", create=True, size=math.prod(side.work.shape))
    block.unlink()
    return block


def serve(side: Side) -> NoReturn:
    """Forks or hands over, and serves the controller's requests."""
    address = str(side.folder / "handover")
    handover = socket.socket(socket.AF_UNIX)
    if not side.is_lead:
        handover.connect(address)
        socket.send_fds(handover, [b"control"], [side.control.fileno()])
        while True:
            signal.pause()

    handover.bind(address)
    handover.listen()
    forth = [make_channel(side) for _ in range(side.receivers)]
    back = [make_channel(side) for _ in range(side.receivers)]
    block = make_block(side)

    def follow() -> NoReturn:
        # The controller does not know of this process, and ends the lead by SIGKILL.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        _, [control], _, _ = socket.recv_fds(handover.accept()[0], 16, 1)
        follower = Side(side.plan | {"is_lead": False}, socket.socket(fileno=control))
        follower.pin()
        follower.run(lambda follower: run(follower, back, forth, block))

    CONTEXT.Process(target=follow).start()
    run(side, forth, back, block)


def run(
    side: Side, outgoing: list[Channel], incoming: list[Channel], block: SharedMemory | None
) -> NoReturn:
    """Serves the controller's requests over the channels."""
    side.wait_for_other_side()
    if isinstance(side.work, Frames):
        if block is not None:
            run_shared_frames(side, side.work, outgoing[0], incoming[0], block)
        run_frames(side, side.work, outgoing[0], incoming[0])

    def send_to_all(message: bytes) -> None:
        for channel in outgoing:
            channel.send(message)

    is_publisher = side.is_group and side.is_lead
    sends = [send_to_all] if is_publisher else [channel.send for channel in outgoing]
    serve_channels(side, side.work, sends, [channel.receive for channel in incoming])


def run_frames(side: Side, frames: Frames, outgoing: Channel, incoming: Channel) -> NoReturn:
    """The lead sends one array again and again. The follower knows its shape without being told."""
    shape = frames.shape
    frame = make_frame(shape)
    # A pipe takes only a buffer of one dimension.
    flat_frame = frame.reshape(-1)
    index, read_stamp = stamp_index(frames), stamp_reader(frames)

    def ping(stamps: Iterable[int]) -> None:
        for stamp in stamps:
            frame[index] = stamp
            outgoing.send(flat_frame)
            if incoming.receive() != REPLIES[stamp]:
                raise wrong_reply(stamp)

    def echo() -> None:
        stamp = None
        while stamp != LAST_STAMP:
            stamp = read_stamp(np.ndarray(shape, np.uint8, incoming.receive()))
            outgoing.send(REPLIES[stamp])

    serve_frames(side, ping, echo)


def run_shared_frames(
    side: Side, frames: Frames, outgoing: Channel, incoming: Channel, block: SharedMemory
) -> NoReturn:
    """Each side keeps one array over the block, which the reply frees for the next frame."""
    frame = np.ndarray(frames.shape, np.uint8, block.buf)
    source = make_frame(frames.shape) if frames.is_copied else None
    index, read_stamp = stamp_index(frames), stamp_reader(frames)
    send, receive = outgoing.send, incoming.receive

    def ping(stamps: Iterable[int]) -> None:
        for stamp in stamps:
            if source is None:
                frame[index] = stamp
            else:
                source[index] = stamp
                np.copyto(frame, source)
            send(b"")
            if receive() != REPLIES[stamp]:
                raise wrong_reply(stamp)

    def echo() -> None:
        stamp = None
        while stamp != LAST_STAMP:
            receive()
            stamp = read_stamp(frame)
            send(REPLIES[stamp])

    serve_frames(side, ping, echo)


if __name__ == "__main__":
    main(serve)
