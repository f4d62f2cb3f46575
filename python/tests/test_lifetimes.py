"""Use after a close, memory that outlives its owners, and the interpreter's end."""

import asyncio
import gc
import os

import nearwire
import numpy as np
import pytest
from waits import WAITS, outcome


def test_each_method_of_a_closed_worker_raises_closed():
    with nearwire.Worker("peer") as peer, nearwire.Worker("closed") as worker:
        publisher = worker.publisher("news")
        with pytest.raises(TimeoutError):
            peer.call("closed", "ask", timeout=0.05)
        call = worker.recv(timeout=30)
        worker.close()

        async def awaited(method, *arguments):
            await method(*arguments)

        async def iterate():
            async for _ in worker:
                pass

        uses = {
            (): [
                *(worker.recv, worker.try_recv, worker.fileno, worker.pool, worker.resume),
                *(worker.trap_exits, worker.__iter__, lambda: worker.domain),
                *(publisher.wait_for_subscribers, publisher.wait_for_queues),
                *(call.reply, call.hold, call.finish),
            ],
            ("peer",): [
                *(worker.wait_for, worker.monitor, worker.link, worker.exit, worker.pages),
                *(worker.publisher, worker.subscribe, worker.unsubscribe),
                *(publisher.publish, call.refuse),
            ],
            ("peer", "action"): [worker.send, worker.call],
            (peer.reference,): [worker.unmonitor, worker.unlink],
        }
        uses_on_loop = {
            (): [
                *(worker.recv_async, iterate, call.reply_async),
                *(publisher.wait_for_subscribers_async, publisher.wait_for_queues_async),
            ],
            ("peer",): [worker.wait_for_async, publisher.publish_async],
            ("peer", "action"): [worker.send_async, worker.call_async],
        }
        for arguments, methods in uses.items():
            for method in methods:
                with pytest.raises(nearwire.Closed):
                    method(*arguments)
        for arguments, methods in uses_on_loop.items():
            for method in methods:
                with pytest.raises(nearwire.Closed):
                    asyncio.run(awaited(method, *arguments))
        for count in ("subscribers", "dropped", "unfinished", "set_aside"):
            with pytest.raises(nearwire.Closed):
                getattr(publisher, count)
        for harmless in (worker.stop, worker.close, publisher.close):
            assert outcome(harmless) == "returned"
        assert (worker.closed, publisher.closed, worker.name) == (True, True, "closed")


def test_a_message_and_a_pool_outlive_their_closed_worker():
    with nearwire.Worker() as worker:
        pool = worker.pool()
        worker.send(worker.reference, "data", "text", blobs=[b"blob"], arrays=[np.arange(3)])
        message = worker.recv(timeout=30)
    del worker
    gc.collect()
    for _ in range(100):
        pool.zeros(3, int)
    assert (message.text, bytes(message.blobs[0])) == ("text", b"blob")
    assert message.arrays[0].tolist() == [0, 1, 2]


VIEWS = {
    "slice": lambda message: message.arrays[0][::2],
    "memoryview": lambda message: memoryview(message.arrays[0]),
    "dlpack": lambda message: np.from_dlpack(message.arrays[0]),
    "subclass": lambda message: message.arrays[0].view(np.recarray),
    "blob": lambda message: memoryview(message.blobs[0])[-64:],
    "part_of_blob": lambda message: message.blobs[0].slice(len(message.blobs[0]) - 64),
    "array_over_blob": lambda message: np.ndarray(64, np.uint8, message.blobs[0], 1024),
}


def test_any_view_keeps_its_memory_from_reuse_and_outlives_a_killed_sender(spawn):
    with nearwire.Worker("viewer") as viewer:
        sender = spawn("""
            import itertools
            import nearwire
            worker = nearwire.Worker()
            pool = worker.pool()
            for number in itertools.count(1):
                frame = pool.empty(100_000, "u1")
                frame[...] = number
                worker.call("viewer", "frame", arrays=[frame], flag=number)
        """)
        views = {}
        for view in [*VIEWS.values(), *[None] * 100]:
            message = viewer.recv(timeout=30)
            if view:
                views[message.flag] = view(message)
            message.reply()
        unread = viewer.recv(timeout=30)
        sender.kill()
        sender.wait()
    views[unread.flag] = unread.arrays[0]
    del viewer, message, unread
    gc.collect()
    assert {flag: set(bytes(view)) for flag, view in views.items()} == {n: {n} for n in views}


def test_the_base_of_a_writable_array_is_sent_as_a_copy():
    with nearwire.Worker() as worker:
        frame = worker.pool().zeros(3)
        worker.send(worker.reference, "data", arrays=[frame.base])
        frame[...] = 1
        assert not worker.recv(timeout=30).arrays[0].any()


