"""iceoryx2's package: publish-subscribe services, polled, or with an event service to sleep on.

The services are set up as in `benches/src/systems/iceoryx2.rs`. Samples are loaned and written in
place. They have a fixed size and are reached by their address, which is faster than the package's
slices and its `payload()`.
"""

import ctypes
import math
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import iceoryx2 as iox2  # type: ignore[import-untyped]
import numpy as np
from channels import bare, check_last_bare, encode, no_channel
from passes import (
    LAST_ACTION,
    LAST_STAMP,
    check_last,
    make_frame,
    serve_frames,
    serve_messages,
    stamp_index,
    stamp_reader,
    wrong_reply,
)
from side import Frames, Side, Traffic, main

# The default of 2 would stall a stream.
BUFFER_SAMPLES = 1024
CACHE_LINE_BYTES = 64


def serve(side: Side) -> NoReturn:
    """Connects, and serves the controller's requests."""
    if isinstance(side.work, Frames):
        run_frames(side, side.work)
    run_messages(side, side.work)


class Services:
    """A node, and the ports that it makes."""

    def __init__(self, side: Side, buffer_samples: int) -> None:
        self.buffer_samples = buffer_samples
        self.subscribers = side.receivers if side.is_group else 1
        iox2.set_log_level(iox2.LogLevel.Error)
        # Files go in the folder. Shared memory cannot, and takes the folder's name as its prefix,
        # by which the controller finds and removes it.
        config = iox2.config.default()
        config.global_cfg.root_path = iox2.Path.new(str(side.folder))
        config.global_cfg.prefix = iox2.FileName.new(side.folder.name)
        builder = iox2.NodeBuilder.new().config(config)
        builder = builder.signal_handling_mode(iox2.SignalHandlingMode.Disabled)
        self.node = builder.create(iox2.ServiceType.Ipc)

    def subscriber(self, name: str, sample_bytes: int) -> Any:
        """A subscriber to samples of so many bytes."""
        return self._samples(name, sample_bytes).subscriber_builder().create()

    def publisher(self, name: str, sample_bytes: int) -> Any:
        """A publisher that waits for room, and so loses nothing."""
        builder = self._samples(name, sample_bytes).publisher_builder()
        return builder.backpressure_strategy(iox2.BackpressureStrategy.RetryUntilDelivered).create()

    def events(self, name: str) -> Any:
        """The event service by which a channel's sender wakes its receivers."""
        builder = self.node.service_builder(iox2.ServiceName.new(name)).event()
        builder = builder.max_notifiers(1).max_listeners(self.subscribers)
        return builder.event_id_max_value(0).open_or_create()

    def _samples(self, name: str, sample_bytes: int) -> Any:
        class Sample(ctypes.Structure):
            _fields_ = [("data", ctypes.c_char * sample_bytes)]

        return (
            self.node.service_builder(iox2.ServiceName.new(name))
            .publish_subscribe(Sample)
            .payload_alignment(iox2.Alignment.new(CACHE_LINE_BYTES))
            .max_publishers(1)
            .max_subscribers(self.subscribers)
            .history_size(0)
            .subscriber_max_buffer_size(self.buffer_samples)
            .enable_safe_overflow(False)
            .open_or_create()
        )


# How to loan a sample, and how to wake its receivers.
Sender = tuple[Callable[[], Any], Callable[[], object]]
# How to take a sample if there is one, and how to sleep until there may be.
Receiver = tuple[Callable[[], Any], Callable[[], object]]
# A sender, a receiver, the action as `encode` gives it, and the payload.
PreparedMessage = tuple[Sender, Receiver, bytes, bytes, bytes]


