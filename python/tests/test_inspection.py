"""Looking at a running system, and at the machine."""

import dataclasses
import os
import pickle
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import nearwire
import pytest
from nearwire import numa
from nearwire.inspection import Listing, SubscriberStats

ECHO = """
    import nearwire
    with nearwire.Worker("echo") as worker:
        worker.subscribe("camera", filter="frame", lossy=4)
        print("ready")
        for message in worker:
            if message.is_call:
                message.reply()
"""


@pytest.fixture
def echo(spawn):
    process = spawn(ECHO)
    assert process.stdout.readline() == "ready\n"
    return process


def test_workers_are_listed_as_the_command_lists_them(echo, command):
    domain = nearwire.Domain()
    with nearwire.Worker("far", domain="other") as far, nearwire.Worker():
        assert domain.workers() == [
            Listing("echo", "local", domain.find("echo"), None, echo.pid),
            Listing("far", "other", far.reference, None, os.getpid()),
        ]
        assert str(echo.pid) in command("ls")
    assert domain.host == socket.gethostname()


def test_a_snapshot_counts_messages_and_shows_a_stopped_process(echo):
    domain = nearwire.Domain()
    with nearwire.Worker("source") as source, nearwire.Worker("sink") as sink:
        for _ in range(3):
            source.send("sink", "note", b"12345")
        assert sink.recv(10).payload == b"12345"
        echo.send_signal(signal.SIGSTOP)
        os.waitpid(echo.pid, os.WUNTRACED)
        before = time.monotonic()
        snapshot = domain.inspect(timeout=10)
        assert before - 1 < snapshot.time <= time.monotonic()
        workers = {worker.display_name: worker for worker in snapshot.workers}
        assert workers["source@local"].sent == workers["sink@local"].queued == 3
        assert workers["sink@local"].process.pid == os.getpid()
        assert workers["echo@local"].process.state == "stopped"
        [link] = [link for link in snapshot.links if link.receiver == sink.reference]
        assert (link.sender, link.messages, link.group) == (source.reference, 3, None)
        assert link.delays.percentile(50) is None
        with pytest.raises(dataclasses.FrozenInstanceError):
            link.messages = 0


def test_a_group_shows_its_publishers_and_subscribers(echo):
    domain, point = nearwire.Domain(), nearwire.Type("Point", [("x", "f4")])
    with nearwire.Worker() as worker:
        worker.publisher("camera").publish("frame", point(1))
        [group] = domain.groups(timeout=10)
        assert (group.name, group.domain, group.messages) == ("camera", "local", 1)
        assert group.types == ("Point",)
        assert [publisher.worker for publisher in group.publishers] == [worker.reference]
        subscriber = SubscriberStats(domain.find("echo"), None, "frame", 4, False, None)
        assert group.subscribers == (subscriber,)


def test_delays_are_measured_on_request(echo):
    domain = nearwire.Domain()

    def call_and_look():
        worker.call("echo", "ping", timeout=10)
        links = domain.inspect(timeout=10).links
        return next(link.delays for link in links if link.receiver == domain.find("echo"))

    with nearwire.Worker() as worker, domain.measure_delays():
        while not (earlier := call_and_look()).count:
            pass
        later = call_and_look()
    assert later.since(earlier).count == 1
    assert 0 < later.percentile(50) <= later.percentile(100) < 10
    assert later.total_seconds > 0
    with pytest.raises(ValueError, match="percent"):
        later.percentile(101)


def test_the_topology_agrees_with_the_kernel():
    topology = numa.topology()
    cpus = {cpu for node in topology.nodes for cpu in node.cpus}
    assert os.sched_getaffinity(0) <= set(topology.allowed_cpus) <= cpus
    assert topology.nodes[0].distances[0] == 10
    assert 0 < numa.usable_memory_bytes() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def test_pinning_moves_only_the_calling_thread():
    affinity = os.sched_getaffinity(0)
    cpu = max(affinity)
    [node] = [node for node in numa.topology().nodes if cpu in node.cpus]

    def pin():
        numa.pin_to_cpu(cpu)
        assert os.sched_getaffinity(0) == {cpu} and numa.current_node() == node.id
        numa.pin_to_node(node.id)
        assert os.sched_getaffinity(0) == affinity & set(node.cpus)
        numa.pin_to_cpu(cpu)

    with ThreadPoolExecutor() as threads:
        threads.submit(pin).result()
    assert os.sched_getaffinity(0) == affinity
    with pytest.raises(nearwire.SystemFailure, match="4000"):
        numa.pin_to_node(4000)
    with pytest.raises(ValueError, match="cpu"):
        numa.pin_to_cpu(-1)


def test_a_pickled_domain_is_joined_by_a_child_with_another_default_rendezvous(spawn, tmp_path):
    domain = nearwire.Domain("lab", rendezvous=tmp_path / "other")
    source = """
        import pickle, sys, nearwire
        with nearwire.Worker(domain=pickle.loads(bytes.fromhex(sys.argv[1]))) as worker:
            worker.send("parent", "hello")
    """
    with nearwire.Worker("parent", domain=domain) as worker:
        spawn(source, pickle.dumps(domain).hex())
        assert worker.recv(timeout=10).action == "hello"


def test_collecting_a_measurement_lets_other_threads_run(run_python):
    assert run_python("""
        import sys, threading, nearwire
        domain, runs, go = nearwire.Domain(), [], threading.Lock()
        # A thread then gets the GIL only when its holder lets go.
        sys.setswitchinterval(1000)
        go.acquire()
        threading.Thread(target=lambda: runs.append(go.acquire()), daemon=True).start()
        measurements = [domain.measure_delays() for _ in range(50)]
        go.release()
        while measurements and not runs:
            measurements.pop()
        print(runs)
    """) == ["[True]"]
