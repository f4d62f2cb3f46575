"""nearwire.v1: workers, messages, calls, monitors and the list."""

import io
import json
import queue
import sys

import nearwire_v1_pb2 as nw
import numpy as np
import pytest
from stage import BINARIES, EXAMPLE, MIB, PATIENCE, fails, numbered


def call(target, handle=b"", **message):
    return nw.CallRequest(handle=handle, target=target, message=nw.Message(**message))


def test_a_native_process_sends_to_a_clients_worker(stage, gateway):
    events, ready = gateway.open("in box/ü")
    assert ready.worker.address == "in box/ü@local"
    blob = stage.file("blob", b"\0\1\2")
    flags = ["--action", "move", "--flag", "7", "--priority", "0", "--from", "arm", "--blob", blob]
    stage.run("send", "in box/ü", "north", *flags)
    message = next(events).message
    assert (message.action, message.flag, message.priority) == ("move", 7, 0)
    assert (message.payload, message.blobs) == (b"north", [b"\0\1\2"])
    assert (message.sender.address, message.group, message.caller) == ("arm@local", "", b"")


def test_an_array_crosses_both_ways_as_the_bytes_of_numpy_save(stage, gateway):
    depths, saved = np.arange(6, dtype=np.float32).reshape(2, 3), io.BytesIO()
    np.save(saved, depths)
    receiver = stage.ready("recv", "sink", "--count", "1", "--json", "--save-blobs", stage.folder)
    gateway.send("sink", blobs=[saved.getvalue()])
    [blob] = json.loads(receiver.finish())["blobs"]
    assert (blob["shape"], blob["dtype"]) == ([2, 3], "float32")

    events, _ = gateway.open("viewer")
    stage.run("send", "viewer", "", "--blob", stage.folder / blob["path"])
    received = np.load(io.BytesIO(next(events).message.blobs[0]))
    np.testing.assert_array_equal(received, depths, strict=True)


def test_a_client_sends_to_a_native_process(stage, gateway):
    receiver = stage.ready("recv", "sink", "--count", "1", "--json", "--save-blobs", stage.folder)
    _events, ready = gateway.open("source")
    gateway.send("sink", ready.handle, action="a", payload=b"text", blobs=[b"one", b"", b"three"])
    message = json.loads(receiver.finish())
    assert (message["from"], message["action"], message["payload"]) == ("source@local", "a", "text")
    saved = [(stage.folder / blob["path"]).read_bytes() for blob in message["blobs"]]
    assert saved == [b"one", b"", b"three"]


def test_a_reference_reaches_an_unnamed_worker_and_a_name_may_have_a_domain(gateway):
    (ours, unnamed), (theirs, named) = gateway.open(), gateway.open("arm@plant")
    assert (unnamed.worker.address, named.worker.address) == ("", "arm@plant")
    gateway.send("arm@plant", unnamed.handle, payload=b"ping")
    ping = next(theirs).message
    assert (ping.sender, ping.priority) == (unnamed.worker, 2)
    gateway.send(ping.sender.reference, named.handle, payload=b"pong", blobs=[b""])
    pong = next(ours).message
    assert (pong.payload, pong.blobs) == (b"pong", [b""])


def test_a_worker_ends_with_its_stream(stage, gateway):
    events, ready = gateway.open("brief")
    monitor = stage.ready("monitor", "brief", "--json")
    with fails("ALREADY_EXISTS", "brief"):
        gateway.open("brief")
    events.cancel()
    assert json.loads(monitor.finish())["reason"] == "died"
    with fails("NOT_FOUND", "handle"):
        gateway.send("brief", ready.handle)
    assert gateway.open("brief")[1].worker != ready.worker


def test_close_ends_a_worker_normally_and_frees_its_name(gateway):
    for _ in range(20):
        events, ready = gateway.open("again")
        monitor = gateway.monitor("again")
        gateway.Close(nw.CloseRequest(handle=ready.handle))
        assert list(events) == []
        assert [event.ending for event in monitor] == [
            nw.Ending(worker=ready.worker, reason="normal")
        ]


