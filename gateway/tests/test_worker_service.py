"""Each sequence of the worker service."""

import itertools
import queue
import signal
import time

import pytest
import worker_service_pb2 as ws
from google.protobuf.empty_pb2 import Empty
from stage import MIB, fails, numbered

SYNC = ["SyncDownloadOn", "SyncRequest", "SyncBegin"], ["SyncSuccess", "SyncDownloadOff"]
DEFAULT_ENDPOINTS = ws.Endpoints(
    delivery=["ipc:///tmp/worker_delivery"],
    dispatch=["ipc:///tmp/worker_dispatch"],
    snapshot=["ipc:///tmp/broker_snapshot"],
)


def expect(events, *types):
    taken = []
    for wanted in types:
        taken.append(next(events))
        assert ws.Event.Type.Name(taken[-1].type) == wanted
    return taken


def listen(client, millis=0):
    events = client.WaitForEvent(ws.EventTimeout(millis=millis))
    expect(events, "RCPSetup")
    return events


def start(client):
    events = listen(client)
    client.Start(Empty())
    expect(events, "Started", "Online")
    return events


def dispatch(client, *topics):
    _, call = client.methods["Dispatch"].with_call(iter(topics), timeout=60)
    assert dict(call.initial_metadata())["nearwire-dropped"] == "0"


def state(name, data=b""):
    return ws.Topic(name=name, data=data)


def delivered(events):
    return expect(events, "Delivery")[0].topicEvent


def snapshot(client, events, count):
    client.Sync(Empty())
    told = expect(events, *SYNC[0], *["SyncElement"] * count, *SYNC[1])
    return {event.topicEvent.topic.name: event.topicEvent for event in told[3:-2]}


def test_start_and_stop_are_told_and_a_second_of_either_does_nothing(gateway, broker):
    events = start(gateway)
    gateway.Start(Empty())
    gateway.Stop(Empty())
    expect(events, "Offline", "Stopped")
    gateway.Stop(Empty())
    gateway.Sync(Empty())
    gateway.Start(Empty())
    expect(events, "Started", "Online")


def test_with_no_broker_it_is_never_online_and_so_never_offline(gateway):
    events = listen(gateway)
    gateway.Start(Empty())
    gateway.Stop(Empty())
    expect(events, "Started", "Stopped")


def test_it_follows_its_brokers_death_and_return(stage, gateway, broker):
    events = start(gateway)
    broker.kill()
    expect(events, "Offline")
    stage.ready("broker")
    expect(events, "Online")
    dispatch(gateway, state(b"a"))
    assert delivered(events).topic.name == b"a"


def test_started_and_sync_request_carry_the_configuration(gateway, broker):
    events, uuid = listen(gateway), gateway.GetUuid(Empty())
    assert len(uuid.data) == 16
    wanted = ws.ConfigEvent(
        uuid=uuid,
        seqn=ws.SeqNum(value=0),
        endpoints=DEFAULT_ENDPOINTS,
        subscriptions=ws.Subscriptions(wildcard=True),
    )
    gateway.Start(Empty())
    started, online = expect(events, "Started", "Online")
    gateway.Sync(Empty())
    synced = expect(events, *SYNC[0], *SYNC[1])
    assert started.configEvent == synced.pop(1).configEvent == wanted
    assert not any(event.WhichOneof("payload") for event in [online, *synced])


def test_a_stream_with_a_lifetime_ends_with_teardown_and_ok_however_busy(gateway, broker):
    start(gateway).cancel()
    unlimited, began = listen(gateway, millis=-1), time.monotonic()
    limited = listen(gateway, millis=500)
    while True:
        dispatch(gateway, state(b"a"))
        delivered(unlimited)
        if (event := next(limited)).type != ws.Event.Delivery:
            break
    assert event.type == ws.Event.RCPTeardown
    assert time.monotonic() - began >= 0.5
    assert list(limited) == []
    assert limited.code().name == "OK"


def test_every_stream_gets_every_event_from_its_opening_on(gateway, broker):
    first = start(gateway)
    dispatch(gateway, state(b"early"))
    assert delivered(first).topic.name == b"early"
    second = listen(gateway.connect())
    dispatch(gateway, *[state(b"late", b"%d" % number) for number in range(500)])
    for events in first, second:
        assert [int(delivered(events).topic.data) for _ in range(500)] == list(range(500))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_gives_teardown_and_cancelled(gateway, broker, stop):
    events = start(gateway)
    gateway.process.child.send_signal(stop)
    expect(events, "RCPTeardown")
    with fails("CANCELLED", "shutting down"):
        next(events)
    assert gateway.process.finish() == b""


