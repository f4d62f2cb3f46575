"""nearwire's package, with no option but the way to wait."""

import asyncio
from collections.abc import Iterable
from typing import NoReturn

import nearwire
import numpy as np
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

GROUP = "group"
TIMEOUT_SECONDS = 60

# The receiver, the action and the payload, as the lead and as the follower have them.
LeadMessage = tuple[nearwire.Reference, str, bytes]
FollowerMessage = tuple[nearwire.Worker, str, bytes]


def serve(side: Side) -> NoReturn:
    """Connects, and serves the controller's requests."""
    if isinstance(side.work, Frames):
        run_frames(side, side.work)
    if side.is_lead:
        lead(side, side.work)
    follow(side, side.work)


def open_worker(side: Side, name: str) -> nearwire.Worker:
    """The environment names the rendezvous."""
    return nearwire.Worker(name, wait="spin") if side.wait == "Spin" else nearwire.Worker(name)


def lead(side: Side, traffic: Traffic) -> NoReturn:
    """Sends the traffic from one worker."""
    worker = open_worker(side, "lead")
    side.wait_for_other_side()
    receivers = [
        worker.wait_for(f"follower-{index}", timeout=TIMEOUT_SECONDS)
        for index in range(traffic.receivers)
    ]

    def prepare(receiver: int, action: str, payload: bytes) -> LeadMessage:
        return receivers[receiver], action, payload

    def stream(messages: Iterable[LeadMessage]) -> None:
        for receiver, action, payload in messages:
            worker.send(receiver, action, payload)

    def publish(messages: Iterable[LeadMessage]) -> None:
        for _, action, payload in messages:
            publisher.publish(action, payload)

    def ping(messages: Iterable[LeadMessage]) -> None:
        for receiver, action, payload in messages:
            worker.send(receiver, action, payload)
            echo = worker.recv()
            if echo.action != action or echo.payload != payload:
                raise wrong_reply(payload)

    def call(messages: Iterable[LeadMessage]) -> None:
        for receiver, action, payload in messages:
            echo = worker.call(receiver, action, payload, timeout=TIMEOUT_SECONDS)
            if echo.action != action or echo.payload != payload:
                raise wrong_reply(payload)

    async def ping_async(messages: Iterable[LeadMessage]) -> None:
        for receiver, action, payload in messages:
            await worker.send_async(receiver, action, payload)
            echo = await worker.recv_async()
            if echo.action != action or echo.payload != payload:
                raise wrong_reply(payload)

    if side.wait == "Asyncio":
        runner = asyncio.Runner()
        serve_messages(side, traffic, prepare, lambda messages: runner.run(ping_async(messages)))
    if traffic.is_group:
        publisher = worker.publisher(GROUP)
        serve_messages(side, traffic, prepare, publish)
    loop = {None: stream, "Send": ping, "Call": call}[traffic.round_trip]
    serve_messages(side, traffic, prepare, loop)


def follow(side: Side, traffic: Traffic) -> NoReturn:
    """Receives the traffic, with a worker for each receiver."""
    workers = [open_worker(side, f"follower-{index}") for index in range(traffic.receivers)]
    if traffic.is_group:
        for worker in workers:
            worker.subscribe(GROUP)
    side.wait_for_other_side()
    sender = workers[0].wait_for("lead", timeout=TIMEOUT_SECONDS)

    def prepare(receiver: int, action: str, payload: bytes) -> FollowerMessage:
        return workers[receiver], action, payload

    def drain(messages: Iterable[FollowerMessage]) -> None:
        for worker, action, payload in messages:
            message = worker.recv()
            if message.action != action or message.payload != payload:
                return check_last(message.action, message.payload, payload)

    def echo(messages: Iterable[FollowerMessage]) -> None:
        for worker, action, payload in messages:
            message = worker.recv()
            got_action, got_payload = message.action, message.payload
            worker.send(sender, got_action, got_payload)
            if got_action != action or got_payload != payload:
                return check_last(got_action, got_payload, payload)

    def reply(messages: Iterable[FollowerMessage]) -> None:
        for worker, action, payload in messages:
            message = worker.recv()
            got_action, got_payload = message.action, message.payload
            message.reply(got_payload, action=got_action)
            if got_action != action or got_payload != payload:
                return check_last(got_action, got_payload, payload)

    async def echo_async(messages: Iterable[FollowerMessage]) -> None:
        for worker, action, payload in messages:
            message = await worker.recv_async()
            got_action, got_payload = message.action, message.payload
            await worker.send_async(sender, got_action, got_payload)
            if got_action != action or got_payload != payload:
                return check_last(got_action, got_payload, payload)

    if side.wait == "Asyncio":
        runner = asyncio.Runner()
        serve_messages(side, traffic, prepare, lambda messages: runner.run(echo_async(messages)))
    loop = {None: drain, "Send": echo, "Call": reply}[traffic.round_trip]
    serve_messages(side, traffic, prepare, loop)


def run_frames(side: Side, frames: Frames) -> NoReturn:
    """Each frame is a new array from the pool, or else one array in ordinary memory."""
    shape = frames.shape
    worker = open_worker(side, "lead" if side.is_lead else "follower")
    side.wait_for_other_side()
    other = worker.wait_for("follower" if side.is_lead else "lead", timeout=TIMEOUT_SECONDS)
    pool = worker.pool()
    source = make_frame(shape) if frames.is_copied else None
    index, read_stamp = stamp_index(frames), stamp_reader(frames)

    def ping(stamps: Iterable[int]) -> None:
        for stamp in stamps:
            frame = pool.empty(shape, np.uint8) if source is None else source
            frame[index] = stamp
            worker.send(other, "frame", arrays=[frame])
            # An array that is still held keeps the pool from using its memory again.
            del frame
            if worker.recv().payload != REPLIES[stamp]:
                raise wrong_reply(stamp)

    def echo() -> None:
        stamp = None
        while stamp != LAST_STAMP:
            stamp = read_stamp(worker.recv().arrays[0])
            worker.send(other, "seen", REPLIES[stamp])

    serve_frames(side, ping, echo)


if __name__ == "__main__":
    main(serve)
