"""nearwire.v1: what senders are told that a client has finished."""

import re
import sys

import grpc
import nearwire_v1_pb2 as nw
import pytest
from stage import BINARIES, EXAMPLE, MIB, fails


class Source:
    """A worker that sends to `sink`, and so learns how far that came."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.events, ready = gateway.open()
        self.handle = ready.handle
        list(gateway.Monitor(nw.MonitorRequest(handle=self.handle, target="sink")))

    def send(self, count, **message):
        request = nw.SendRequest(handle=self.handle, target="sink", message=nw.Message(**message))
        return self.gateway.begin("Send", iter([request] * count))

    def call(self, **message):
        request = nw.CallRequest(handle=self.handle, target="sink", message=nw.Message(**message))
        return self.gateway.begin("Call", request)

    def finished(self):
        """Waits for the end of `sink`."""
        assert next(self.events).HasField("ending")
        with pytest.raises(grpc.RpcError) as failure:
            self.send(1).result()
        return int(re.search(r"finished (\d+) of", failure.value.details())[1])


def reply(client, ready, call):
    client.Reply(nw.ReplyRequest(handle=ready.handle, caller=call.caller, reply=nw.Message()))


def test_a_client_that_dies_has_not_finished_what_it_had_not_read(stage, gateway):
    script = EXAMPLE.read_text().replace("greeter", "sink")
    client = stage.start(sys.executable, "-c", script, gateway.address)
    client.says("ready")
    source = Source(gateway)
    source.send(5).result()
    source.call().result()
    client.freeze()
    # That is more than a ring holds, so the gateway has taken most of it.
    source.send(800, payload=bytes(1024)).result()
    client.kill()
    assert source.finished() == 6


def test_close_finishes_nothing(gateway):
    _events, ready = gateway.open("sink")
    source = Source(gateway)
    source.send(800, payload=bytes(1024)).result()
    gateway.Close(nw.CloseRequest(handle=ready.handle))
    assert source.finished() == 0


def test_finish_counts_all_up_to_a_message_and_an_answer_then_only_its_call(gateway):
    events, ready = gateway.open("sink", calls_finish=True)
    source = Source(gateway)
    source.send(5).result()
    waiting = source.call()
    messages = [next(events).message for _ in range(6)]
    assert [message.number for message in messages] == [1, 2, 3, 4, 5, 6]
    reply(gateway, ready, messages[-1])
    waiting.result()
    for number in 3, 2:
        gateway.Finish(nw.FinishRequest(handle=ready.handle, number=number))
    with fails("INVALID_ARGUMENT", "has had 6"):
        gateway.Finish(nw.FinishRequest(handle=ready.handle, number=7))
    with fails("FAILED_PRECONDITION", "calls_finish"):
        gateway.Finish(nw.FinishRequest(handle=source.handle))
    events.cancel()
    assert source.finished() == 3


def test_a_client_that_is_far_ahead_of_its_finishing_goes_on_once_it_finishes(stage, gateway):
    events, ready = gateway.open("sink", calls_finish=True)
    sender = stage.start(
        "sh", "-c", f'seq 65537 | "{BINARIES}/nearwire" send sink --lines && echo sent >&2'
    )
    for _ in range(65_536):
        number = next(events).message.number
    sender.says("sent")
    with fails("INVALID_ARGUMENT", "has had 65536"):
        gateway.Finish(nw.FinishRequest(handle=ready.handle, number=number + 1))
    gateway.Finish(nw.FinishRequest(handle=ready.handle, number=number))
    assert next(events).message.payload == b"65537"


def test_a_message_that_was_left_out_is_never_finished(gateway):
    client = gateway.connect(is_stock=True)
    events, ready = client.open("sink", calls_finish=True)
    source = Source(gateway)
    for size_bytes in 1, 5 * MIB, 1:
        source.send(1, payload=bytes(size_bytes)).result()
    *_, last = [next(events) for _ in range(3)]
    client.Finish(nw.FinishRequest(handle=ready.handle, number=last.message.number))
    events.cancel()
    assert source.finished() == 1


def test_blobs_go_on_coming_to_a_client_that_finishes_nothing(gateway):
    events, _ = gateway.open("sink")
    source = Source(gateway)
    sending = source.send(24, blobs=[bytes(2 * MIB)])
    assert [next(events).message.number for _ in range(24)] == list(range(1, 25))
    assert sending.result().sent == 24