def test_writes_are_numbered_from_one_across_topics_and_restarts(gateway, broker):
    events, uuid = start(gateway), gateway.GetUuid(Empty())
    assert gateway.GetSeqNum(Empty()).value == 0
    topics = [state(b"a", b"\0\xff"), ws.Topic(name=b"\xfe", data=b"2", type=ws.Topic.Event)]
    dispatch(gateway, *topics)
    for number, topic in enumerate(topics, 1):
        told = delivered(events)
        assert (told.seqn.value, told.worker, told.topic) == (number, uuid, topic)
        assert len(told.broker.data) == 16
        assert told.broker != uuid
    gateway.Stop(Empty())
    gateway.Start(Empty())
    started = expect(events, "Offline", "Stopped", "Started", "Online")[2].configEvent
    assert (started.uuid, started.seqn.value) == (uuid, 2)
    dispatch(gateway, state(b"c"))
    assert delivered(events).seqn.value == gateway.GetSeqNum(Empty()).value == 3


def test_subscriptions_match_exactly_from_the_next_start(gateway, broker):
    events, named = start(gateway), ws.Subscriptions(name=[b"arm", b"leg"])
    gateway.SetSubscriptions(named)
    gateway.Start(Empty())
    dispatch(gateway, state(b"armour"))
    assert delivered(events).topic.name == b"armour"
    gateway.Sync(Empty())
    request = expect(events, *SYNC[0], "SyncElement", *SYNC[1])[1]
    assert request.configEvent.subscriptions.wildcard

    gateway.Stop(Empty())
    gateway.Start(Empty())
    assert (
        expect(events, "Offline", "Stopped", "Started", "Online")[2].configEvent.subscriptions
        == named
    )
    dispatch(gateway, state(b"armour"), state(b"ar"), state(b"arm"))
    assert delivered(events).topic.name == b"arm"
    assert list(snapshot(gateway, events, 1)) == [b"arm"]


def test_a_worker_with_no_subscription_writes_and_hears_nothing(stage, gateway, broker):
    gateway.SetSubscriptions(ws.Subscriptions())
    events = start(gateway)
    dispatch(gateway, state(b"a", b"written"))
    assert snapshot(gateway, events, 0) == {}
    assert stage.run("state", "get", "a").strip() == b"written"


def test_a_snapshot_has_each_latest_state_with_its_writer(stage, gateway, broker):
    other = stage.gateway()
    theirs = start(other)
    gone = ws.Topic(name=b"gone", type=ws.Topic.Event)
    dispatch(other, state(b"a", b"old"), state(b"a", b"new"), state(b"b"), state(b"gone"), gone)
    expect(theirs, *["Delivery"] * 5)
    events = start(gateway)
    dispatch(gateway, state(b"b", b"mine"))
    delivered(events)
    for _ in range(2):
        found = snapshot(gateway, events, 2)
        assert {name: (it.topic.data, it.worker, it.seqn.value) for name, it in found.items()} == {
            b"a": (b"new", other.GetUuid(Empty()), 2),
            b"b": (b"mine", gateway.GetUuid(Empty()), 1),
        }


def test_native_writes_are_delivered_and_a_deletion_is_an_empty_event(stage, gateway, broker):
    events = start(gateway)
    stage.run("state", "set", "arm", "90")
    assert delivered(events).topic == state(b"arm", b"90")
    stage.run("state", "delete", "arm")
    assert delivered(events).topic == ws.Topic(name=b"arm", type=ws.Topic.Event)
    assert snapshot(gateway, events, 0) == {}


def test_a_sync_with_no_broker_is_tried_twice_for_three_seconds(gateway):
    events, began = listen(gateway), time.monotonic()
    gateway.Start(Empty())
    gateway.Sync(Empty())
    expect(events, "Started", "SyncDownloadOn", "SyncRequest", "SyncRequest")
    expect(events, "SyncError", "SyncDownloadOff")
    assert time.monotonic() - began >= 6


def test_a_stop_during_a_sync_fails_it(gateway):
    events = listen(gateway)
    for control in gateway.Start, gateway.Sync, gateway.Stop:
        control(Empty())
    expect(events, "Started", "SyncDownloadOn", "SyncRequest")
    expect(events, "SyncError", "SyncDownloadOff", "Stopped")


