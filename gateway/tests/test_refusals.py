"""Requests that are malformed, too large or too many."""

import grpc
import nearwire_v1_pb2 as nw
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from stage import MIB, PATIENCE, fails


@pytest.mark.parametrize(
    ("message", "code", "cause"),
    [
        ({"action": "a" * 256}, "INVALID_ARGUMENT", "256 bytes of action"),
        ({"priority": 256}, "INVALID_ARGUMENT", "no priority 256"),
        ({"blobs": [b""] * 4097}, "RESOURCE_EXHAUSTED", "4097 blobs"),
        ({"payload": bytes(16 * MIB), "blobs": [b"x"]}, "RESOURCE_EXHAUSTED", "16777217 bytes"),
        ({"payload": bytes(17 * MIB)}, "RESOURCE_EXHAUSTED", "too large"),
    ],
    ids=["action", "priority", "blobs", "message", "request"],
)
def test_a_bad_message_is_refused_wherever_it_goes(gateway, message, code, cause):
    (events, ready), bad = gateway.open("sink"), nw.Message(**message)
    with fails(code, cause) as refusal:
        gateway.Send(nw.SendRequest(target="sink", message=it) for it in [nw.Message(flag=1), bad])
    assert dict(refusal.value.trailing_metadata())["nearwire-done"] == "1"
    assert next(events).message.flag == 1
    with fails(code, cause):
        gateway.Publish(iter([nw.PublishRequest(group="news", message=bad)]))
    with fails(code, cause):
        gateway.Call(nw.CallRequest(target="sink", message=bad))
    waiting = gateway.begin("Call", nw.CallRequest(target="sink"))
    caller = next(events).message.caller
    with fails(code, cause):
        gateway.Reply(nw.ReplyRequest(handle=ready.handle, caller=caller, reply=bad))
    gateway.Reply(nw.ReplyRequest(handle=ready.handle, caller=caller, reply=nw.Message(flag=2)))
    assert waiting.result().reply.flag == 2


def test_a_malformed_field_is_an_invalid_argument_with_its_cause(gateway, broker):
    _events, ready = gateway.open("self")
    for attempt, cause in [
        (lambda: gateway.open("n" * MIB), "255"),
        (lambda: gateway.open("a\0\x1b[2J"), r"a\0\u{1b}[2J"),
        (lambda: gateway.open("@plant"), "empty"),
        (lambda: gateway.send(""), "empty"),
        (lambda: gateway.send("a@b@c"), "a@b@c"),
        (lambda: gateway.send("self", b"short"), "16 bytes, not 5"),
        (lambda: gateway.Call(nw.CallRequest(handle=ready.handle, target="self")), "call itself"),
        (lambda: gateway.Call(nw.CallRequest(wait=True)), "empty"),
        (lambda: gateway.Reply(nw.ReplyRequest(handle=ready.handle, caller=b"\xff")), "caller"),
        (lambda: gateway.subscribe("news", "("), "unclosed group"),
        (lambda: gateway.subscribe(""), "empty"),
        (lambda: gateway.monitor(""), "empty"),
        (lambda: gateway.GetState(nw.GetStateRequest()), "empty"),
        (lambda: gateway.SetState(nw.SetStateRequest(topic=b"t" * 256)), "256 bytes"),
        (lambda: next(gateway.WatchState(nw.WatchStateRequest(topics=[b""]))), "empty"),
    ]:
        with fails("INVALID_ARGUMENT", cause):
            attempt()
    with fails("RESOURCE_EXHAUSTED", "8388609 bytes"):
        gateway.SetState(nw.SetStateRequest(topic=b"t", payload=bytes(8 * MIB + 1)))


@pytest.mark.parametrize(
    "path",
    ["/WorkerService/SetEndpoints", "/WorkerService/Dispatch", "/nearwire.v1.Gateway/Open"],
)
def test_bytes_that_are_no_request_are_an_invalid_argument(gateway, path):
    with fails("INVALID_ARGUMENT", "failed to decode"):
        gateway.channel.unary_unary(path)(b"\x0a\x7f\xff", timeout=PATIENCE)
    with fails("UNIMPLEMENTED"):
        gateway.channel.unary_unary(path + "Not")(b"", timeout=PATIENCE)


def test_blobs_past_the_whole_budget_are_refused(stage):
    gateway = stage.gateway("--blob-budget", "2MiB")
    _events = gateway.open("sink")
    with fails("RESOURCE_EXHAUSTED", "budget"):
        gateway.send("sink", blobs=[bytes(2 * MIB)] * 2)


def test_a_worker_past_the_limit_is_refused_until_one_ends(stage):
    gateway = stage.gateway("--max-workers", "2")
    _subscriber, (_events, ready) = gateway.subscribe("news"), gateway.open("a")
    for attempt in gateway.open, lambda: gateway.send("a"), lambda: gateway.monitor("a"):
        with fails("RESOURCE_EXHAUSTED", "limit of 2 workers"):
            attempt()
    gateway.send("a", ready.handle)
    gateway.Close(nw.CloseRequest(handle=ready.handle))
    assert gateway.open("a")[1].handle


def test_a_stream_past_the_limit_is_refused_until_one_ends(stage):
    gateway = stage.gateway("--max-streams", "2")
    streams = [gateway.open("a")[0], gateway.connect().open("b")[0]]
    with fails("RESOURCE_EXHAUSTED", "limit of 2 streams"):
        gateway.List(nw.ListRequest())
    health = health_pb2_grpc.HealthStub(gateway.channel)
    checked = health.Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE)
    assert checked.status == checked.SERVING
    monitor = stage.ready("monitor", "a")
    streams[0].cancel()
    monitor.finish()
    for _ in range(1000):
        try:
            assert len(gateway.List(nw.ListRequest()).workers) == 1
            return
        except grpc.RpcError:
            continue
    pytest.fail("the stream's place was not freed")
