"""nearwire.v1: declared types."""

import json
import struct

import nearwire_v1_pb2 as nw
from stage import fails

LEVEL = [nw.Field(name="size", offset=0, kind="KIND_SIGNED", size=4)]
QUOTE = nw.PayloadType(
    name="market.Quote",
    size=16,
    align=8,
    fields=[
        nw.Field(name="bid", offset=0, kind="KIND_FLOAT", size=8),
        nw.Field(name="levels", offset=8, kind="KIND_STRUCT", size=4, length=2, fields=LEVEL),
    ],
)
PAYLOAD = struct.pack("<dii", 1.5, -2, 3)
FIELDS = {"bid": 1.5, "levels": [{"size": -2}, {"size": 3}]}


def test_a_native_receiver_gets_the_fields_of_a_type_given_in_full_or_by_its_id(stage, gateway):
    receiver = stage.ready("recv", "sink", "--json", "--count", "2")
    gateway.send("sink", payload=PAYLOAD, type=QUOTE)
    declared = gateway.DeclareType(QUOTE)
    gateway.send("sink", payload=PAYLOAD, type=nw.PayloadType(id=declared.id), blobs=[b"blob"])
    printed = [json.loads(line) for line in receiver.finish().splitlines()]
    assert [(it["type"], it["fields"]) for it in printed] == [("market.Quote", FIELDS)] * 2
    assert gateway.GetType(nw.GetTypeRequest(id=declared.id)).fields == QUOTE.fields


def test_events_name_a_schema_that_the_client_asks_for_once(stage, gateway):
    schema = b"syntax" + bytes(50_000)
    flags = ["--type", "Frame", "--encoding", "protobuf", "--schema", stage.file("schema", schema)]
    events = gateway.subscribe("frames")
    stage.run("pub", "frames", "--lines", *flags, stdin=b"one\nthree\n")
    first, second = next(events), next(events)
    assert first.message.type == second.message.type
    assert (first.message.type.name, first.message.type.encoding) == ("Frame", "protobuf")
    assert first.ByteSize() < 1000
    assert gateway.GetType(nw.GetTypeRequest(id=first.message.type.id)).schema == schema


def test_a_call_and_its_reply_have_their_types(gateway):
    events, ready = gateway.open("server")
    message = nw.Message(payload=PAYLOAD, type=QUOTE)
    call = gateway.begin("Call", nw.CallRequest(target="server", message=message))
    asked = next(events).message
    gateway.Reply(nw.ReplyRequest(handle=ready.handle, caller=asked.caller, reply=asked))
    assert call.result().reply.type == asked.type == gateway.DeclareType(QUOTE)


def test_a_state_value_has_its_type(stage, gateway, broker):
    gateway.SetState(nw.SetStateRequest(topic=b"last", payload=PAYLOAD, type=QUOTE))
    assert json.loads(stage.run("state", "get", "last", "--json"))["fields"] == FIELDS
    update = gateway.GetState(nw.GetStateRequest(topic=b"last")).update
    assert update.type == gateway.DeclareType(QUOTE)


def test_a_wrong_type_is_refused_with_the_cause(gateway):
    _events, _ = gateway.open("sink")
    with fails("INVALID_ARGUMENT", "3 bytes"):
        gateway.send("sink", payload=b"odd", type=QUOTE)
    with fails("NOT_FOUND", "DeclareType"):
        gateway.send("sink", type=nw.PayloadType(id=7))
    with fails("INVALID_ARGUMENT", "past the end"):
        gateway.DeclareType(nw.PayloadType(name="Short", size=8, align=8, fields=QUOTE.fields))
    with fails("INVALID_ARGUMENT", "not both"):
        gateway.DeclareType(nw.PayloadType(name="Both", encoding="json", fields=LEVEL))
