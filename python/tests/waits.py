"""Each way to block, for the programs that tests start.

`WAITS[name]()` gives a new worker, and a function that blocks on it for as long as a test lasts.
"""

import contextlib
import itertools
import logging
import os
import signal
import subprocess
import sys
import threading

import nearwire

#: Workers that never receive, and stay open.
idle_workers = []
stopped_processes = []
groups = (f"group-{number}" for number in itertools.count())


def idle_worker():
    idle_workers.append(nearwire.Worker(ring_bytes=1 << 16))
    return idle_workers[-1]


def recv(wait):
    worker = nearwire.Worker(wait=wait)
    return worker, worker.recv


def iterate():
    worker = nearwire.Worker()
    return worker, lambda: list(worker)


def call():
    worker, callee = nearwire.Worker(), idle_worker().reference
    return worker, lambda: worker.call(callee, "ask")


def send():
    worker, receiver = nearwire.Worker(), idle_worker().reference
    while worker.send(receiver, "fill", bytes(1000), when_full="drop"):
        pass
    return worker, lambda: worker.send(receiver, "fill", bytes(1000))


def new_publisher():
    worker = nearwire.Worker()
    return worker, worker.publisher(next(groups))


def publish():
    worker, publisher = new_publisher()
    idle_worker().subscribe(publisher.group)
    with contextlib.suppress(TimeoutError):
        while True:
            publisher.publish("fill", bytes(1000), timeout=0.05)
    return worker, lambda: publisher.publish("fill", bytes(1000))


def wait_for():
    worker = nearwire.Worker()
    return worker, lambda: worker.wait_for("nobody")


def wait_for_subscribers():
    worker, publisher = new_publisher()
    return worker, publisher.wait_for_subscribers


def wait_for_queues():
    worker, publisher = new_publisher()
    idle_worker().subscribe(publisher.group, queue="jobs")
    publisher.publish("job")
    logging.getLogger("nearwire").addFilter(lambda record: "unfinished" not in record.getMessage())
    return worker, publisher.wait_for_queues


#: A subscriber writes its news to a publisher through /proc, and waits for it only if that fails.
PUBLISHER_OUT_OF_REACH = """
import glob, os, sys
import nearwire

worker = nearwire.Worker()
publisher = worker.publisher(sys.argv[1])
[news] = [path for path in glob.glob("/proc/self/fd/*") if "news" in os.path.realpath(path)]
os.dup2(0, int(os.path.basename(news)))
print("ready")
input()
"""


def stopped_publisher(group):
    """Starts a process that publishes to a group, and stops it. Subscribing then waits for it."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # Without -P, the source folder would hide the built package when tests run in `python/`.
    process = subprocess.Popen([sys.executable, "-Puc", PUBLISHER_OUT_OF_REACH, group], **pipes)
    assert process.stdout.readline(), process.stderr.read()
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    return process


def subscribe():
    worker = nearwire.Worker()
    group = next(groups)
    stopped_processes.append(stopped_publisher(group))
    return worker, lambda: worker.subscribe(group, timeout=600)


def kill_stopped_processes():
    """Call it before the exit. The kernel hangs up on an orphaned group with a stopped process."""
    for process in stopped_processes:
        process.kill()


WAITS = {
    "recv": lambda: recv("spin_then_sleep"),
    "recv_spinning": lambda: recv("spin"),
    "recv_sleeping": lambda: recv("sleep"),
    "iterate": iterate,
    "call": call,
    "send": send,
    "publish": publish,
    "wait_for": wait_for,
    "wait_for_subscribers": wait_for_subscribers,
    "wait_for_queues": wait_for_queues,
    "subscribe": subscribe,
}


def outcome(block):
    """The name of the error or the interrupt that ends a function, or "returned"."""
    try:
        block()
    except (nearwire.Error, KeyboardInterrupt) as error:
        return type(error).__name__
    return "returned"


def outcome_with(block, meanwhile):
    """As `outcome`, while another thread calls `meanwhile` once `block` has let go of the GIL."""
    is_blocking = threading.Event()

    def help_out():
        is_blocking.wait()
        meanwhile()

    # No thread then takes the GIL from another.
    sys.setswitchinterval(1000)
    helper = threading.Thread(target=help_out)
    helper.start()
    is_blocking.set()
    ending = outcome(block)
    helper.join()
    return ending


@contextlib.contextmanager
def ctrl_c_in(function_name):
    """Raises KeyboardInterrupt, as a signal could, in any Python function of this name."""

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == function_name:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        yield
    except KeyboardInterrupt:
        raise AssertionError(f"{function_name} has run, and was interrupted") from None
    finally:
        sys.setprofile(None)
