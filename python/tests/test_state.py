"""Shared state, between Python processes and with the command."""

import asyncio
import os
import pickle
import select
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import nearwire
import numpy as np
import pytest
from waits import ctrl_c_in

POINT = nearwire.Type("Point", [("x", "f4"), ("y", "f4")])


@pytest.fixture
def broker(spawn):
    """A broker in a Python process of its own."""
    process = spawn("""
        import nearwire
        with nearwire.Broker():
            print("ready")
            input()
    """)
    assert process.stdout.readline() == "ready\n"
    return process


def until(state, kind):
    """The client's events, up to the first of this kind."""
    events = [state.recv(timeout=10)]
    while events[-1].kind != kind:
        events.append(state.recv(timeout=10))
    return events


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def test_the_command_and_python_see_each_others_values(broker, command):
    with nearwire.State() as state:
        assert state.set("arm/angle", "90°") is None
        assert command("state", "get", "arm/angle").strip() == "90°"
        command("state", "set", "arm/speed", "3")
        update = state.get("arm/speed")
        assert (update.topic, update.kind, update.payload) == ("arm/speed", "state", b"3")
        assert (update.blob, update.type) == (None, None)
        assert repr(update) == "<nearwire.Update of 'arm/speed': state, 1 bytes>"
        state.delete("arm/speed")
        assert state.get("arm/speed") is None
        assert command("state", "list") == "arm/angle\t90°\n"


def test_a_subscriber_gets_a_snapshot_and_then_each_kind_of_write(start_command):
    start_command("broker")
    with nearwire.State() as writer:
        writer.set("a", b"1")
        writer.set("other", b"1")
        with nearwire.State(["a", "b"]) as reader:
            events = until(reader, "sync_success")
            assert [event.update.topic for event in events if event.update] == ["a"]
            assert nearwire.StateEvent("sync_begin", is_whole=True) in events
            assert repr(events[-1]) == "StateEvent(kind='sync_success')"
            writer.dispatch("other", b"2")
            writes = [("b", "state", b"2"), ("b", "event", b"3"), ("a", "delete", b"")]
            numbers = [writer.dispatch(topic, value, kind=kind) for topic, kind, value in writes]
            updates = [until(reader, "update")[-1].update for _ in writes]
            assert [(each.topic, each.kind, each.payload) for each in updates] == writes
            assert [each.sequence for each in updates] == numbers == [4, 5, 6]
            assert {each.writer for each in updates} == {writer.uuid}
            assert writer.get("b") is None
            writer.set("a", b"4")
            until(reader, "update")
            reader.sync()
            assert [e.update.payload for e in until(reader, "sync_success") if e.update] == [b"4"]


def test_a_topic_that_is_not_utf8_can_be_given_back(broker, command):
    topic = os.fsdecode(b"caf\xe9")
    command("state", "set", topic, "1")
    with nearwire.State(all_topics=True) as state:
        seen = until(state, "sync_element")[-1].update.topic
        assert seen == topic
        state.set(seen, "2")
    assert command("state", "get", topic).strip() == "2"


def test_records_objects_and_arrays_outlive_their_writer(broker, spawn):
    writer = spawn("""
        import nearwire, numpy as np
        point = nearwire.Type("Point", [("x", "f4"), ("y", "f4")])
        with nearwire.State() as state:
            state.set("record", point(1, 2))
            state.set("bytes", np.array([3, 4], "f4").tobytes(), type=point)
            state.set("cbor", nearwire.cbor({"gain": [1, 2.5]}))
            state.set("pickle", nearwire.pickled({1, 2}))
            state.set("large", nearwire.pickled({"a": np.arange(2 << 20), "b": np.ones(3)}))
            state.set("array", np.arange(12).reshape(3, 4).T)
    """)
    assert writer.wait() == 0
    with nearwire.State() as state:
        assert state.get("record").type == POINT
        assert state.get("record").record.tolist() == (1, 2)
        assert state.get("bytes").read(POINT).y == 4
        assert state.get("cbor").cbor() == {"gain": [1, 2.5]}
        assert state.get("pickle").unpickle() == {1, 2}
        large = state.get("large").unpickle()
        assert np.array_equal(large["a"], np.arange(2 << 20)) and large["b"].tolist() == [1, 1, 1]
        assert np.array_equal(state.get("array").array, np.arange(12).reshape(3, 4).T)
        plain = state.get("cbor")
        for misread in (lambda: plain.array, lambda: plain.read(POINT), plain.unpickle):
            with pytest.raises(nearwire.WrongType):
                misread()