def test_close_ends_what_the_worker_waits_for(gateway):
    (_events, ready), (callee, _) = gateway.open(), gateway.open("mute")
    waiting = gateway.begin("Call", call("mute", ready.handle))
    assert next(callee).message.caller
    gateway.Close(nw.CloseRequest(handle=ready.handle))
    with fails("ABORTED", "has ended"):
        waiting.result()


@pytest.mark.parametrize("vanish", ["kill", "freeze"])
def test_the_worker_of_a_client_that_vanishes_ends(stage, vanish):
    gateway = stage.gateway("--keep-alive", "2s")
    client = stage.start(sys.executable, EXAMPLE, gateway.address)
    client.says("ready")
    monitor = stage.ready("monitor", "greeter", "--json")
    getattr(client, vanish)()
    assert json.loads(monitor.finish())["reason"] == "died"


def test_the_manuals_example_answers_a_native_call(stage, gateway):
    assert EXAMPLE.read_text() in (EXAMPLE.parents[2] / "docs" / "gateway.md").read_text()
    stage.start(sys.executable, EXAMPLE, gateway.address).says("ready")
    assert stage.run("call", "greeter", "world") == b"hello, world\n"


def test_a_client_calls_a_native_process_that_may_start_later(stage, gateway):
    request = call("echo", action="a", flag=-1, payload=bytes(MIB), blobs=[b"blob"])
    with fails("NOT_FOUND", 'no worker "echo"'):
        gateway.Call(request)
    request.wait = True
    waiting = gateway.begin("Call", request)
    stage.ready("echo", "echo")
    assert waiting.result().reply == request.message


def test_calls_are_answered_in_any_order_or_refused(gateway):
    events, ready = gateway.open("server")
    calls = {name: gateway.begin("Call", call("server", action=name)) for name in "abc"}
    callers = {it.action: it.caller for it in [next(events).message for _ in calls]}
    for name, answer in [
        ("c", {"reply": nw.Message(payload=b"C", blobs=[b"x"])}),
        ("a", {"refusal": "not today"}),
        ("b", {"reply": nw.Message(payload=b"B")}),
    ]:
        gateway.Reply(nw.ReplyRequest(handle=ready.handle, caller=callers[name], **answer))
    assert calls["c"].result().reply == nw.Message(payload=b"C", blobs=[b"x"])
    assert calls["b"].result().reply.payload == b"B"
    with fails("FAILED_PRECONDITION", "not today"):
        calls["a"].result()


def test_a_call_ends_at_its_deadline_or_with_its_callee(gateway):
    events, _ = gateway.open("mute")
    _own, ready = gateway.open()
    waiting = gateway.begin("Call", call("mute"))
    next(events)
    with fails("DEADLINE_EXCEEDED"):
        gateway.Call(call("mute", ready.handle), timeout=0.3)
    gateway.send("mute", ready.handle)
    events.cancel()
    with fails("ABORTED", "before it replied"):
        waiting.result()


def test_a_send_to_a_receiver_that_died_says_how_far_it_came(stage, gateway):
    receiver, monitor = stage.ready("recv", "sink"), gateway.monitor("sink")
    _events, ready = gateway.open()
    receiver.freeze()
    gateway.send("sink", ready.handle)
    receiver.kill()
    assert next(monitor).ending.reason == "died"
    with fails("ABORTED", "died"):
        gateway.send("sink", ready.handle)


