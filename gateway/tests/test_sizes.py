"""nearwire.v1: clients with gRPC's own limit of 4 MiB."""

import nearwire_v1_pb2 as nw
import pytest
from stage import MIB, fails


@pytest.fixture
def stock(gateway):
    return gateway.connect(is_stock=True)


def test_a_worker_gets_a_notice_for_a_larger_message_and_goes_on(gateway, stock):
    events, _ = stock.open("sink")
    for message in {"payload": bytes(5 * MIB)}, {"blobs": [bytes(MIB)] * 4}:
        gateway.send("sink", **message)
        notice = next(events).notice
        assert notice.missed == 1
        assert "nearwire-max-event-bytes" in notice.text
    with fails("FAILED_PRECONDITION", "left out"):
        gateway.Call(nw.CallRequest(target="sink", message=nw.Message(payload=bytes(5 * MIB))))
    assert next(events).notice.missed == 1
    gateway.send("sink", payload=b"next")
    assert next(events).message.payload == b"next"


def test_an_event_of_exactly_the_limit_passes(gateway, stock):
    (events, _), (_events, source) = stock.open("sink"), gateway.open()
    gateway.send("sink", source.handle, payload=bytes(3 * MIB))
    most = 4 * MIB - (next(events).ByteSize() - 3 * MIB)
    for size_bytes in most, most + 1:
        gateway.send("sink", source.handle, payload=bytes(size_bytes))
    assert next(events).ByteSize() == 4 * MIB
    assert next(events).notice.missed == 1


def test_a_subscriber_gets_a_notice_for_a_larger_message_and_goes_on(stage, stock):
    events = stock.subscribe("news")
    lines = [b"x" * size_bytes for size_bytes in (3 * MIB, 3 * MIB, 5 * MIB, 1)]
    stage.run("pub", "news", "--lines", stdin=b"\n".join(lines))
    told = [next(events) for _ in lines]
    assert [len(event.message.payload) for event in told] == [3 * MIB, 3 * MIB, 0, 1]
    assert told[2].notice.missed == 1


def test_a_watch_leaves_a_larger_value_out_of_its_snapshot_and_its_updates(stock, broker):
    def put(topic, size_bytes):
        stock.SetState(nw.SetStateRequest(topic=topic, payload=bytes(size_bytes)))

    for topic, size_bytes in (b"a", 3 * MIB), (b"b", 5 * MIB), (b"c", 3 * MIB):
        put(topic, size_bytes)
    events, snapshot = stock.WatchState(nw.WatchStateRequest()), {}
    while (event := next(events)).type != nw.StateEvent.TYPE_SYNC_SUCCESS:
        if event.HasField("update"):
            snapshot[event.update.topic] = event.type
    element, left_out = nw.StateEvent.TYPE_SYNC_ELEMENT, nw.StateEvent.TYPE_LEFT_OUT
    assert snapshot == {b"a": element, b"b": left_out, b"c": element}
    put(b"a", 5 * MIB)
    put(b"a", 1)
    assert [next(events).type for _ in range(2)] == [left_out, nw.StateEvent.TYPE_UPDATE]


def test_a_larger_reply_or_value_fails_only_its_own_rpc(stage, stock, broker):
    events, ready = stock.open("caller")
    stage.ready("echo", "echo")
    large = nw.Message(payload=bytes(5 * MIB))
    with fails("RESOURCE_EXHAUSTED"):
        stock.Call(nw.CallRequest(handle=ready.handle, target="echo", message=large))
    stock.SetState(nw.SetStateRequest(topic=b"a", payload=large.payload))
    with fails("RESOURCE_EXHAUSTED"):
        stock.GetState(nw.GetStateRequest(topic=b"a"))
    stock.send("caller", ready.handle, payload=b"next")
    assert next(events).message.payload == b"next"


def test_a_flag_raises_the_limit_of_clients_that_give_none(stage):
    gateway = stage.gateway("--max-event", "17MiB")
    events = gateway.Open(nw.OpenRequest(name="sink"), metadata=[])
    next(events)
    gateway.send("sink", payload=bytes(16 * MIB))
    assert len(next(events).message.payload) == 16 * MIB
    with fails("INVALID_ARGUMENT", "must be a number"):
        next(gateway.Open(nw.OpenRequest(), metadata=[("nearwire-max-event-bytes", "17MiB")]))
