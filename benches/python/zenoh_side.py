"""`eclipse-zenoh` between two peers on a Unix socket: reliable, blocking, and with no scouting.

Round trips are express, and streams batched. Frames go through Zenoh's shared memory, from which
its package can only read by copying.
"""

import json
import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

import numpy as np
import zenoh
import zenoh.shm
from channels import Receive, serve_channels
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

QUEUE_SAMPLES = 1 << 14

# A frame's memory is free again only a little after its reply.
POOL_FRAMES = 4


def serve(side: Side) -> NoReturn:
    """Connects, and serves the controller's requests."""
    with side.starting_threads():
        session = zenoh.open(make_config(side))
    outgoing, incoming = side.channel_names()
    receives = [subscribe(session, name) for name in incoming]
    side.wait_for_other_side()
    is_stream = not isinstance(side.work, Frames) and side.work.round_trip is None
    publishers = [
        session.declare_publisher(
            name, congestion_control=zenoh.CongestionControl.BLOCK, express=not is_stream
        )
        for name in outgoing
    ]
    for publisher in publishers:
        # Zenoh's stubs take the status itself for a bool.
        while not publisher.matching_status.matching:  # type: ignore[attr-defined]
            time.sleep(0.001)
    if isinstance(side.work, Frames):
        run_frames(side, side.work, publishers[0], receives[0])
    serve_channels(side, side.work, [publisher.put for publisher in publishers], receives)


def make_config(side: Side) -> zenoh.Config:
    """The lead listens on one socket, and the follower connects to just that.

    By default Zenoh would listen on every interface, and scout by multicast and gossip.
    """
    endpoints = [f"unixsock-stream/{side.folder / 'zenoh'}"]
    config = {
        "mode": "peer",
        "listen": {"endpoints": endpoints if side.is_lead else []},
        "connect": {"endpoints": [] if side.is_lead else endpoints},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
        "transport": {
            "link": {"protocols": ["unixsock-stream"]},
            "shared_memory": {"enabled": isinstance(side.work, Frames)},
        },
    }
    return zenoh.Config.from_json5(json.dumps(config))


def subscribe(session: zenoh.Session, name: str) -> Receive:
    """The side's own thread takes the messages, as with every other system."""
    subscriber = session.declare_subscriber(name, zenoh.handlers.FifoChannel(QUEUE_SAMPLES))
    return lambda: subscriber.recv().payload.to_bytes()


def run_frames(
    side: Side, frames: Frames, publisher: zenoh.Publisher, receive: Receive
) -> NoReturn:
    """The follower knows the shape without being told."""
    shape, frame_bytes = frames.shape, math.prod(frames.shape)
    # Zenoh's buffers can be filled from a bytearray, and not from an array.
    source = bytearray(make_frame(shape).data)
    source_frame = np.ndarray(shape, np.uint8, source)
    if side.is_lead:
        pool = zenoh.shm.ShmProvider.default_backend(POOL_FRAMES * frame_bytes)
    policy = zenoh.shm.BlockOn(zenoh.shm.GarbageCollect())
    index, read_stamp = stamp_index(frames), stamp_reader(frames)

    def ping(stamps: Iterable[int]) -> None:
        for stamp in stamps:
            frame = pool.alloc(frame_bytes, policy)
            if frames.is_copied or frames.is_filled:
                source_frame[index] = stamp
                frame[:] = source
            else:
                frame[0] = stamp
            publisher.put(frame)
            if receive() != REPLIES[stamp]:
                raise wrong_reply(stamp)

    def echo() -> None:
        stamp = None
        while stamp != LAST_STAMP:
            stamp = read_stamp(np.ndarray(shape, np.uint8, receive()))
            publisher.put(REPLIES[stamp])

    # After one round trip each side has mapped all that it needs of the other's memory.
    if side.is_lead:
        ping([LAST_STAMP])
    else:
        echo()
    unlink_shared_memory()
    serve_frames(side, ping, echo)


def unlink_shared_memory() -> None:
    """Removes the names of the segments that this process maps, so that they end with it.

    Zenoh cannot give them a prefix by which the controller would find them.
    """
    for line in Path("/proc/self/maps").read_text().splitlines():
        path = Path(line.split()[-1])
        if path.match("/dev/shm/*.zenoh"):
            path.unlink(missing_ok=True)


if __name__ == "__main__":
    main(serve)
