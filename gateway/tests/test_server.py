"""Listening, TLS, reflection, health and the command line."""

import os
import signal
from pathlib import Path

import grpc
import nearwire_v1_pb2 as nw
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from stage import GATEWAY, MIB, PATIENCE, certify, fails

# What existing clients were built against.
METHODS = {
    "GetUuid": "google.protobuf.Empty -> Uuid",
    "GetSeqNum": "google.protobuf.Empty -> SeqNum",
    "SetEndpoints": "Endpoints -> google.protobuf.Empty",
    "SetSubscriptions": "Subscriptions -> google.protobuf.Empty",
    "Start": "google.protobuf.Empty -> google.protobuf.Empty",
    "Stop": "google.protobuf.Empty -> google.protobuf.Empty",
    "Sync": "google.protobuf.Empty -> google.protobuf.Empty",
    "Dispatch": "*Topic -> google.protobuf.Empty",
    "WaitForEvent": "EventTimeout -> *Event",
}
MESSAGES = {
    "SeqNum": "1 value uint64",
    "Uuid": "1 data bytes",
    "Endpoints": "1 delivery *string, 2 dispatch *string, 3 snapshot *string",
    "Subscriptions": "1 wildcard bool, 2 name *bytes",
    "Topic": "1 name bytes, 2 data bytes, 3 type Topic.Type",
    "TopicEvent": "1 seqn SeqNum, 2 broker Uuid, 3 worker Uuid, 4 topic Topic",
    "ConfigEvent": "1 uuid Uuid, 2 seqn SeqNum, 3 endpoints Endpoints, "
    "4 subscriptions Subscriptions",
    "Event": "1 type Event.Type, 2 topicEvent TopicEvent, 3 configEvent ConfigEvent",
    "EventTimeout": "1 millis int32",
}
ENUMS = {
    "Topic.Type": "State Event",
    "Event.Type": "RCPSetup RCPTeardown Started Stopped Offline Online Delivery SyncRequest "
    "SyncBegin SyncElement SyncSuccess SyncError SyncDownloadOn SyncDownloadOff",
}
SCALARS = {4: "uint64", 5: "int32", 8: "bool", 9: "string", 12: "bytes"}


def describe(field):
    named = field.message_type or field.enum_type
    kind = named.full_name if named else SCALARS[field.type]
    return f"{field.number} {field.name} {'*' * field.is_repeated}{kind}"


def test_reflection_shows_both_services_and_the_fixed_wire_format(gateway):
    database = ProtoReflectionDescriptorDatabase(gateway.channel)
    services = {"WorkerService", "nearwire.v1.Gateway", "grpc.health.v1.Health"}
    assert services <= set(database.get_services())
    pool = DescriptorPool(database)
    assert "Open" in pool.FindServiceByName("nearwire.v1.Gateway").methods_by_name
    assert METHODS == {
        it.name: f"{'*' * it.client_streaming}{it.input_type.full_name} -> "
        f"{'*' * it.server_streaming}{it.output_type.full_name}"
        for it in pool.FindServiceByName("WorkerService").methods
    }
    for name, fields in MESSAGES.items():
        assert ", ".join(map(describe, pool.FindMessageTypeByName(name).fields)) == fields
    for name, values in ENUMS.items():
        found = [(it.number, it.name) for it in pool.FindEnumTypeByName(name).values]
        assert found == list(enumerate(values.split()))
    assert len(pool.FindMessageTypeByName("Event").oneofs_by_name["payload"].fields) == 2


def test_health_is_serving_until_the_shutdown(gateway):
    health = HealthStub(gateway.channel)
    for service in "", "WorkerService", "nearwire.v1.Gateway":
        checked = health.Check(HealthCheckRequest(service=service), timeout=PATIENCE)
        assert checked.status == HealthCheckResponse.SERVING
    watched = health.Watch(HealthCheckRequest(), timeout=PATIENCE)
    assert next(watched).status == HealthCheckResponse.SERVING
    gateway.process.child.terminate()
    assert next(watched).status == HealthCheckResponse.NOT_SERVING
    watched.cancel()
    gateway.process.finish()


def test_a_client_that_does_not_read_cannot_hold_the_shutdown_up(stage, gateway):
    _stalled = gateway.subscribe("news")
    stage.run("pub", "news", "--lines", stdin=(b"x" * MIB + b"\n") * 30)
    gateway.process.child.terminate()
    gateway.process.finish()
    gateway.process.says("cut off")