def run_messages(side: Side, traffic: Traffic) -> NoReturn:
    """The loops of `channels`, written out so that no function of ours is called for a message.

    The script's messages have no zero byte, so one ends each, and no length need be sent.
    """
    longest = max(max(len(action), len(LAST_ACTION)) + size for _, action, size in traffic.script)
    sample_bytes = longest + len(b" \0")
    text_at = (ctypes.c_char * sample_bytes).from_address
    sleeps, is_bare = side.wait != "Spin", traffic.has_one_action
    services = Services(side, BUFFER_SAMPLES)

    def open_sender(name: str) -> Sender:
        loan = services.publisher(name, sample_bytes).loan_uninit
        return loan, services.events(name).notifier_builder().create().notify

    def open_receiver(name: str) -> Receiver:
        poll = services.subscriber(name, sample_bytes).receive
        return poll, services.events(name).listener_builder().create().blocking_wait

    outgoing, incoming = side.channel_names()
    receivers = [open_receiver(name) for name in incoming]
    side.wait_for_other_side()
    senders = [open_sender(name) for name in outgoing]

    def prepare(index: int, action: str, payload: bytes) -> PreparedMessage:
        sender = senders[index] if senders else (no_channel, no_channel)
        receiver = receivers[index] if receivers else (no_channel, no_channel)
        return sender, receiver, *encode(action), bare(action, payload) if is_bare else payload

    def stream(messages: Iterable[PreparedMessage]) -> None:
        for (loan, notify), _, prefix, _, payload in messages:
            sample = loan()
            text_at(sample.payload_ptr).value = payload if is_bare else prefix + payload
            sample.assume_init().send()
            if sleeps:
                notify()

    def ping(messages: Iterable[PreparedMessage]) -> None:
        for (loan, notify), (poll, wait), prefix, _, payload in messages:
            message = payload if is_bare else prefix + payload
            sample = loan()
            text_at(sample.payload_ptr).value = message
            sample.assume_init().send()
            if sleeps:
                notify()
            while (sample := poll()) is None:
                if sleeps:
                    wait()
            if text_at(sample.payload_ptr).value != message:
                raise wrong_reply(payload)

    has_replies = traffic.round_trip is not None

    def follow(messages: Iterable[PreparedMessage]) -> None:
        for (loan, notify), (poll, wait), _, action, payload in messages:
            while (sample := poll()) is None:
                if sleeps:
                    wait()
            message = text_at(sample.payload_ptr).value
            del sample
            if has_replies:
                reply = loan()
                text_at(reply.payload_ptr).value = message
                reply.assume_init().send()
                if sleeps:
                    notify()
            if is_bare:
                if message != payload:
                    return check_last_bare(message, payload)
            else:
                got_action, _, got_payload = message.partition(b" ")
                if got_action != action or got_payload != payload:
                    return check_last(got_action.decode(), got_payload, payload)

    lead = ping if has_replies else stream
    serve_messages(side, traffic, prepare, lead if side.is_lead else follow)


def run_frames(side: Side, frames: Frames) -> NoReturn:
    """Both sides poll, and see a sample as an array. The follower knows the shape already."""
    shape, frame_bytes = frames.shape, math.prod(frames.shape)
    # NumPy's stubs do not know that an array of ctypes is a buffer.
    frame_at: Callable[[int], Any] = (ctypes.c_uint8 * frame_bytes).from_address
    reply_at = ctypes.c_uint8.from_address
    source = make_frame(shape) if frames.is_copied else None
    services = Services(side, buffer_samples=1)
    [outgoing], [incoming] = side.channel_names()
    poll = services.subscriber(incoming, 1 if side.is_lead else frame_bytes).receive
    side.wait_for_other_side()
    loan = services.publisher(outgoing, frame_bytes if side.is_lead else 1).loan_uninit
    index, read_stamp = stamp_index(frames), stamp_reader(frames)

    def ping(stamps: Iterable[int]) -> None:
        for stamp in stamps:
            sample = loan()
            frame = np.ndarray(shape, np.uint8, frame_at(sample.payload_ptr))
            if source is None:
                frame[index] = stamp
            else:
                source[index] = stamp
                np.copyto(frame, source)
            sample.assume_init().send()
            while (reply := poll()) is None:
                pass
            if reply_at(reply.payload_ptr).value != stamp:
                raise wrong_reply(stamp)

    def echo() -> None:
        stamp = None
        while stamp != LAST_STAMP:
            while (sample := poll()) is None:
                pass
            stamp = read_stamp(np.ndarray(shape, np.uint8, frame_at(sample.payload_ptr)))
            # The next frame then goes in the same memory, which is still in the cache.
            del sample
            reply = loan()
            reply_at(reply.payload_ptr).value = stamp
            reply.assume_init().send()

    serve_frames(side, ping, echo)


if __name__ == "__main__":
    main(serve)
