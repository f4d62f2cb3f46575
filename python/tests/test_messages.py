"""Sending and receiving."""

import array
import logging
import pickle
import select

import nearwire
import pytest


@pytest.fixture
def pair():
    with nearwire.Worker("sink") as sink, nearwire.Worker("source") as source:
        yield source, sink


def test_a_message_from_another_process_has_its_whole_envelope(spawn):
    with nearwire.Worker("greeter") as worker:
        spawn("""
            import nearwire
            worker = nearwire.Worker("visitor")
            greeter = worker.wait_for("greeter", timeout=30)
            worker.send(greeter, "grüß", b"hello", flag=-7, priority=1)
        """)
        message = worker.recv(timeout=30)
    assert (message.action, message.payload, message.text) == ("grüß", b"hello", "hello")
    assert (message.flag, message.priority, message.sequence) == (-7, 1, 1)
    assert (message.sender.name, message.sender.domain) == ("visitor", "local")
    assert (message.group, message.published, message.sent_ns, message.type) == (None,) * 4
    assert (message.arrays, message.blobs, message.is_call) == ((), (), False)
    assert repr(message) == "<nearwire.Message 'grüß' from 'visitor@local', 5 bytes>"


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (None, b""),
        ("é", "é".encode()),
        (bytearray(b"abc"), b"abc"),
        (memoryview(b"abcdef")[::2], b"ace"),
        (array.array("H", [1, 2]), array.array("H", [1, 2]).tobytes()),
        (bytes(range(256)) * 4096, bytes(range(256)) * 4096),
    ],
    ids=["none", "text", "bytearray", "strided", "array", "larger than the ring"],
)
def test_any_buffer_is_a_payload(pair, payload, expected):
    source, sink = pair
    source.send("sink", "data", payload)
    assert sink.recv(timeout=30).payload == expected


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"payload": 5}, TypeError, "nearwire.cbor"),
        ({"priority": 4}, ValueError, "no priority 4"),
        ({"priority": -1}, ValueError, "no priority -1"),
        ({"when_full": "block"}, ValueError, "choose 'wait', 'fail' or 'drop'"),
        ({"when_full": "drop", "timeout": 1}, ValueError, "timeout goes only with"),
        ({"timeout": float("nan")}, ValueError, "NaN"),
        ({"blobs": b"one"}, TypeError, "takes a list"),
        ({"action": "a" * 256}, nearwire.Invalid, "past the limit of 255"),
        ({"to": "nobody"}, nearwire.NotFound, 'no worker "nobody"'),
        ({"to": 5}, TypeError, "a str or a Reference"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_sent(pair, arguments, error, words):
    source, sink = pair
    with pytest.raises(error, match=words):
        source.send(**{"to": "sink", "action": "a"} | arguments)
    assert sink.try_recv() is None


def test_a_receive_times_out_with_the_builtin_exception(pair):
    _, sink = pair
    for timeout in (0, -1, 0.05):
        with pytest.raises(TimeoutError, match="a message to") as raised:
            sink.recv(timeout)
        assert raised.value.worker == sink.reference
    with pytest.raises(TimeoutError, match='no worker "late"'):
        sink.wait_for("late", timeout=0.01)


def test_a_full_ring_fails_drops_or_times_out_as_asked():
    with nearwire.Worker("sink", ring_bytes=4096) as sink, nearwire.Worker() as source:
        sent = 0
        while source.send("sink", "a", b"x", when_full="drop") is not None:
            sent += 1
        with pytest.raises(nearwire.Full) as full:
            source.send("sink", "a", when_full="fail")
        assert (full.value.kind, full.value.worker) == ("full", sink.reference)
        with pytest.raises(TimeoutError, match="room in the ring"):
            source.send("sink", "a", timeout=0.02)
        assert len(list(iter(sink.try_recv, None))) == sent


def test_a_long_stream_through_a_small_ring_arrives_whole_and_in_order(spawn):
    with nearwire.Worker("sink", ring_bytes=4096) as sink:
        spawn("""
            import nearwire
            worker = nearwire.Worker()
            for number in range(5000):
                worker.send("sink", f"action{number % 70}", b"x" * (number % 3000), flag=number)
        """)
        for number, message in zip(range(5000), sink, strict=False):
            assert (message.flag, message.action) == (number, f"action{number % 70}")
            assert len(message.payload) == number % 3000


def test_a_sender_learns_how_far_its_receiver_had_finished(pair):
    source, sink = pair
    for _ in range(5):
        source.send("sink", "job")
    for _ in range(3):
        sink.recv(timeout=30)
    source.monitor("sink")
    sink.close()
    with pytest.raises(nearwire.Ending):
        source.recv(timeout=30)
    with pytest.raises(nearwire.Ended, match="finished 2 of 5") as raised:
        source.send(sink.reference, "job")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.worker, copy.died, copy.progress.unfinished) == (sink.reference, False, 3)
    assert copy.progress.finished == (0, 0, 2, 0)


