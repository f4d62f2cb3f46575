"""nearwire.v1: state."""

import nearwire_v1_pb2 as nw
from stage import MIB, fails, numbered


def put(client, topic, payload):
    client.SetState(nw.SetStateRequest(topic=topic, payload=payload))


def watch(client, *topics, patterns=()):
    """Gives the stream and its snapshot."""
    events, told = client.WatchState(nw.WatchStateRequest(topics=topics, patterns=patterns)), []
    while (event := next(events)).type != nw.StateEvent.TYPE_SYNC_SUCCESS:
        told.append(event)
    started, online, begin, *elements = told
    assert (started.type, online.type) == (nw.StateEvent.TYPE_STARTED, nw.StateEvent.TYPE_ONLINE)
    assert begin == nw.StateEvent(type="TYPE_SYNC_BEGIN", is_whole=True)
    return events, {event.update.topic: event.update.payload for event in elements}


def test_clients_and_native_processes_share_the_state(stage, gateway, broker):
    put(gateway, b"arm", b"90")
    assert stage.run("state", "get", "arm").strip() == b"90"
    stage.run("state", "set", "arm", "45")
    update = gateway.GetState(nw.GetStateRequest(topic=b"arm")).update
    assert (update.payload, update.kind, update.sequence) == (b"45", nw.Update.KIND_STATE, 1)
    assert len(update.writer) == 16
    gateway.DeleteState(nw.DeleteStateRequest(topic=b"arm"))
    assert not gateway.GetState(nw.GetStateRequest(topic=b"arm")).HasField("update")


def test_a_watch_gives_a_snapshot_and_then_the_updates_of_its_topics(gateway, broker):
    put(gateway, b"a", b"1")
    put(gateway, b"b", b"2")
    assert watch(gateway)[1] == {b"a": b"1", b"b": b"2"}
    events, snapshot = watch(gateway, b"a")
    assert snapshot == {b"a": b"1"}
    put(gateway, b"b", b"3")
    put(gateway, b"a", b"4")
    gateway.DeleteState(nw.DeleteStateRequest(topic=b"a"))
    changed, deleted = next(events), next(events)
    assert changed.type == deleted.type == nw.StateEvent.TYPE_UPDATE
    assert (changed.update.payload, deleted.update.kind) == (b"4", nw.Update.KIND_DELETE)
    broker.kill()
    assert next(events).type == nw.StateEvent.TYPE_OFFLINE


def test_state_is_unavailable_until_there_is_a_broker(stage, gateway):
    with fails("UNAVAILABLE", 'no worker "broker"'):
        put(gateway, b"a", b"1")
    with fails("UNAVAILABLE", 'no worker "broker"'):
        gateway.GetState(nw.GetStateRequest(topic=b"a"))
    stage.ready("broker", "--max-topics", "1")
    put(gateway, b"a", b"1")
    with fails("FAILED_PRECONDITION", "refused"):
        put(gateway, b"b", b"2")


def test_a_watch_that_is_not_read_delays_no_writer_and_is_told_and_catches_up(stage, gateway):
    stage.ready("broker", "--backlog", "1MiB")
    events, _ = watch(gateway.connect())
    before, count = gateway.process.peak_memory_bytes(), 2000
    for number in range(count):
        put(gateway, b"a", numbered(number, 64 << 10))
    assert gateway.process.peak_memory_bytes() - before < 64 * MIB
    types = set()
    while int((event := next(events)).update.payload or 0) != count - 1:
        types.add(event.type)
    assert nw.StateEvent.TYPE_FELL_BEHIND in types
    assert event.type == nw.StateEvent.TYPE_SYNC_ELEMENT


def test_a_watch_takes_patterns(gateway, broker):
    for topic in [b"arm/a", b"leg/a", b"x"]:
        put(gateway, topic, b"1")
    assert watch(gateway, patterns=["arm/*"])[1] == {b"arm/a": b"1"}
    assert watch(gateway, b"x", patterns=["l*"])[1] == {b"leg/a": b"1", b"x": b"1"}


def test_a_value_is_set_only_if_it_was_as_expected(gateway, broker):
    def swap(expected, payload):
        request = nw.CompareAndSetStateRequest(topic=b"n", expected=expected, payload=payload)
        return gateway.CompareAndSetState(request).is_written

    assert [swap(b"", b"0"), swap(None, b""), swap(None, b"0")] == [False, True, False]
    assert [swap(b"", b"1"), swap(b"0", b"2")] == [True, False]
    assert gateway.GetState(nw.GetStateRequest(topic=b"n")).update.payload == b"1"