def test_endpoints_are_echoed_and_choose_the_brokers(stage):
    for name in "usual", "mapped", "direct":
        stage.ready("broker", name)
    gateway = stage.gateway("--broker", "usual", "--endpoint", "tcp://127.0.0.1:50101=mapped")
    events = listen(gateway)
    for endpoint, name in [
        ("ipc:///elsewhere", "usual"),
        ("tcp://127.0.0.1:50101", "mapped"),
        ("tcp://127.0.0.1:50102", "usual"),
        ("direct@local", "direct"),
    ]:
        endpoints = ws.Endpoints(delivery=[endpoint], dispatch=[endpoint], snapshot=[endpoint])
        gateway.Start(Empty())
        expect(events, "Started", "Online")
        gateway.SetEndpoints(endpoints)
        dispatch(gateway, state(b"before", endpoint.encode()))
        before = delivered(events).broker
        gateway.Stop(Empty())
        gateway.Start(Empty())
        started = expect(events, "Offline", "Stopped", "Started", "Online")[2]
        assert started.configEvent.endpoints == endpoints
        dispatch(gateway, state(b"where", endpoint.encode()))
        assert (delivered(events).broker == before) == (endpoint == "ipc:///elsewhere")
        assert stage.run("state", "get", "--broker", name, "where").strip() == endpoint.encode()
        gateway.Stop(Empty())
        expect(events, "Offline", "Stopped")


def test_with_two_brokers_each_write_comes_once_and_either_may_die(stage):
    first, _ = stage.ready("broker", "a"), stage.ready("broker", "b")
    gateway = stage.gateway("--broker", "a", "--broker", "b")
    events = start(gateway)
    dispatch(gateway, *[state(b"n")] * 100)
    first.kill()
    dispatch(gateway, *[state(b"n")] * 100)
    told = (event.topicEvent.seqn.value for event in events if event.type == ws.Event.Delivery)
    assert list(itertools.islice(told, 200)) == list(range(1, 201))


def done(failure):
    return int(dict(failure.value.trailing_metadata())["nearwire-done"])


def test_a_dispatch_to_no_one_fails(stage, gateway):
    with fails("FAILED_PRECONDITION", "the worker is stopped") as failure:
        dispatch(gateway, state(b"a"), state(b"b"))
    assert done(failure) == 0
    events = listen(gateway)
    gateway.Start(Empty())
    with fails("UNAVAILABLE", 'no worker "broker"'):
        dispatch(gateway, state(b"c"))
    assert gateway.GetSeqNum(Empty()).value == 0
    stage.ready("broker")
    dispatch(gateway, state(b"d"))
    expect(events, "Started", "Online", "Delivery")


def test_a_dispatch_fails_if_its_broker_dies_before_it_has_read_the_topics(gateway, broker):
    start(gateway).cancel()
    broker.freeze()
    dispatching = gateway.begin("Dispatch", iter([state(b"a")]))
    while gateway.GetSeqNum(Empty()).value == 0:
        assert not dispatching.done()
    broker.kill()
    with fails("UNAVAILABLE", "no broker answers") as failure:
        dispatching.result()
    assert done(failure) == 0


def test_a_dispatch_fails_at_a_topic_that_the_broker_refuses(stage, gateway):
    stage.ready("broker", "--max-topics", "2")
    # No one reads these events, so they pile up in the gateway.
    _stalled = start(gateway.connect())
    topics = [state(b"a", bytes(MIB))] * 20 + [state(b"b"), state(b"c"), state(b"d")]
    with fails("FAILED_PRECONDITION", "limit of 2 topics") as failure:
        dispatch(gateway, *topics)
    assert done(failure) == 21
    dispatch(gateway, state(b"b"))

    # A client that keeps its stream open is told too.
    later = queue.Queue()
    later.put(state(b"e"))
    with fails("FAILED_PRECONDITION", "limit of 2 topics"):
        gateway.Dispatch(iter(later.get, None))
    later.put(None)


def test_a_value_that_a_client_cannot_take_is_a_sync_error_and_its_stream_goes_on(gateway, broker):
    roomy, stock = start(gateway), listen(gateway.connect(is_stock=True))
    dispatch(gateway, state(b"large", bytes(5 * MIB)), state(b"small", b"1"))
    assert [len(delivered(roomy).topic.data) for _ in range(2)] == [5 * MIB, 1]
    assert expect(stock, "SyncError")[0].topicEvent.topic == state(b"large")
    assert delivered(stock).topic.name == b"small"

    assert len(snapshot(gateway, roomy, 2)) == 2
    *_, element, error, _ = expect(stock, *SYNC[0], "SyncElement", "SyncError", "SyncDownloadOff")
    assert (element.topicEvent.topic.name, error.topicEvent.topic.name) == (b"small", b"large")

    dispatch(gateway, state(b"large", b"no more"))
    delivered(stock)
    assert len(snapshot(gateway, stock, 2)) == 2


