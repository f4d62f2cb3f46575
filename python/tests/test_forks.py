"""What the child of a fork inherits, with each of `multiprocessing`'s ways to start one."""

import textwrap

import nearwire
import pytest

PRELUDE = """
    import gc, os, sys, threading, traceback
    import nearwire
    import numpy as np
    from waits import outcome

    def fork(function):
        if pid := os.fork():
            return pid
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def in_child(function):
        assert os.waitpid(fork(function), 0)[1] == 0

    def received(worker, array):
        worker.send(worker.reference, "array", arrays=[array])
        return worker.recv().arrays[0]
"""


@pytest.fixture
def run_forking(run_python):
    return lambda source: run_python(textwrap.dedent(PRELUDE) + textwrap.dedent(source))


def test_all_that_a_child_inherits_raises_forked_and_the_parent_is_unharmed(run_forking):
    source = """
        worker = nearwire.Worker("parent")
        worker.subscribe("news")
        pool, publisher, domain = worker.pool(), worker.publisher("news"), worker.domain
        worker.send("parent", "first", b"kept", arrays=[np.arange(3)])
        worker.send("parent", "second")
        message = worker.recv()
        outcome(lambda: worker.call(nearwire.Worker().reference, "ask", timeout=0))

        def use_all():
            global worker, pool, publisher, domain, message
            uses = [
                worker.recv, worker.try_recv, worker.fileno, worker.pool, worker.resume,
                worker.recv_async, worker.trap_exits, lambda: iter(worker),
                lambda: worker.send("parent", "x"), lambda: worker.call("parent", "x"),
                lambda: worker.wait_for("parent"), lambda: worker.monitor("parent"),
                lambda: worker.subscribe("x"), lambda: worker.unsubscribe("news"),
                lambda: worker.publisher("news"), lambda: domain.find("parent"),
                lambda: pool.empty(3), lambda: pool.allocate(3),
                lambda: publisher.publish("x"), publisher.wait_for_subscribers,
                publisher.wait_for_queues, message.hold, message.finish, lambda: message.arrays,
                lambda: bytes(message.blobs[0]),
            ]
            print(*{outcome(use) for use in uses}, worker.closed, message.text)
            with worker, publisher:
                worker.stop()
            del worker, pool, publisher, domain, message, uses
            gc.collect()

        in_child(use_all)
        publisher.publish("third")
        print(message.arrays[0], *sorted(worker.recv().action for _ in range(2)))
        print(domain.find("parent") == worker.reference)
    """
    assert run_forking(source) == ["Forked True kept", "[0 1 2] second third", "True"]


def test_inherited_arrays_keep_their_values_and_are_private(run_forking):
    source = """
        worker = nearwire.Worker()
        arrays, expected, writable = [], [], []
        for size in (0, 1, 5000, (256 << 10) + 1, 3 << 20):
            values = np.random.default_rng(size).integers(1, 200, size, np.uint8)
            sent, unsent = worker.pool().array(values), worker.pool().array(values)
            arrays += [received(worker, sent), received(worker, values), sent, unsent]
            expected += [values] * 4
            writable.append(unsent)
            worker.send(worker.reference, "blob", blobs=[values])
            [blob] = worker.recv().blobs
            for start, stop in ((size // 3, size - size // 7), (size // 5, size)):
                arrays.append(np.frombuffer(blob.slice(start, stop), np.uint8))
                expected.append(values[start:stop])

        def check():
            assert all(map(np.array_equal, arrays, expected))

        def child():
            check()
            in_child(check)
            with nearwire.Worker() as own:
                for array, values in zip(arrays, expected):
                    assert np.array_equal(received(own, array[...]), values)
                assert np.array_equal(received(own, arrays[-4]), expected[-4])
                fresh = received(own, np.arange(5))
                in_child(lambda: print(fresh, check()))
            for array in writable:
                array[...] = 0

        in_child(child)
        check()
        writable[-1][...] = 7
        in_child(lambda: print(np.unique(writable[-1])))
    """
    assert run_forking(source) == ["[0 1 2 3 4] None", "[7]"]


