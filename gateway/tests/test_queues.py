"""nearwire.v1: clients as the members and the publishers of queues."""

import nearwire_v1_pb2 as nw
from stage import MIB, fails


def member(gateway, prefetch):
    events = gateway.Subscribe(nw.SubscribeRequest(group="jobs", queue="q", prefetch=prefetch))
    return events, next(events).ready.handle


def jobs(*payloads, **options):
    messages = (nw.Message(payload=payload) for payload in payloads)
    return (nw.PublishRequest(group="jobs", message=message, **options) for message in messages)


def finish(gateway, handle, message):
    gateway.Finish(nw.FinishRequest(handle=handle, number=message.number))


def test_what_a_client_has_not_finished_goes_to_another_and_publish_waits_for_that(gateway):
    first, handle = member(gateway, 2)
    publishing = gateway.begin("Publish", jobs(b"a", b"b", b"c"))
    finish(gateway, handle, next(first).message)
    assert [next(first).message.payload for _ in range(2)] == [b"b", b"c"]
    assert not publishing.done()
    second, handle = member(gateway, 1)
    first.cancel()
    for payload in (b"b", b"c"):
        message = next(second).message
        assert (message.payload, message.redelivered) == (payload, True)
        finish(gateway, handle, message)
    counts = publishing.result()
    assert (counts.published, counts.reached, counts.set_aside) == (3, 3, 0)


def test_a_client_that_vanishes_counts_only_against_its_oldest_message(gateway):
    events, _ = member(gateway, 5)
    publishing = gateway.begin("Publish", jobs(b"poison", b"next"))
    for _ in range(3):
        assert [next(events).message.payload for _ in range(2)] == [b"poison", b"next"]
        successor, handle = member(gateway, 5)
        events.cancel()
        events = successor
    message = next(events).message
    assert message.payload == b"next"
    finish(gateway, handle, message)
    assert publishing.result().set_aside == 1


def test_a_message_that_is_too_large_for_a_client_goes_to_another_member(stage, gateway):
    events, _ = member(gateway.connect(is_stock=True), 1)
    publishing = gateway.begin("Publish", jobs(bytes(5 * MIB)))
    with fails("RESOURCE_EXHAUSTED"):
        next(events)
    native = stage.ready("sub", "jobs", "--queue", "q", "--count", "1")
    assert native.finish() == bytes(5 * MIB) + b"\n"
    assert publishing.result().set_aside == 0


def test_a_worker_waits_for_its_queues_only_if_it_asks(gateway):
    (events, handle), (_events, ready) = member(gateway, 5), gateway.open("boss")
    gateway.Publish(jobs(b"a", handle=ready.handle))
    with fails("DEADLINE_EXCEEDED"):
        gateway.Publish(jobs(b"b", handle=ready.handle, wait_for_queues=True), timeout=0.5)
    publishing = gateway.begin("Publish", jobs(b"c", handle=ready.handle, wait_for_queues=True))
    while (message := next(events).message).payload != b"c":
        pass
    finish(gateway, handle, message)
    assert publishing.result().published == 1


def test_options_that_do_not_go_with_a_queue_are_refused(gateway):
    for options in ({"prefetch": 1}, {"queue": "q", "depth": 1}):
        with fails("INVALID_ARGUMENT"):
            next(gateway.Subscribe(nw.SubscribeRequest(group="jobs", **options)))
