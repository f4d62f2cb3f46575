"""Real processes, and clients whose every RPC has a deadline."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import nearwire_v1_pb2 as nw
import pytest
from nearwire_v1_pb2_grpc import GatewayStub
from worker_service_pb2_grpc import WorkerServiceStub

PATIENCE = 60
MIB = 1 << 20
BINARIES = Path(os.environ["NEARWIRE_BINARIES"])
GATEWAY = BINARIES / "nearwire-gateway"
EXAMPLE = Path(__file__).parent.parent / "examples" / "hello.py"


class Process:
    def __init__(self, command: list[Any], env: dict[str, str], output: Path) -> None:
        self.output, self.log, self.has_ended = output, "", False
        self.changed = threading.Condition()
        with output.open("wb") as stdout:
            self.child = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE
            )
        threading.Thread(target=self._read_log, daemon=True).start()

    def _read_log(self) -> None:
        assert self.child.stderr
        with self.child.stderr as lines:
            for line in lines:
                with self.changed:
                    self.log += line.decode()
                    self.changed.notify_all()
        with self.changed:
            self.has_ended = True
            self.changed.notify_all()

    def says(self, pattern: str) -> re.Match[str]:
        with self.changed:
            self.changed.wait_for(lambda: self.has_ended or re.search(pattern, self.log), PATIENCE)
            found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def finish(self) -> bytes:
        """Waits for it to succeed, and gives what it printed."""
        assert self.child.wait(PATIENCE) == 0, self.log
        return self.output.read_bytes()

    def freeze(self) -> None:
        self.child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.child.pid, os.WSTOPPED)

    def thaw(self) -> None:
        self.child.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait(PATIENCE)

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10


class Client:
    """Both services' methods, on a connection of its own. A stock client takes only 4 MiB."""

    def __init__(
        self,
        address: str,
        credentials: grpc.ChannelCredentials | None = None,
        is_stock: bool = False,
    ) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.metadata = []
        if not is_stock:
            options.append(("grpc.max_receive_message_length", 17 * MIB))
            self.metadata.append(("nearwire-max-event-bytes", str(17 * MIB)))
        self.channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        self.methods = vars(GatewayStub(self.channel)) | vars(WorkerServiceStub(self.channel))

    def __getattr__(self, name: str) -> Any:
        return partial(self.methods[name], timeout=PATIENCE, metadata=self.metadata)

    def begin(self, name: str, request: Any) -> Any:
        return self.methods[name].future(request, timeout=PATIENCE)

    def open(self, name: str = "", **options: Any) -> tuple[Any, nw.Ready]:
        events = self.Open(nw.OpenRequest(name=name, **options))
        return events, next(events).ready

    def subscribe(self, group: str, pattern: str = "") -> Any:
        events = self.Subscribe(nw.SubscribeRequest(group=group, filter=pattern))
        assert next(events).HasField("ready")
        return events

    def monitor(self, target: str) -> Any:
        events = self.Monitor(nw.MonitorRequest(target=target))
        assert next(events).HasField("ready")
        return events

    def send(self, target: str, handle: bytes = b"", **message: Any) -> None:
        request = nw.SendRequest(handle=handle, target=target, message=nw.Message(**message))
        assert self.Send(iter([request])).sent == 1


class Gateway(Client):
    """A gateway's process, with a first client."""

    def __init__(self, process: Process, endings: ExitStack) -> None:
        self.process, self.endings = process, endings
        self.address = process.says(r"ready: .* on (\S+:\d+) ")[1]
        super().__init__(self.address)
        endings.callback(self.channel.close)

    def connect(
        self, credentials: grpc.ChannelCredentials | None = None, is_stock: bool = False
    ) -> Client:
        client = Client(self.address, credentials, is_stock)
        self.endings.callback(client.channel.close)
        return client


class Stage:
    def __init__(self, folder: Path, endings: ExitStack) -> None:
        self.folder, self.endings, self.started = folder, endings, 0
        self.env = os.environ | {"NEARWIRE_DIR": str(folder / "nw"), "NEARWIRE_DOMAIN": "local"}

    def start(self, *command: Any) -> Process:
        self.started += 1
        process = Process(list(command), self.env, self.folder / f"output-{self.started}")
        self.endings.callback(process.kill)
        return process

    def ready(self, *arguments: Any) -> Process:
        """Starts a nearwire command, and waits until it is in force."""
        process = self.start(BINARIES / "nearwire", *arguments)
        process.says("ready")
        return process

    def attempt(self, *command: Any, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            command, env=self.env, input=stdin, capture_output=True, timeout=PATIENCE, check=False
        )

    def run(self, *arguments: Any, stdin: bytes = b"") -> bytes:
        """Runs a nearwire command that must succeed."""
        done = self.attempt(BINARIES / "nearwire", *arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def gateway(self, *flags: Any) -> Gateway:
        return Gateway(self.start(GATEWAY, "--listen", "127.0.0.1:0", *flags), self.endings)

    def gateway_under(self, runner: list[Any], *flags: Any) -> Gateway:
        """Skips the test if the runner, which makes namespaces, does not work here."""
        if (tried := self.attempt(*runner, "true")).returncode:
            pytest.skip(f"this user may not make namespaces: {tried.stderr.decode()}")
        process = self.start(*runner, GATEWAY, "--listen", "127.0.0.1:0", *flags)
        return Gateway(process, self.endings)

    def file(self, name: str, content: bytes) -> Path:
        (self.folder / name).write_bytes(content)
        return self.folder / name


@contextmanager
def fails(code: str, cause: str = "") -> Iterator[Any]:
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    failure: Any = caught.value
    assert failure.code().name == code, failure.details()
    assert cause in failure.details()


def numbered(number: int, size_bytes: int) -> bytes:
    return b"%d" % number + b" " * (size_bytes - len(str(number)))


def certify(
    stage: Stage, name: str, authority: tuple[Path, Path] | None = None
) -> tuple[Path, Path]:
    """Gives the files of a new certificate and its key."""
    cert, key = stage.folder / f"{name}.pem", stage.folder / f"{name}.key"
    command: list[Any] = ["openssl", "req", "-x509", "-nodes", "-days", "2"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    if authority:
        command += ["-CA", authority[0], "-CAkey", authority[1]]
        command += ["-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    made = stage.attempt(*command, "-subj", f"/CN={name}", "-out", cert, "-keyout", key)
    assert made.returncode == 0, made.stderr
    return cert, key