def test_blobs_and_arrays_of_a_pool_are_not_copied(broker):
    with nearwire.Worker() as worker, nearwire.State() as state:
        grid, blob = worker.pool().zeros((1024, 1024), "u1"), worker.pool().allocate(5)
        grid[5, 7] = 9
        memoryview(blob)[:] = b"hello"
        used_bytes = worker.domain.blob_usage().used_bytes
        state.set("grid", grid)
        state.set("blob", blob)
        assert worker.domain.blob_usage().used_bytes == used_bytes
        assert not grid.flags.writeable and not blob.is_writable
        received = state.get("grid").array
        assert received[5, 7] == 9 and not received.flags.writeable
        update = state.get("blob")
        assert bytes(update.blob) == update.payload == b"hello"


def test_a_brokers_limit_refuses_writes():
    with nearwire.Broker(max_topics=1), nearwire.State() as state:
        state.set("a", b"1")
        with pytest.raises(nearwire.Refused):
            state.set("b", b"1")
        sequence = state.dispatch("c", b"1")
        refused = until(state, "refused")[-1]
        assert refused.sequence == sequence and refused.cause == state.refusal(sequence)
        assert state.refusal(1) is None


def test_a_peer_has_caught_up_when_it_starts_and_serves_alone(broker):
    with nearwire.State() as first:
        first.set("a", b"1")
    with nearwire.Broker("spare", peers="broker") as spare:
        broker.kill()
        broker.wait()
        with nearwire.State(brokers=["broker", spare.reference]) as state:
            assert state.get("a").payload == b"1"
        with pytest.raises(nearwire.NameTaken):
            nearwire.Broker("spare")
    assert repr(spare) == "<nearwire.Broker 'spare', closed>"
    nearwire.Broker("spare").close()


def test_a_client_may_start_first_and_be_polled():
    with nearwire.State("a") as state:
        with pytest.raises(nearwire.NotFound):
            state.get("a")
        assert [event.kind for event in iter(state.try_recv, None)] == ["started"]
        assert not select.select([state], [], [], 0)[0]
        with pytest.raises(TimeoutError):
            state.recv(timeout=0.01)
        with nearwire.Broker():
            assert select.select([state], [], [], 10)[0]
            assert state.try_recv().kind == "online"
        until(state, "offline")


def test_bad_arguments_are_named():
    with nearwire.Broker(), nearwire.State() as state:
        for error, text, misuse in [
            (ValueError, "topic", lambda: state.set("", b"")),
            (ValueError, "topic", lambda: state.get("t" * 256)),
            (ValueError, "value", lambda: state.set("a", bytes((8 << 20) + 1))),
            (ValueError, "kind", lambda: state.dispatch("a", kind="both")),
            (ValueError, "all_topics", lambda: nearwire.State("a", all_topics=True)),
            (ValueError, "brokers", lambda: nearwire.State(brokers=[])),
            (ValueError, "max_bytes", lambda: nearwire.Broker("b", max_bytes=-1)),
            (ValueError, "a@b@c", lambda: nearwire.Broker("b", peers=["a@b@c"])),
            (TypeError, "topic", lambda: state.get(b"a")),
            (TypeError, "cbor", lambda: state.set("a", 90)),
            (TypeError, "None", lambda: state.set("a", None)),
            (TypeError, "type", lambda: state.set("a", np.ones(2), type=POINT)),
            (TypeError, "Point", lambda: state.set("a", b"1", type=POINT)),
            (TypeError, "process", lambda: pickle.dumps(state)),
        ]:
            with pytest.raises(error, match=text):
                misuse()
        assert state.get("a") is None


def test_a_stopped_broker_makes_calls_time_out(broker):
    with nearwire.State() as state:
        state.set("a", b"1")
        stop(broker)
        with pytest.raises(TimeoutError):
            state.set("a", b"2", timeout=0.02)
        with pytest.raises(TimeoutError):
            asyncio.run(state.get_async("a", timeout=0.02))
        with pytest.raises(TimeoutError, match="room"):
            while True:
                last = state.dispatch("a", bytes(1 << 16), timeout=0.02)
        broker.send_signal(signal.SIGCONT)
        assert state.get("a").sequence == last


def test_a_close_ends_the_waits_of_other_threads(broker):
    state = nearwire.State("a")
    until(state, "sync_success")
    stop(broker)
    with ThreadPoolExecutor() as threads:
        loops = [threads.submit(list, state) for _ in range(2)]
        calls = [threads.submit(state.get, "a"), threads.submit(state.set, "a", b"1")]
        with pytest.raises(TimeoutError):
            state.get("a", timeout=0.1)
        state.close()
        assert [loop.result(10) for loop in loops] == [[], []]
        assert all(isinstance(call.exception(10), nearwire.Closed) for call in calls)
    with pytest.raises(nearwire.Closed, match="state client"):
        state.set("a", np.ones(3))


