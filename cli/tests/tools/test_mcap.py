"""Recordings exchanged with the `mcap` package."""

import json
import time

import cbor2
import pytest
from conftest import LONG
from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType, Writer


def test_the_package_reads_a_recording_as_the_manual_describes_it(stage):
    file, blob = stage.folder / "ours.mcap", stage.folder / "blob"
    blob.write_bytes(bytes(range(256)) * 1000)
    start = time.time_ns()
    recorder = stage.start("record", file, "quotes", "frames@video", "--count", "2")
    stage.run("pub", "quotes", "227.5", "--action", "AAPL", "--from", "desk")
    stage.run("pub", "frames@video", "no. 1", "--blob", blob, "--flag", "-7", "--from", "camera")
    assert recorder.wait(LONG) == 0

    with file.open("rb") as stream:
        reader = make_reader(stream, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == 2
        found = {channel.topic: (channel, it) for _, channel, it in reader.iter_messages()}
    channel, message = found["quotes"]
    assert message.data == b"227.5" and start < message.log_time < time.time_ns()
    assert channel.metadata["nearwire.version"] == "1"
    label = {"from": "desk@local", "action": "AAPL", "flag": 0, "priority": 2}
    assert json.loads(channel.metadata["nearwire.label"]) == label
    channel, message = found["frames@video"]
    assert channel.message_encoding == "cbor"
    assert cbor2.loads(message.data) == {
        "label": {"from": "camera@local", "action": "", "flag": -7, "priority": 2},
        "payload": b"no. 1",
        "blobs": [blob.read_bytes()],
    }


def write(file, times, topics=("/imu",), **options):
    with file.open("wb") as stream:
        writer = Writer(stream, chunk_size=500, **options)
        writer.start("ros2", "another tool")
        schema = writer.register_schema("sensor_msgs/msg/Imu", "jsonschema", b"{}")
        channels = [writer.register_channel(topic, "json", schema) for topic in topics]
        writer.add_attachment(0, 0, "notes", "text/plain", b"no message")
        for at in times:
            for channel in channels:
                writer.add_message(channel, at, f"<{at}>".encode(), at)
        writer.finish()


def replay(stage, file, count):
    subscriber = stage.start("sub", "/imu", "--count", str(count), "--json")
    replayed = stage.run("replay", file, check=False)
    messages = [json.loads(line) for line in subscriber.communicate(timeout=LONG)[0].splitlines()]
    assert {message["action"] for message in messages} == {"sensor_msgs/msg/Imu"}
    times = [int(message["payload"][1:-1]) for message in messages]
    return times, replayed.returncode, replayed.stderr.decode()


SHUFFLED = [at * 37 % 200 for at in range(200)]


@pytest.mark.parametrize("compression", list(CompressionType))
def test_its_files_replay_in_the_order_of_their_times(stage, compression):
    file = stage.folder / "theirs.mcap"
    write(file, SHUFFLED, compression=compression)
    assert replay(stage, file, 200) == (sorted(SHUFFLED), 0, "replayed 200 messages\n")


@pytest.mark.parametrize("options", [{"use_chunking": False}, {"index_types": IndexType.NONE}])
def test_a_file_with_no_index_replays_in_its_own_order_and_says_so(stage, options):
    file = stage.folder / "theirs.mcap"
    write(file, SHUFFLED, **options)
    times, status, said = replay(stage, file, 200)
    assert (times, status) == (SHUFFLED, 0) and "out of order" in said


def test_a_cut_file_replays_up_to_the_cut(stage):
    file = stage.folder / "theirs.mcap"
    write(file, range(200))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    times, status, said = replay(stage, file, 50)
    assert (times, status) == (list(range(50)), 1) and "cut short" in said


@pytest.mark.parametrize("index_types", [IndexType.ALL, IndexType.NONE])
def test_a_damaged_chunk_is_not_published(stage, index_types):
    file = stage.folder / "theirs.mcap"
    write(file, range(200), compression=CompressionType.NONE, index_types=index_types)
    file.write_bytes(file.read_bytes().replace(b"<100>", b"<999>"))
    times, status, said = replay(stage, file, 50)
    assert (times, status) == (list(range(50)), 1) and "checksum" in said
    assert int(said.split("beyond ")[1].split()[0]) <= 100


def test_a_topic_that_cannot_be_a_group_is_named_and_the_rest_go_on(stage):
    file = stage.folder / "theirs.mcap"
    write(file, range(5), topics=("a@b@c", "/imu", "", "x" * 300))
    times, status, said = replay(stage, file, 5)
    assert (times, status) == (list(range(5)), 1)
    assert '"a@b@c" is left out' in said and "15 messages" in said
