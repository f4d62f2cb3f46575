"""The blob budget, and each way to wait for it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import nearwire
import numpy as np
import pytest

BUDGET = 16 << 20
#: One such blob fits, and two do not.
SIZE = 10 << 20


def plain(size):
    return np.ones(size, "u1")


def write_state(size, timeout):
    with nearwire.Broker(), nearwire.State() as state:
        state.set("map", plain(size), timeout=timeout)


async def write_state_async(size, timeout):
    with nearwire.Broker(), nearwire.State() as state:
        await state.set_async("map", plain(size), timeout=timeout)


WAYS = {
    "empty": lambda worker, size, timeout: worker.pool().empty(size, "u1", timeout=timeout),
    "allocate": lambda worker, size, timeout: worker.pool().allocate(size, timeout=timeout),
    "send": lambda worker, size, timeout: worker.send(
        worker.reference, "", arrays=[plain(size)], timeout=timeout
    ),
    "set": lambda worker, size, timeout: write_state(size, timeout),
    "empty_async": lambda worker, size, timeout: asyncio.run(
        worker.pool().empty_async(size, "u1", timeout=timeout)
    ),
    "allocate_async": lambda worker, size, timeout: asyncio.run(
        worker.pool().allocate_async(size, timeout=timeout)
    ),
    "send_async": lambda worker, size, timeout: asyncio.run(
        worker.send_async(worker.reference, "", arrays=[plain(size)], timeout=timeout)
    ),
    "set_async": lambda worker, size, timeout: asyncio.run(write_state_async(size, timeout)),
}
each_way = pytest.mark.parametrize("take", WAYS.values(), ids=WAYS.keys())


@pytest.fixture
def worker():
    with nearwire.Worker() as worker:
        worker.domain.set_blob_budget(BUDGET)
        yield worker


def await_wait_for_budget(domain, waiting):
    while not any(w.cause == "budget" for each in domain.inspect(10).workers for w in each.waits):
        assert not waiting.done(), waiting.result()
        time.sleep(0.001)


def test_usage_follows_the_blobs_that_are_held(worker):
    domain = worker.domain
    blob = worker.pool().allocate(SIZE)
    usage = domain.blob_usage()
    assert SIZE <= usage.used_bytes <= usage.pooled_bytes <= usage.budget_bytes == BUDGET
    del blob
    assert domain.blob_usage().used_bytes == 0
    with pytest.raises(ValueError, match="budget_bytes"):
        domain.set_blob_budget(-1)


@each_way
def test_a_wait_times_out_and_another_ends_when_a_receiver_lets_go(worker, spawn, take):
    holder = spawn("""
        import nearwire
        with nearwire.Worker("holder") as worker:
            arrays = worker.recv().arrays
            worker.try_recv()
            input()
            del arrays
            input()
    """)
    worker.send(worker.wait_for("holder", 10), "keep", arrays=[plain(SIZE)])
    with pytest.raises(TimeoutError, match="budget"):
        take(worker, SIZE, 0.02)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(take, worker, SIZE, 20)
        await_wait_for_budget(worker.domain, waiting)
        print(file=holder.stdin)
        waiting.result()


@each_way
def test_what_could_never_fit_fails_at_once(worker, take):
    with pytest.raises(nearwire.Full) as raised:
        take(worker, 2 * BUDGET, None)
    assert (raised.value.kind, raised.value.limit) == ("over_budget", BUDGET)


def test_arrays_that_fit_only_one_at_a_time_fail_at_once_and_keep_nothing(worker):
    arrays = [plain(SIZE), plain(SIZE)]
    with pytest.raises(nearwire.Full):
        worker.send(worker.reference, "", arrays=arrays)
    with pytest.raises(nearwire.Full):
        asyncio.run(worker.send_async(worker.reference, "", arrays=arrays))
    assert worker.domain.blob_usage().used_bytes == 0
    assert worker.try_recv() is None


def test_a_close_ends_a_state_clients_wait(worker):
    held = worker.pool().allocate(SIZE)
    with ThreadPoolExecutor() as threads, nearwire.State() as state:
        waiting = threads.submit(state.set, "map", plain(SIZE), timeout=20)
        await_wait_for_budget(worker.domain, waiting)
        state.close()
        assert isinstance(waiting.exception(), nearwire.Closed)
    del held
