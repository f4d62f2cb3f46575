"""nearwire.v1: publishing and subscribing."""

import os
import time

import nearwire_v1_pb2 as nw
from stage import BINARIES, MIB, fails, numbered


def publication(group, handle=b"", **message):
    return nw.PublishRequest(handle=handle, group=group, message=nw.Message(**message))


def test_a_client_publishes_to_native_subscribers_and_to_clients(stage, gateway):
    native, events = stage.ready("sub", "news", "--count", "100"), gateway.subscribe("news")
    texts = [numbered(number, 1 + number * 2000) for number in range(100)]
    counts = gateway.Publish(publication("news", payload=text, blobs=[b"b"]) for text in texts)
    assert (counts.published, counts.reached) == (100, 200)
    assert native.finish().splitlines() == texts
    for text in texts:
        message = next(events).message
        assert (message.payload, message.blobs, message.group) == (text, [b"b"], "news@local")


def test_a_filter_chooses_actions_and_a_handle_the_publisher(gateway):
    events, (_events, ready) = gateway.subscribe("news", "^sport"), gateway.open("desk")
    actions = ["sport/ski", "weather", "sport/golf"]
    counts = gateway.Publish(publication("news", ready.handle, action=it) for it in actions)
    assert (counts.published, counts.reached) == (3, 2)
    for action in actions[::2]:
        message = next(events).message
        assert (message.action, message.sender) == (action, ready.worker)


def test_groups_are_listed_with_their_publishers_and_subscribers(stage, gateway):
    stage.ready("sub", "orders", "--filter", "^buy")
    _events, ready = gateway.open("eye")
    gateway.Publish(publication("camera/left", ready.handle, payload=b"1234") for _ in range(3))
    camera, orders = gateway.ListGroups(nw.ListGroupsRequest()).groups
    assert (camera.group, camera.messages, camera.message_bytes) == ("camera/left@local", 3, 4)
    assert [it.worker for it in camera.publishers] == [ready.worker] and not camera.subscribers
    [subscriber] = orders.subscribers
    assert subscriber.name.startswith("nearwire[") and subscriber.filter == "^buy"
    stage.ready("sub", "--match", "cam*")
    [chosen] = gateway.ListGroups(nw.ListGroupsRequest(pattern="camera/*")).groups
    assert (chosen.group, chosen.subscribers[0].pattern) == (camera.group, "cam*@local")


def test_patterns_cover_later_groups_and_each_message_comes_once(stage, gateway):
    events = gateway.Subscribe(nw.SubscribeRequest(patterns=["camera/*", "*/left"]))
    assert next(events).HasField("ready")
    for group in ["camera/left", "arm/left", "camera/right"]:
        stage.run("pub", "lidar", "unwanted")
        assert gateway.Publish(iter([publication(group)])).reached == 1
        assert next(events).message.group == f"{group}@local"
    for request in [nw.SubscribeRequest(), nw.SubscribeRequest(patterns=["a@b@*"])]:
        with fails("INVALID_ARGUMENT"):
            next(gateway.Subscribe(request))


def test_a_message_has_its_publishers_count_and_for_those_who_ask_its_send_time(gateway):
    timed = gateway.Subscribe(nw.SubscribeRequest(group="news", filter="b", send_times=True))
    assert next(timed).HasField("ready")
    untimed, (direct, _) = gateway.subscribe("news"), gateway.open("sink", send_times=True)
    before = time.time_ns()
    gateway.Publish(publication("news", action=it) for it in "ab")
    gateway.send("sink")
    after = time.time_ns()
    for events, published in [(timed, 2), (direct, 0)]:
        message = next(events).message
        assert message.published == published and before <= message.sent_ns <= after
    message = next(untimed).message
    assert (message.published, message.sent_ns, message.history) == (1, 0, False)


