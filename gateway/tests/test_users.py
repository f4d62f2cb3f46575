"""Who may connect. The other user's process is started by root, or through sudo."""

import os
import socket
import sys

import nearwire_v1_pb2 as nw
import pytest
from stage import GATEWAY, Gateway, certify

OTHER_USER = 54321

# It reads all its files while it is root, and then prints the status of one RPC of each service.
CLIENT = """
import os, pathlib, sys
import grpc

address, user, *files = sys.argv[1:]
options = [("grpc.enable_http_proxy", 0)]
if files:
    credentials = grpc.ssl_channel_credentials(*[pathlib.Path(it).read_bytes() for it in files])
    channel = grpc.secure_channel(address, credentials, options)
else:
    channel = grpc.insecure_channel(address, options)
os.setuid(int(user))
for method in "/nearwire.v1.Gateway/List", "/WorkerService/GetUuid":
    try:
        channel.unary_unary(method)(b"", timeout=30)
        print("OK")
    except grpc.RpcError as error:
        print(error.code().name)
"""


@pytest.fixture
def is_served(stage):
    as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    if stage.attempt("env", *as_root, "true").returncode:
        pytest.skip("only root can start a process of another user")

    def attempt(address, *files):
        script = [sys.executable, "-B", "-c", CLIENT]
        done = stage.attempt(*as_root, *script, address, str(OTHER_USER), *files)
        assert done.stdout in (b"OK\n" * 2, b"UNAVAILABLE\n" * 2), done
        return done.stdout.startswith(b"OK")

    return attempt


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"])
def test_another_user_is_refused_and_the_gateways_own_is_served(stage, is_served, host):
    if host.startswith("["):
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("loopback has no IPv6")
    gateway = Gateway(stage.start(GATEWAY, "--listen", f"{host}:0"), stage.endings)
    assert not is_served(gateway.address)
    gateway.process.says(f"belongs to user {OTHER_USER}.*--any-user")
    gateway.List(nw.ListRequest())


def test_any_user_lets_another_user_in_and_insecure_does_not(stage, is_served):
    assert is_served(stage.gateway("--any-user").address)
    assert not is_served(stage.gateway("--insecure").address)


def test_a_certificate_lets_another_user_in(stage, is_served, authority, tls_flags):
    cert, key = certify(stage, "client", authority)
    assert is_served(stage.gateway(*tls_flags).address, authority[0], key, cert)


def test_a_user_namespace_does_not_make_another_user_look_like_the_gateways(stage, is_served):
    gateway = stage.gateway_under(["unshare", "--map-root-user"])
    assert not is_served(gateway.address)
    gateway.List(nw.ListRequest())
    # Here the gateway has the id that the kernel gives for all users outside the namespace.
    gateway = stage.gateway_under(["unshare", "--map-user=65534"], "--dir", stage.folder / "own")
    assert not is_served(gateway.address)
    gateway.process.says("does not map")


def test_a_client_that_has_closed_its_socket_is_not_taken_for_root(gateway):
    gateway.process.freeze()
    host, port = gateway.address.split(":")
    with socket.create_connection((host, int(port))) as early:
        early.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    gateway.process.thaw()
    gateway.process.says("refused the client .* has closed its socket")
