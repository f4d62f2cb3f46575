"""The gateway within the memory and the CPUs that it was given."""

import os
import queue
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import nearwire_v1_pb2 as nw
import pytest
from stage import BINARIES, MIB, PATIENCE, numbered

LIMIT_BYTES = 256 * MIB

# Hides the cgroups, in a mount namespace, behind files that state a limit. Nothing enforces it, so a
# gateway that passes it fails an assertion rather than meet the OOM killer.
STATE_LIMIT = f"""
set -e
for folder in $(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET); do
    mount -t tmpfs none "$folder"
    echo {LIMIT_BYTES} | tee "$folder/memory.max" >"$folder/memory.limit_in_bytes"
done
test -n "$folder"
exec "$@"
"""


@pytest.fixture
def limited(stage):
    gateway = stage.gateway_under(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", STATE_LIMIT, "sh"]
    )
    yield gateway
    assert gateway.process.peak_memory_bytes() < LIMIT_BYTES


def test_stalled_subscribers_share_the_memory_and_cost_one_that_reads_nothing(limited):
    stalled = [limited.connect().subscribe("news") for _ in range(12)]
    reading, count = limited.subscribe("news"), 160
    for number in range(count):
        message = nw.Message(payload=numbered(number, 256 << 10))
        limited.Publish(iter([nw.PublishRequest(group="news", message=message)]))
        assert int(next(reading).message.payload) == number
    for events in stalled[:2]:
        expected = 0
        while expected < count:
            event = next(events)
            assert event.notice.missed or int(event.message.payload) == expected
            expected += event.notice.missed or 1


def test_a_stream_does_not_keep_the_memory_of_its_largest_event(stage, limited):
    streams = []
    for number in range(24):
        streams.append(limited.open(f"sink-{number}")[0])
        stage.run("send", f"sink-{number}", stdin=bytes(12 * MIB))
        assert len(next(streams[-1]).message.payload) == 12 * MIB


def test_workers_that_do_not_read_share_the_memory_and_lose_nothing(stage, limited):
    streams = [limited.connect().open(f"sink-{number}")[0] for number in range(24)]
    file = stage.file("blob", bytes(12 * MIB))
    for number in range(24):
        stage.run("send", f"sink-{number}", "", "--blob", file)
    stage.start(BINARIES / "nearwire", "send", "small", "passes", "--wait", "60s")
    assert next(limited.open("small")[0]).message.payload == b"passes"
    with ThreadPoolExecutor(len(streams)) as readers:
        sizes = readers.map(lambda events: len(next(events).message.blobs[0]), streams)
        assert list(sizes) == [12 * MIB] * 24


def test_requests_past_the_memory_are_refused_until_others_end(limited):
    request = nw.SendRequest(target="sink", wait=True, message=nw.Message(payload=bytes(12 * MIB)))
    ended, sends = queue.Queue(), [limited.begin("Send", iter([request])) for _ in range(24)]
    for sending in sends:
        sending.add_done_callback(ended.put)
    # An eighth of the limit holds two of them.
    for _ in range(22):
        refused = ended.get(timeout=PATIENCE)
        assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED, refused.details()
    events, _ = limited.open("sink")
    for _ in range(2):
        assert len(next(events).message.payload) == 12 * MIB
        assert ended.get(timeout=PATIENCE).result().sent == 1
    assert limited.Send(iter([request])).sent == 1


def test_its_threads_stay_on_the_cpus_that_it_was_given(stage, broker):
    cpu = min(os.sched_getaffinity(0))
    gateway = stage.gateway_under(["taskset", "--cpu-list", str(cpu)])
    _streams = gateway.open("sink"), gateway.subscribe("news")
    gateway.send("sink", payload=bytes(MIB))
    gateway.SetState(nw.SetStateRequest(topic=b"a"))
    threads = Path(f"/proc/{gateway.process.child.pid}/task").iterdir()
    assert {frozenset(os.sched_getaffinity(int(it.name))) for it in threads} == {frozenset([cpu])}