def test_a_configuration_that_a_client_cannot_take_is_left_out(gateway):
    gateway.SetSubscriptions(ws.Subscriptions(name=[numbered(n, 255) for n in range(17_000)]))
    events = listen(gateway.connect(is_stock=True))
    gateway.Start(Empty())
    gateway.Stop(Empty())
    assert not expect(events, "Started", "Stopped")[0].HasField("configEvent")


def test_a_bad_topic_is_refused_after_those_before_it(gateway, broker):
    events = start(gateway)
    for topic, code, cause in [
        (state(b"n" * 256), "INVALID_ARGUMENT", "1 to 255 bytes, not 256"),
        (state(b""), "INVALID_ARGUMENT", "not 0"),
        (ws.Topic(name=b"a", type=7), "INVALID_ARGUMENT", "no topic type 7"),
        (state(b"a", bytes(8 * MIB + 1)), "RESOURCE_EXHAUSTED", "past the limit of 8388608"),
    ]:
        with fails(code, cause) as refusal:
            dispatch(gateway, state(b"n" * 255), topic, state(b"never"))
        assert done(refusal) == 1
        assert delivered(events).topic.name == b"n" * 255
    dispatch(gateway, state(b"largest", bytes(8 * MIB)))
    assert len(delivered(events).topic.data) == 8 * MIB


def test_a_bad_setting_is_refused_and_changes_nothing(gateway):
    with fails("INVALID_ARGUMENT", "256 bytes of topic"):
        gateway.SetSubscriptions(ws.Subscriptions(name=[b"n" * 256]))
    with fails("INVALID_ARGUMENT", "a@b@c"):
        gateway.SetEndpoints(ws.Endpoints(dispatch=["a@b@c"]))
    with fails("INVALID_ARGUMENT", "65 brokers"):
        gateway.SetEndpoints(ws.Endpoints(dispatch=[f"b{number}" for number in range(65)]))
    with fails("RESOURCE_EXHAUSTED", "257 endpoints"):
        gateway.SetEndpoints(ws.Endpoints(dispatch=["a"] * 257))
    events = listen(gateway)
    gateway.Start(Empty())
    started = expect(events, "Started")[0].configEvent
    assert (started.endpoints, started.subscriptions.wildcard) == (DEFAULT_ENDPOINTS, True)


def test_a_stream_that_is_not_read_delays_no_other_and_is_told_what_it_lost(stage, broker):
    gateway = stage.gateway("--backlog", "2MiB")
    reading, stalled = start(gateway), listen(gateway.connect())
    before, count = gateway.process.peak_memory_bytes(), 4000
    for first in range(0, count, 10):
        dispatch(gateway, *[state(b"a", bytes(64 << 10))] * 10)
        assert [delivered(reading).seqn.value for _ in range(10)][-1] == first + 10
    assert gateway.process.peak_memory_bytes() - before < 64 * MIB

    told = []
    with fails("DATA_LOSS", "fell too far behind") as loss:
        told.extend(stalled)
    assert told.pop().type == ws.Event.RCPTeardown
    assert [event.topicEvent.seqn.value for event in told] == list(range(1, len(told) + 1))
    assert len(told) + int(dict(loss.value.trailing_metadata())["nearwire-missed"]) == count


def test_a_snapshot_may_be_larger_than_the_backlog(stage, broker):
    gateway = stage.gateway("--backlog", "2MiB")
    events = start(gateway)
    for number in range(0, 3000, 100):
        dispatch(
            gateway, *[state(b"%d" % n, numbered(n, 8192)) for n in range(number, number + 100)]
        )
        expect(events, *["Delivery"] * 100)
    found = snapshot(gateway, events, 3000)
    assert sorted(int(told.topic.data) for told in found.values()) == list(range(3000))


def test_streams_are_told_when_the_worker_itself_falls_behind(stage):
    stage.ready("broker", "--backlog", "1MiB")
    gateway, writer = stage.gateway(), stage.gateway()
    writer.SetSubscriptions(ws.Subscriptions())
    events, written = start(gateway), start(writer)
    gateway.process.freeze()
    dispatch(writer, *[state(b"a", bytes(64 << 10))] * 1000)
    snapshot(writer, written, 0)
    gateway.process.thaw()
    told = []
    with fails("DATA_LOSS", "behind its broker"):
        told.extend(events)
    assert told[-1].type == ws.Event.RCPTeardown
    assert snapshot(gateway, listen(gateway), 1)[b"a"].seqn.value == 1000