@pytest.mark.parametrize("call", ["state.get('a')", "state.set('a', b'')", "list(state)"])
def test_ctrl_c_ends_a_wait(broker, spawn, call):
    stop(broker)
    child = spawn(f"""
        import nearwire, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with nearwire.State() as state:
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                {call}
            except KeyboardInterrupt:
                print("interrupted")
    """)
    assert child.stdout.read() == "interrupted\n"


def test_many_tasks_share_a_client_with_no_thread_and_leave_no_descriptor(broker):
    async def main(state):
        async def follow():
            topics = set()
            async for event in state:
                if event.update:
                    topics.add(event.update.topic)
                if len(topics) == 200:
                    return topics

        await state.set_async("0", np.arange(3))
        assert (await state.get_async("0")).array.tolist() == [0, 1, 2]
        following = asyncio.create_task(follow())
        await asyncio.gather(*(state.set_async(str(n), str(n)) for n in range(1, 200)))
        assert await following == {str(n) for n in range(200)}
        assert threading.active_count() == threads

        descriptors = len(os.listdir("/proc/self/fd"))
        for _ in range(20):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(state.recv_async(), 0.001)
        sequence = await state.dispatch_async("0", b"!", kind="event")
        assert (await state.recv_async(10)).update.sequence == sequence
        assert len(os.listdir("/proc/self/fd")) <= descriptors
        await state.delete_async("1")
        assert await state.get_async("1") is None

        asyncio.get_running_loop().call_later(0.02, state.close)
        assert [event.update.kind async for event in state] == ["delete"]

    threads = threading.active_count()
    with nearwire.State(all_topics=True) as state:
        until(state, "sync_success")
        asyncio.run(main(state))


def test_a_forked_child_opens_its_own_client_and_the_exit_needs_no_close(spawn):
    child = spawn("""
        import os, sys, threading, nearwire, numpy as np
        broker, state = nearwire.Broker(), nearwire.State("a")
        state.set("a", np.arange(3))
        array = state.get("a").array
        threading.Thread(target=list, args=(state,), daemon=True).start()
        if os.fork() == 0:
            try:
                state.get("a")
            except nearwire.Forked:
                state.close()
                broker.close()
                nearwire.State().set("b", str(array.tolist()))
            sys.exit()
        assert os.wait()[1] == 0
        print(state.get("b").text)
    """)
    assert child.stdout.read() == "[0, 1, 2]\n"
    assert child.wait() == 0


def test_no_signal_handler_can_run_between_taking_an_event_and_giving_it(broker):
    with nearwire.State("topic") as state, ctrl_c_in("__init__"):
        assert until(state, "sync_begin")[-1].is_whole
        until(state, "sync_success")
        state.set("topic", "value")
        assert until(state, "update")[-1].update.payload == b"value"


def test_topics_are_chosen_by_pattern(broker):
    with nearwire.State() as writer:
        for topic in ["arm/a", "leg/a", "x"]:
            writer.set(topic, "1")
        with nearwire.State("x", matching="arm/*") as state:
            snapshot = [
                event.update.topic for event in until(state, "sync_success") if event.update
            ]
            assert snapshot == ["arm/a", "x"]
            writer.set("leg/b", "2")
            writer.set("arm/b", "2")
            assert state.recv(timeout=10).update.topic == "arm/b"


def test_a_value_is_set_only_if_it_was_as_expected(broker):
    with nearwire.State() as state:
        assert state.compare_and_set("n", "", "0") is False
        assert state.compare_and_set("n", None, "1°") is True
        assert not state.compare_and_set("n", None, "0")
        assert state.compare_and_set("n", "1°", nearwire.cbor(2))
        assert asyncio.run(state.compare_and_set_async("n", state.get("n").payload, "3"))
        with pytest.raises(TypeError):
            state.compare_and_set("n", 3, "4")
        assert state.get("n").text == "3"


def test_a_store_outlasts_its_broker(tmp_path):
    with nearwire.Broker(store=tmp_path / "store"), nearwire.State() as state:
        state.set("map", np.arange(6).reshape(2, 3))
        with pytest.raises(nearwire.SystemFailure, match="another broker"):
            nearwire.Broker("second", store=tmp_path / "store")
    with pytest.raises(nearwire.SystemFailure, match="limit of 10 bytes"):
        nearwire.Broker(store=tmp_path / "store", max_bytes=10)
    with nearwire.Broker(store=tmp_path / "store"), nearwire.State() as state:
        assert state.get("map").array.tolist() == [[0, 1, 2], [3, 4, 5]]