def test_descriptors_and_mappings_stay_level_as_workers_and_loops_come_and_go():
    async def use(worker):
        asked = asyncio.create_task(worker.call_async(peer.reference, "ask", arrays=[np.zeros(9)]))
        (await peer.recv_async()).reply()
        await asked

    def count_after(rounds):
        for _ in range(rounds):
            with nearwire.Worker() as worker:
                worker.subscribe("news")
                worker.publisher("news").publish("item")
                asyncio.run(use(worker))
            peer.try_recv()
        gc.collect()
        with open("/proc/self/maps") as maps:
            return np.array([len(os.listdir("/proc/self/fd")), maps.read().count("memfd:")])

    with nearwire.Worker() as peer:
        before = count_after(10)
        # The runtime lets go of some in its own time.
        assert any((count_after(rounds) < before + 30).all() for rounds in (100, *[1] * 100))


#: It keeps the interpreter ending for long enough that daemon threads come back to it.
SLOW_END = """
        import sys, time

        class SlowEnd:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        sys.slow_end = SlowEnd()
"""


def test_the_program_ends_cleanly_with_daemon_threads_in_each_kind_of_wait(run_python):
    source = """
        import threading
        from waits import *

        for name, prepare in WAITS.items():
            worker, block = prepare()
            for _ in range(2):
                threading.Thread(target=block, daemon=True).start()
        time.sleep(0.1)
        kill_stopped_processes()
        print(len(WAITS))
    """
    assert run_python(SLOW_END + source) == [str(len(WAITS))]


@pytest.mark.parametrize(
    "work",
    [
        "worker.send(worker.reference, 'x', arrays=[frame]); worker.recv().arrays",
        "worker.send(worker.reference, 'x', frame); worker.recv()",
        "worker.send(worker.reference, 'x', blobs=(frame * 2 for _ in 'ab')); worker.recv()",
        "outcome(lambda: worker.recv(timeout=0))",
        "nearwire.cbor({frozenset(range(9))})",
        "nearwire.Worker().close()",
        "asyncio.run(worker.send_async(worker.reference, 'x', arrays=[frame])); worker.recv()",
    ],
    ids=["arrays", "payloads", "generators", "errors", "cbor", "workers", "asyncio"],
)
def test_the_program_ends_cleanly_with_busy_daemon_threads(run_python, work):
    source = f"""
        import asyncio, threading
        import nearwire
        import numpy as np
        from waits import outcome

        def work():
            worker, frame = nearwire.Worker(), np.zeros(1 << 18)
            while True:
                {work}
                rounds.release()

        rounds = threading.Semaphore(0)
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        print(all(rounds.acquire() for _ in range(30)))
    """
    assert run_python(SLOW_END + source) == ["True"]


def test_exit_handlers_and_finalizers_may_use_and_close_workers(run_python):
    source = """
        import atexit, sys

        # It runs after nearwire's own handler.
        atexit.register(lambda: user.worker.send("witness", "at exit", arrays=[user.frame]))
        import nearwire

        class User:
            def __init__(self):
                self.worker = nearwire.Worker()
                self.frame = self.worker.pool().array([1, 2])
                self.publisher = self.worker.publisher("news")
                self.cycle = self

            def __del__(self):
                self.worker.send("witness", "finalizer", arrays=[self.frame])
                try:
                    self.worker.recv(timeout=0.1)
                except TimeoutError:
                    self.worker.close("shutdown")
                    print("closed")

        user = User()
        user.worker.link("witness")
    """
    with nearwire.Worker("witness") as witness:
        witness.trap_exits()
        assert run_python(source) == ["closed"]
        messages = [witness.recv(timeout=30) for _ in range(2)]
        with pytest.raises(nearwire.Ending) as ending:
            witness.recv(timeout=30)
    found = [(message.action, message.arrays[0].tolist()) for message in messages]
    assert found == [("at exit", [1, 2]), ("finalizer", [1, 2])]
    assert ending.value.reason == "shutdown"


@pytest.mark.parametrize("wait", ["recv", "call"])
def test_a_finalizer_does_not_wait_for_a_daemon_thread_that_will_never_run(run_python, wait):
    source = """
        import os, sys, threading, time
        import nearwire
        from waits import WAITS

        class User:
            def __del__(self, write=os.write, closed=nearwire.Closed):
                try:
                    self.block()
                except closed:
                    self.worker.close()
                    write(1, b"closed")

        sys.user = user = User()
        user.worker, user.block = WAITS[sys.argv[1]]()
        # No thread then takes the GIL from another, so the daemon has it until it waits.
        sys.setswitchinterval(1000)
        threading.Thread(target=user.block, daemon=True).start()
        del user
        time.sleep(0.3)
    """
    assert run_python(source, wait) == ["closed"]


def test_the_program_ends_cleanly_with_everything_still_open_and_in_cycles(run_python):
    source = """
        import asyncio
        import nearwire

        worker = nearwire.Worker()
        worker.subscribe("news")
        publisher = worker.publisher("news", history=2)
        frame, blob = worker.pool().zeros(1000), worker.pool().allocate(10)
        publisher.publish("frame", arrays=[frame])
        loop = asyncio.new_event_loop()
        message = loop.run_until_complete(worker.recv_async())
        worker.cycle = [worker, publisher, message, message.arrays[0][1:], memoryview(blob)]
        print(len(worker.cycle))
    """
    assert run_python(source) == ["5"]