def test_sigterm_ends_it_in_order_as_the_first_process_of_a_container(stage):
    gateway = stage.gateway_under(["unshare", "--map-root-user", "--pid", "--kill-child"])
    events, _ = gateway.open("arm")
    runner = gateway.process.child.pid
    os.kill(int(Path(f"/proc/{runner}/task/{runner}/children").read_text()), signal.SIGTERM)
    with fails("UNAVAILABLE", "shutting down"):
        next(events)
    gateway.process.finish()


@pytest.mark.parametrize("count", [300, 6000])
def test_a_burst_of_cancelled_rpcs_leaves_the_connections_workers_alone(gateway, count):
    events, ready = gateway.open("steady")
    # The gateway then finds each RPC and its cancellation together.
    gateway.process.freeze()
    for _ in range(count):
        gateway.Monitor(nw.MonitorRequest(handle=ready.handle, target="no one", wait=True)).cancel()
    gateway.process.thaw()
    gateway.send("steady", ready.handle, payload=b"still here")
    assert next(events).message.payload == b"still here"


def test_dir_and_domain_override_the_environment(stage):
    place = ["--dir", stage.folder / "other", "--domain", "plant"]
    events, ready = stage.gateway(*place).open("arm")
    assert ready.worker.address == "arm@plant"
    stage.run("send", "arm", "here", *place)
    assert next(events).message.payload == b"here"


def test_tls_admits_only_clients_that_the_authority_has_signed(stage, authority, tls_flags):
    gateway = stage.gateway(*tls_flags)

    def connect(*files):
        chain = [file.read_bytes() for file in reversed(files)]
        return gateway.connect(grpc.ssl_channel_credentials(authority[0].read_bytes(), *chain))

    stranger = certify(stage, "stranger", certify(stage, "another"))
    for client, cause in [
        (connect(), "no certificates"),
        (connect(*stranger), "UnknownIssuer"),
        (gateway, "corrupt message"),
    ]:
        with fails("UNAVAILABLE"):
            client.List(nw.ListRequest())
        gateway.process.says(cause)
    assert "\x1b" not in gateway.process.log, "colour codes, though the log is no terminal"
    assert connect(*certify(stage, "client", authority)).open("a")[1].worker.address == "a@local"


def test_beyond_loopback_it_listens_only_with_tls_or_insecure(stage, tls_flags):
    # Its network has no interface that leads anywhere.
    isolated = ["unshare", "--map-root-user", "--net"]
    if stage.attempt(*isolated, "true").returncode:
        pytest.skip("this user may not make a network namespace")
    command = [*isolated, GATEWAY, "--listen", "0.0.0.0:0"]
    assert stage.attempt(*command).returncode == 1
    for flags, protection in (["--insecure"], "no TLS"), (tls_flags, "mutual TLS"):
        stage.start(*command, *flags).says(rf"ready: .* 0\.0\.0\.0:[1-9]\d* with {protection}")
    stage.start(*isolated, "sh", "-c", f'ip link set lo up && exec "{GATEWAY}"').says(
        r"ready: .* 127\.0\.0\.1:50051 "
    )


def test_a_gateway_that_cannot_start_says_why_in_one_line(stage, gateway, authority, tls_flags):
    free = ["--listen", "127.0.0.1:0"]
    for flags, cause in [
        (["--listen", gateway.address], "Address already in use"),
        # An address that is reserved for documentation, and so cannot be bound.
        (["--listen", "192.0.2.1:0"], "beyond loopback"),
        ([*free, *tls_flags[:-1], authority[1]], "is not the key of"),
        ([*free, *tls_flags[2:], "--ca", stage.folder / "absent"], "absent"),
        ([*free, *tls_flags[2:], "--ca", stage.file("empty", b"")], "no certificate"),
        ([*free, "--broker", "a@b@c"], "a@b@c"),
        ([*free, "--endpoint", "tcp://x="], "empty"),
        ([*free, "--dir", stage.file("file", b"")], "rendezvous"),
    ]:
        done = stage.attempt(GATEWAY, *flags)
        (line,) = done.stderr.decode().splitlines()
        assert (done.returncode, done.stdout) == (1, b"")
        assert cause in line


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--listen 50051", "127.0.0.1:50051"),
        ("--endpoint broker", "URL=ADDRESS"),
        ("--cert a.pem", "required"),
        ("--any-user --ca a --cert b --key c", "cannot be used with"),
        ("--max-workers 0", "--max-workers"),
        ("--backlog 1KiB", "at least 2MiB"),
        ("--keep-alive 0s", "1s to 24h"),
    ],
)
def test_a_bad_flag_is_bad_usage(stage, flags, cause):
    done = stage.attempt(GATEWAY, *flags.split())
    assert done.returncode == 2
    assert cause in done.stderr.decode().splitlines()[0]