def test_a_reference_survives_text_and_pickle(pair):
    source, sink = pair
    assert nearwire.Reference(str(sink.reference)) == sink.reference
    assert {pickle.loads(pickle.dumps(sink.reference))} == {sink.reference}
    source.send(str(sink.reference), "a")
    assert sink.recv(timeout=30).sender == source.reference
    with pytest.raises(TypeError, match="pass its reference"):
        pickle.dumps(sink)


def test_a_name_is_held_until_the_close_or_the_collection():
    worker = nearwire.Worker("only")
    with pytest.raises(nearwire.NameTaken) as taken:
        nearwire.Worker("only")
    assert taken.value.address == "only@local"
    worker.send("only", "kept")
    message = worker.recv(timeout=30)
    del worker, taken
    with nearwire.Worker("only") as successor:
        assert repr(successor) == "<nearwire.Worker 'only@local'>"
    assert repr(successor) == "<nearwire.Worker 'only@local', closed>"
    assert message.action == "kept"


def test_domains_keep_names_apart(tmp_path):
    elsewhere = nearwire.Domain("plant", rendezvous=tmp_path / "elsewhere")
    with nearwire.Worker("arm", domain="plant") as arm, nearwire.Worker() as other:
        assert (arm.domain.name, arm.domain.find("arm")) == ("plant", arm.reference)
        with pytest.raises(nearwire.NotFound):
            elsewhere.find("arm")
        other.send("arm@plant", "move")
        assert arm.recv(timeout=30).action == "move"


def test_select_waits_on_a_worker(pair):
    source, sink = pair
    sink.fileno()
    source.send("sink", "a")
    assert select.select([sink], [], [], 30)[0] == [sink]
    assert sink.recv(timeout=30).action == "a"
    assert sink.try_recv() is None
    assert select.select([sink], [], [], 0)[0] == []


def test_send_times_come_to_a_worker_that_asks():
    with nearwire.Worker(send_times=True) as timed:
        timed.send(timed.reference, "a")
        assert timed.recv(timeout=30).sent_ns > 1_700_000_000 * 10**9


def test_a_ring_lies_on_the_node_that_was_asked_for(pair):
    source, _ = pair
    with nearwire.Worker("placed", node=0, placement="strict", ring_bytes=65536):
        assert source.pages("placed").node == 0
    with pytest.raises(OSError, match="node 999"):
        nearwire.Worker(node=999)


def test_the_runtimes_warnings_go_to_logging(pair, caplog):
    source, sink = pair
    sink.subscribe("jobs", queue="all")
    source.publisher("jobs").publish("job")
    source.close()
    [record] = caplog.records
    assert (record.name, record.levelno) == ("nearwire", logging.WARNING)
    assert "unfinished" in record.message


def test_more_actions_than_are_remembered_all_arrive_as_they_were_sent(pair):
    source, sink = pair
    for number in range(20_000):
        source.send("sink", str(number % 9000))
        assert sink.recv(timeout=30).action == str(number % 9000)
