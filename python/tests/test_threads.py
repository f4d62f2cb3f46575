"""Several threads on one worker."""

import asyncio
import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nearwire
import numpy as np
import pytest
from waits import WAITS

THREADS = 3
COUNT = 300


@pytest.fixture
def in_thread():
    """`in_thread(function, *arguments)` gives a future. Threads change turns very often."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    executor = ThreadPoolExecutor(32)
    yield executor.submit
    executor.shutdown(wait=False)
    sys.setswitchinterval(interval)


def results(futures):
    return [future.result(timeout=50) for future in futures]


def contents(flag):
    """Small messages, ones that fill a ring, ones too large for it, and ones with an array."""
    payload = bytes([flag % 256]) * (8, 9000, 70_000, 0)[flag % 4]
    return {"payload": payload, "arrays": [] if payload else [np.full(100, flag)], "flag": flag}


def checked_flag(message):
    expected = contents(message.flag)
    assert message.payload == expected["payload"]
    assert np.array_equal(message.arrays, expected["arrays"])
    return message.flag


def flags_of(thread):
    return range(thread * COUNT, (thread + 1) * COUNT)


@pytest.mark.parametrize("wait", ["spin_then_sleep", "spin", "sleep"])
def test_each_message_is_received_once_whoever_sends_and_receives(in_thread, wait):
    def send(thread):
        for flag in flags_of(thread):
            sender.send(receiver.reference, "item", **contents(flag))

    def receive_blocking():
        flags = []
        while (message := receiver.recv()).action == "item":
            flags.append(checked_flag(message))
        return flags

    def receive_and_hand_on():
        flags, finishes = [], []
        while (message := receiver.recv(timeout=50)).action == "item":
            flags.append(checked_flag(message))
            message.hold()
            finishes.append(in_thread(message.finish))
        results(finishes)
        return flags

    async def receive_on_loop():
        flags = []
        while (message := await receiver.recv_async()).action == "item":
            flags.append(checked_flag(message))
        return flags

    def subscribe():
        for _ in range(10):
            receiver.subscribe(matching="other/*")
            assert receiver.unsubscribe(matching="other/*")

    with nearwire.Worker() as sender, nearwire.Worker(wait=wait, ring_bytes=1 << 16) as receiver:
        ways = [receive_blocking, receive_blocking, receive_and_hand_on]
        receivers = [*map(in_thread, ways), in_thread(asyncio.run, receive_on_loop())]
        results([in_thread(subscribe), *(in_thread(send, thread) for thread in range(THREADS))])
        for _ in receivers:
            sender.send(receiver.reference, "end")
        received = [flag for flags in results(receivers) for flag in flags]
    assert sorted(received) == list(range(THREADS * COUNT))


def test_threads_that_share_a_publisher_reach_each_kind_of_subscriber_once_and_in_order(in_thread):
    def publish(thread):
        for flag in flags_of(thread):
            source.publisher("news", history=4).publish("item", **contents(flag))

    def read(worker):
        flags = []
        while (message := worker.recv(timeout=50)).action == "item":
            flags.append(checked_flag(message))
        message.finish()
        return flags

    def is_in_order(flags):
        by_thread = [[flag for flag in flags if flag in flags_of(at)] for at in range(THREADS)]
        return all(own == sorted(set(own)) for own in by_thread)

    with contextlib.ExitStack() as stack:
        source, *workers = (
            stack.enter_context(nearwire.Worker(ring_bytes=1 << 16)) for _ in range(7)
        )
        options = [{}, {}, {"lossy": 4}, {"queue": "jobs"}, {"queue": "jobs"}]
        for worker, choices in zip(workers, options, strict=False):
            worker.subscribe("news", **choices)
        readers = [in_thread(read, worker) for worker in workers]
        publishers = [in_thread(publish, thread) for thread in range(THREADS)]
        workers[-1].subscribe("news")
        results(publishers)
        publisher = source.publisher("news", history=4)
        publisher.wait_for_queues(timeout=50)
        publisher.publish("end")
        for member in workers[3:5]:
            source.send(member.reference, "end")
        first, second, lossy, member, other_member, late = results(readers)
    assert first == second
    assert sorted(first) == sorted(member + other_member) == list(range(THREADS * COUNT))
    assert all(map(is_in_order, (first, lossy, member, other_member)))
    assert late == first[-len(late) :]


def test_each_caller_gets_its_own_reply(in_thread):
    def serve():
        for message in server:
            message.reply(**contents(checked_flag(message)))

    def call(thread):
        for flag in flags_of(thread):
            assert checked_flag(client.call(server.reference, "echo", **contents(flag))) == flag

    async def call_on_loop():
        for flag in flags_of(THREADS):
            reply = await client.call_async(server.reference, "echo", **contents(flag))
            assert checked_flag(reply) == flag

    with nearwire.Worker() as client, nearwire.Worker(ring_bytes=1 << 16) as server:
        servers = [in_thread(serve), in_thread(serve)]
        callers = [in_thread(call, thread) for thread in range(THREADS)]
        results([*callers, in_thread(asyncio.run, call_on_loop())])
        server.stop()
        results(servers)


def test_a_callees_end_reaches_all_its_callers(in_thread):
    async def call_on_loop(callee):
        calls = [client.call_async(callee, "ask") for _ in range(8)]
        return await asyncio.gather(*calls, return_exceptions=True)

    with nearwire.Worker() as client:
        for _ in range(20):
            with nearwire.Worker() as server:
                on_loop = in_thread(asyncio.run, call_on_loop(server.reference))
                blocking = [in_thread(client.call, server.reference, "ask") for _ in range(THREADS)]
                for _ in range(8 + THREADS):
                    server.recv(timeout=50)
            errors = [call.exception(timeout=50) for call in blocking] + on_loop.result(timeout=50)
            assert {type(error) for error in errors} == {nearwire.Unanswered}


def test_threads_may_close_a_worker_while_others_use_it(in_thread):
    def use(action):
        with pytest.raises(nearwire.Closed):
            while True:
                with contextlib.suppress(TimeoutError):
                    action()
                    has_begun.set()

    for _ in range(20):
        with nearwire.Worker() as peer, nearwire.Worker() as worker:
            has_begun = threading.Event()
            actions = [
                worker.recv,
                worker.try_recv,
                lambda: worker.send(peer.reference, "item", arrays=[np.zeros(3)]),
                lambda: worker.call(peer.reference, "ask"),
                lambda: worker.publisher("news").publish("item"),
                lambda: worker.subscribe("other"),
                lambda: worker.pool().empty(3),
            ]
            users = [in_thread(use, action) for action in actions]
            assert has_begun.wait(timeout=50)
            results([in_thread(worker.close), in_thread(worker.close), *users])


def test_a_close_ends_each_kind_of_wait_in_other_threads(run_python):
    source = """
        import time
        from concurrent.futures import ThreadPoolExecutor
        from waits import *

        waits = {name: prepare() for name, prepare in WAITS.items()}
        with ThreadPoolExecutor(2 * len(waits)) as executor:
            endings = {
                name: [executor.submit(outcome, block) for _ in range(2)]
                for name, (_, block) in waits.items()
            }
            # Threads other than the main one sleep in another way once they have waited a while.
            time.sleep(0.2)
            for name, (worker, _) in waits.items():
                worker.close()
                print(name, *{ending.result() for ending in endings[name]})
        kill_stopped_processes()
    """
    endings = dict(line.split(maxsplit=1) for line in run_python(source))
    # A loop that has begun ends quietly.
    assert set(endings.pop("iterate").split()) <= {"returned", "Closed"}
    assert endings == {name: "Closed" for name in WAITS if name != "iterate"}


def test_a_worker_receives_while_its_subscription_waits_for_a_stopped_publisher(run_python):
    source = """
        from waits import *

        def receive():
            worker.send(worker.reference, "meanwhile")
            print(worker.recv().action)
            kill_stopped_processes()

        worker, subscribe = WAITS["subscribe"]()
        print(outcome_with(subscribe, receive))
    """
    assert run_python(source) == ["meanwhile", "returned"]


def test_a_queues_message_goes_to_another_member_if_its_thread_has_raised(run_python):
    source = """
        import contextlib, io, logging, os, threading
        import nearwire

        def work(fails):
            member.recv()
            if fails:
                raise RuntimeError("at work")

        logging.disable()
        source, member = nearwire.Worker(), nearwire.Worker()
        member.subscribe("jobs", queue="work")
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            for fails in (False, True):
                source.publisher("jobs").publish("job", flag=fails)
                thread = threading.Thread(target=work, args=[fails])
                thread.start()
                while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                    os.sched_yield()
            member.try_recv()
            member.close()
        print("RuntimeError: at work" in errors.getvalue())
        with nearwire.Worker() as successor:
            successor.subscribe("jobs", queue="work")
            message = successor.recv(timeout=30)
            print(message.flag, message.is_redelivered)
    """
    assert run_python(source) == ["True", "1 True"]