def test_a_late_subscriber_can_tell_history_from_live_messages(stage, gateway):
    early, source = gateway.subscribe("news"), stage.folder / "lines"
    os.mkfifo(source)
    command = 'exec "$0" pub news --lines --history 2 < "$1"'
    stage.start("sh", "-c", command, BINARIES / "nearwire", source)
    with source.open("wb", buffering=0) as lines:
        lines.write(b"a\nb\nc\n")
        assert [next(early).message.history for _ in range(3)] == [False] * 3
        late = gateway.subscribe("news")
        lines.write(b"d\n")
        messages = [next(late).message for _ in range(3)]
    found = [(message.payload, message.published, message.history) for message in messages]
    assert found == [(b"b", 2, True), (b"c", 3, True), (b"d", 4, False)]


def test_a_burst_within_the_backlog_loses_nothing(stage, gateway):
    events, lines = gateway.subscribe("news"), [b"%d" % number for number in range(20_000)]
    stage.run("pub", "news", "--lines", stdin=b"\n".join(lines))
    assert [next(events).message.payload for _ in lines] == lines


def test_a_subscriber_that_stops_reading_delays_no_other_and_is_told_what_it_missed(stage):
    gateway, count = stage.gateway("--backlog", "2MiB"), 8000
    stalled, before = gateway.subscribe("news"), gateway.process.peak_memory_bytes()
    other = stage.ready("sub", "news", "--count", str(count))
    lines = b"".join(numbered(number, 16 << 10) + b"\n" for number in range(count))
    stage.run("pub", "news", "--lines", stdin=lines)
    assert other.finish() == lines
    assert gateway.process.peak_memory_bytes() - before < 32 * MIB

    expected, missed = 0, 0
    while expected < count:
        event = next(stalled)
        if event.HasField("notice"):
            expected, missed = expected + event.notice.missed, missed + event.notice.missed
        else:
            assert int(event.message.payload) == expected
            expected += 1
    assert expected == count
    assert missed > count / 2


def test_a_slow_native_subscriber_holds_a_client_up(stage, gateway):
    stage.ready("sub", "news").freeze()
    with fails("DEADLINE_EXCEEDED"):
        gateway.Publish(iter([publication("news", payload=bytes(64 << 10))] * 10), timeout=2)
    assert gateway.Publish(iter([publication("other")])).published == 1


def test_a_client_that_lags_gets_the_latest_of_each_action_and_no_backlog(stage, gateway):
    events = gateway.Subscribe(nw.SubscribeRequest(group="quotes", latest=True))
    assert next(events).HasField("ready")
    count, actions = 10_000, 50
    lines = [b"%d\t%s\n" % (it % actions, numbered(it, 6000)) for it in range(count)]
    stage.run("pub", "quotes", "--keyed", stdin=b"".join(lines))
    latest, received, accounted = {}, 0, 0
    while accounted < count:
        message = next(events).message
        assert int(message.payload) > latest.get(message.action, -1)
        latest[message.action] = int(message.payload)
        received, accounted = received + 1, accounted + 1 + message.replaced
    assert sorted(latest.values()) == list(range(count - actions, count))
    # The rest are those that the client's own library has read ahead.
    assert received < count / 4
    with fails("INVALID_ARGUMENT"):
        next(gateway.Subscribe(nw.SubscribeRequest(group="quotes", latest=True, depth=1)))


def test_a_client_keeps_the_latest_of_each_action_within_the_gateways_memory(stage):
    gateway = stage.gateway("--blob-budget", "8MiB")
    _events, ready = gateway.open("feed")

    def keep(action, payload, group="quotes"):
        request = publication(group, ready.handle, action=action, payload=payload)
        request.keep_latest = True
        gateway.Publish(iter([request]))

    for action, payload in [("a", b"1"), ("b", b"2"), ("a", b"3")]:
        keep(action, payload)
    late = gateway.subscribe("quotes")
    messages = [next(late).message for _ in range(2)]
    assert [(it.payload, it.history) for it in messages] == [(b"2", True), (b"3", True)]

    for _ in range(3):
        keep("frame", bytes(3 * MIB), "frames")
    with fails("RESOURCE_EXHAUSTED"):
        keep("another", bytes(3 * MIB), "frames")
    gateway.Publish(iter([publication("plain", ready.handle)]))
    with fails("FAILED_PRECONDITION"):
        keep("a", b"", "plain")