def test_a_childs_array_stays_when_the_parent_reuses_the_memory(run_forking):
    source = """
        worker = nearwire.Worker()
        array = received(worker, np.full(1 << 17, 1))
        reading, writing = os.pipe()
        pid = fork(lambda: (os.read(reading, 1), print(np.unique(array))))
        del array
        for _ in range(20):
            received(worker, np.full(1 << 17, 2))
        os.write(writing, b"!")
        os.waitpid(pid, 0)
    """
    assert run_forking(source) == ["[1]"]


def test_arrays_that_come_and_go_in_other_fork_hooks_are_inherited_rightly(run_python):
    source = """
        import os

        def before():
            arrays["late"] = worker.pool().array([1, 2])
            arrays["written"][...] = 3

        # These run between nearwire's hooks and the fork itself.
        os.register_at_fork(before=before, after_in_child=lambda: arrays.pop("dropped"))
        import nearwire

        memory = os.memfd_create("blob", os.MFD_ALLOW_SEALING)
        os.write(memory, bytes(1 << 20))
        import fcntl
        seals = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, seals)
        worker = nearwire.Worker()
        arrays = {"dropped": memoryview(nearwire.Blob.from_descriptor(memory))}
        arrays["written"] = worker.pool().zeros(2, int)
        if os.fork() == 0:
            print(arrays["late"], arrays["written"])
        else:
            assert os.wait()[1] == 0
    """
    assert run_python(source) == ["[1 2] [3 3]"]


def test_a_child_may_be_forked_while_threads_send_receive_and_call(run_forking):
    source = """
        import itertools

        server, client = nearwire.Worker("server"), nearwire.Worker()
        latest, has_begun = None, threading.Event()

        def serve():
            global latest
            for message in server:
                latest = message.flag, message.arrays[0]
                has_begun.set()
                message.reply()

        def call():
            for flag in itertools.count(1):
                client.call("server", "frame", arrays=[np.full(50_000, flag)], flag=flag)

        def child():
            flag, array = latest
            assert (array == flag).all()
            assert outcome(server.recv) == outcome(lambda: client.call("server", "x")) == "Forked"
            server.close()
            with nearwire.Worker() as own:
                own.call("server", "frame", arrays=[array], flag=flag)

        sys.setswitchinterval(1e-5)
        threads = [threading.Thread(target=serve) for _ in range(2)]
        threads += [threading.Thread(target=lambda: print(outcome(call)))]
        for thread in threads:
            thread.start()
        has_begun.wait()
        for _ in range(20):
            in_child(child)
        client.stop()
        threads[-1].join()
        server.stop()
    """
    assert run_forking(source) == ["Stopped"]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_passes_arrays_and_references(run_python, method):
    source = """
        import multiprocessing, sys
        import nearwire
        import numpy as np

        def child(parent, *arrays):
            with nearwire.Worker() as worker:
                worker.send(parent, "back", arrays=arrays)

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            with nearwire.Worker() as worker:
                values = np.arange(100_000)
                worker.send(worker.reference, "array", arrays=[values])
                arrays = *worker.recv().arrays, worker.pool().array(values)
                process = context.Process(target=child, args=(worker.reference, *arrays))
                process.start()
                process.join()
                returned = worker.recv(timeout=30).arrays
                print(process.exitcode, [np.array_equal(array, values) for array in returned])
                with context.Pool(1) as pool:
                    print(pool.map(np.sum, arrays) == [values.sum()] * 2)
    """
    assert run_python(source, method) == ["0 [True, True]", "True"]


def test_a_parents_death_is_seen_while_its_child_lives(spawn):
    with nearwire.Worker("watcher") as watcher:
        parent = spawn("""
            import os, signal
            import nearwire
            worker = nearwire.Worker("parent")
            frame = worker.pool().zeros(10)
            worker.fileno()
            worker.send("watcher", "hello", arrays=[frame])
            if os.fork() == 0:
                print("forked")
            signal.pause()
        """)
        assert parent.stdout.readline() == "forked\n"
        watcher.monitor(watcher.recv(timeout=30).sender)
        parent.kill()
        with pytest.raises(nearwire.Ending):
            watcher.recv(timeout=30)
        parent.wait()
        nearwire.Worker("parent").close()