def test_an_ending_on_a_workers_stream_follows_all_that_was_sent(gateway):
    (events, watcher), (_events, sender) = gateway.open("watcher"), gateway.open("sender")
    told = list(gateway.Monitor(nw.MonitorRequest(handle=watcher.handle, target="sender")))
    assert [event.ready.worker for event in told] == [sender.worker]
    for number in range(50):
        gateway.send("watcher", sender.handle, flag=number)
    gateway.Close(nw.CloseRequest(handle=sender.handle))
    assert [next(events).message.flag for _ in range(50)] == list(range(50))
    assert next(events).ending.worker == sender.worker
    with fails("NOT_FOUND", "sender"):
        gateway.monitor("sender")
    assert next(gateway.monitor(sender.worker.reference)).ending.reason == "normal"


def test_the_list_has_native_workers_and_those_of_clients(stage, gateway):
    native, (_events, ready) = stage.ready("recv", "native@plant"), gateway.open("client")
    client, other = gateway.List(nw.ListRequest()).workers
    assert (client.worker, client.pid) == (ready.worker, gateway.process.child.pid)
    assert (other.worker.address, other.pid) == ("native@plant", native.child.pid)
    assert client.host == other.host != ""
    assert other.HasField("node")


@pytest.mark.parametrize("part", ["payload", "blobs"])
def test_back_pressure_reaches_the_sender_and_nothing_is_lost(stage, gateway, part):
    events, _ = gateway.connect().open("slow")
    before, count, taken = gateway.process.peak_memory_bytes(), 4000, queue.Queue()

    def requests():
        for number in range(count):
            taken.put(number)
            data = numbered(number, 64 << 10)
            message = nw.Message(**{part: data if part == "payload" else [data]})
            yield nw.SendRequest(target="slow", message=message)

    sending = gateway.begin("Send", requests())
    taken.get(timeout=PATIENCE)
    with pytest.raises(queue.Empty):
        while True:
            last = taken.get(timeout=1)
    assert last < count / 2
    # Others on the sender's connection, and on other streams, go on.
    stage.ready("echo", "echo")
    assert gateway.Call(call("echo", blobs=[bytes(MIB)])).reply.blobs == [bytes(MIB)]

    for number in range(count):
        message = next(events).message
        assert int(message.payload or message.blobs[0]) == number
    assert sending.result().sent == count
    assert gateway.process.peak_memory_bytes() - before < 160 * MIB


def test_a_sender_that_is_held_up_hears_of_its_receivers_end(stage, gateway):
    receiver = stage.ready("recv", "sink")
    receiver.freeze()
    _events, ready = gateway.open()
    request = nw.SendRequest(handle=ready.handle, target="sink")
    request.message.blobs.append(bytes(8 * MIB))
    assert gateway.Send(iter([request] * 4)).sent == 4
    with fails("DEADLINE_EXCEEDED"):
        gateway.Send(iter([request]), timeout=1)
    sending = gateway.begin("Send", iter([request]))
    receiver.kill()
    with fails("ABORTED", "died"):
        sending.result()


def test_the_largest_message_passes_and_a_larger_one_leaves_a_notice(stage, gateway):
    events, _ = gateway.open("sink")
    gateway.send("sink", payload=bytes(8 * MIB), blobs=[bytes(8 * MIB)])
    assert len(next(events).message.blobs[0]) == 8 * MIB
    stage.run("send", "sink", "--from", "big", stdin=bytes(16 * MIB + 1))
    notice = next(events).notice
    assert notice.missed == 1
    assert "big@local" in notice.text
    assert "16777217 bytes" in notice.text
    stage.run("send", "sink", "next")
    assert next(events).message.payload == b"next"


def test_shutdown_ends_workers_and_calls_in_order(stage, gateway):
    events, _ = gateway.open("mute")
    monitor = stage.ready("monitor", "mute", "--json")
    waiting = gateway.begin("Call", call("mute"))
    next(events)
    gateway.process.child.terminate()
    with fails("UNAVAILABLE", "shutting down"):
        next(events)
    with fails("UNAVAILABLE", "shutting down"):
        waiting.result()
    assert json.loads(monitor.finish())["reason"] == "shutdown"
    gateway.process.finish()
    assert stage.attempt(BINARIES / "nearwire", "send", "mute", "x").returncode == 1
