import sys

import grpc
import nearwire_v1_pb2 as nw
from nearwire_v1_pb2_grpc import GatewayStub

gateway = GatewayStub(grpc.insecure_channel(sys.argv[1]))
events = gateway.Open(nw.OpenRequest(name="greeter"))
handle = next(events).ready.handle
print("ready", file=sys.stderr)

for event in events:
    if caller := event.message.caller:
        reply = nw.Message(payload=b"hello, " + event.message.payload)
        gateway.Reply(nw.ReplyRequest(handle=handle, caller=caller, reply=reply))
