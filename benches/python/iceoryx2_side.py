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
from channels import Receive, Send, serve_channels
from passes import LAST_ACTION, LAST_STAMP, make_frame, serve_frames, wrong_reply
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


def run_messages(side: Side, traffic: Traffic) -> NoReturn:
    """The script's messages have no zero byte, so one ends each, and no length need be sent."""
    longest = max(max(len(action), len(LAST_ACTION)) + size for _, action, size in traffic.script)
    sample_bytes = longest + len(b" \0")
    text_at = (ctypes.c_char * sample_bytes).from_address
    sleeps = side.wait != "Spin"
    services = Services(side, BUFFER_SAMPLES)

    def open_sender(name: str) -> Send:
        loan = services.publisher(name, sample_bytes).loan_uninit
        notify = services.events(name).notifier_builder().create().notify

        def send(message: bytes) -> None:
            sample = loan()
            text_at(sample.payload_ptr).value = message
            sample.assume_init().send()
            if sleeps:
                notify()

        return send

    def open_receiver(name: str) -> Receive:
        poll = services.subscriber(name, sample_bytes).receive
        wait = services.events(name).listener_builder().create().blocking_wait

        def receive() -> bytes:
            while (sample := poll()) is None:
                if sleeps:
                    wait()
            message: bytes = text_at(sample.payload_ptr).value
            return message

        return receive

    outgoing, incoming = side.channel_names()
    receives = [open_receiver(name) for name in incoming]
    side.wait_for_other_side()
    serve_channels(side, traffic, [open_sender(name) for name in outgoing], receives)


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

    def ping(stamps: Iterable[int]) -> None:
        for stamp in stamps:
            sample = loan()
            frame = np.ndarray(shape, np.uint8, frame_at(sample.payload_ptr))
            if source is None:
                frame[0, 0, 0] = stamp
            else:
                source[0, 0, 0] = stamp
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
            stamp = np.ndarray(shape, np.uint8, frame_at(sample.payload_ptr)).item(0)
            # The next frame then goes in the same memory, which is still in the cache.
            del sample
            reply = loan()
            reply_at(reply.payload_ptr).value = stamp
            reply.assume_init().send()

    serve_frames(side, ping, echo)


if __name__ == "__main__":
    main(serve)
