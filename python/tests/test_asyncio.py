"""Workers on an event loop."""

import asyncio
import functools
import gc
import os
import random
import threading

import nearwire
import pytest


def on_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


class Echo(nearwire.Handler):
    async def receive(self, message):
        await asyncio.sleep(0)
        return message.payload


@on_loop
async def test_a_loop_receives_from_another_process_with_no_further_thread(spawn):
    async with nearwire.Worker("sink") as sink:
        threads = threading.active_count()
        spawn("""
            import nearwire
            worker = nearwire.Worker()
            for number in range(3000):
                worker.send("sink", "number", flag=number)
            worker.call("sink", "done")
            worker.exit("sink")
        """)
        flags = []
        async for message in sink:
            if message.is_call:
                await message.reply_async()
            else:
                flags.append(message.flag)
        assert (flags, threading.active_count()) == (list(range(3000)), threads)


@on_loop
async def test_cancelled_receives_and_sends_lose_and_double_nothing():
    chance = random.Random(1)
    sink, source = nearwire.Worker("sink", ring_bytes=4096), nearwire.Worker()

    async def perhaps_cancelled(coroutine):
        task = asyncio.ensure_future(coroutine)
        for _ in range(chance.randrange(5)):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def send():
        for number in range(1000):
            while not await perhaps_cancelled(
                source.send_async("sink", "n", b"x" * 900, flag=number)
            ):
                pass

    sending = asyncio.create_task(send())
    flags = []
    while len(flags) < 1000:
        if message := await perhaps_cancelled(sink.recv_async()):
            flags.append(message.flag)
    await sending
    assert (flags, sink.try_recv()) == (list(range(1000)), None)


@on_loop
async def test_sends_that_wait_for_room_keep_their_order():
    sink, source = nearwire.Worker("sink", ring_bytes=4096), nearwire.Worker()
    sending = asyncio.gather(*(source.send_async("sink", "n", flag=flag) for flag in range(500)))
    assert [(await sink.recv_async(30)).flag for _ in range(500)] == list(range(500))
    assert await sending == list(range(1, 501))


@on_loop
async def test_a_send_behind_one_that_waits_keeps_its_own_deadline():
    sink, source = nearwire.Worker("sink", ring_bytes=4096), nearwire.Worker()
    while source.send("sink", "n", when_full="drop"):
        pass
    first = asyncio.create_task(source.send_async("sink", "n"))
    await asyncio.sleep(0)
    with pytest.raises(TimeoutError, match="room in the ring"):
        await source.send_async("sink", "n", timeout=0.01)
    sink.close()
    with pytest.raises(nearwire.Ended):
        await first


@on_loop
async def test_many_calls_are_under_way_at_once_beside_a_threads():
    async with nearwire.Worker("echo") as echo, nearwire.Worker() as caller:
        serving = asyncio.create_task(echo.serve_async(Echo()))

        def call_blocking():
            return [caller.call("echo", "a", f"t{number}", timeout=30).text for number in range(99)]

        blocking = asyncio.create_task(asyncio.to_thread(call_blocking))
        calls = [caller.call_async("echo", "a", str(number), timeout=30) for number in range(999)]
        assert [int(reply.text) for reply in await asyncio.gather(*calls)] == list(range(999))
        assert await blocking == [f"t{number}" for number in range(99)]
        echo.stop()
        await serving
        with pytest.raises(TimeoutError, match="a reply from"):
            await caller.call_async("echo", "a", timeout=0.01)
        unanswered = asyncio.create_task(caller.call_async("echo", "a"))
        await asyncio.sleep(0.01)
        echo.close()
        with pytest.raises(nearwire.Gone):
            await unanswered


@pytest.mark.parametrize(("end", "error"), [("close", nearwire.Closed), ("stop", nearwire.Stopped)])
@on_loop
async def test_another_thread_ends_every_wait(end, error):
    silent, worker = nearwire.Worker("silent", ring_bytes=4096), nearwire.Worker()
    while worker.send("silent", "n", priority=3, when_full="drop"):
        pass
    waits = asyncio.gather(
        worker.recv_async(),
        worker.recv_async(),
        worker.call_async("silent", "ask"),
        worker.send_async("silent", "n", priority=3),
        worker.wait_for_async("nobody"),
        worker.publisher("news").wait_for_subscribers_async(),
        return_exceptions=True,
    )
    await asyncio.sleep(0.01)
    await asyncio.to_thread(getattr(worker, end))
    assert [type(raised) for raised in await waits] == [error] * 6
    silent.close()


@on_loop
async def test_a_task_that_never_waits_lets_others_run():
    worker = nearwire.Worker()
    other = asyncio.create_task(asyncio.sleep(0.01))
    while not other.done():
        await worker.send_async(worker.reference, "n")
        assert (await worker.recv_async()).action == "n"


@on_loop
async def test_each_task_finishes_only_its_own_message_and_a_failed_one_none(caplog):
    member, source = nearwire.Worker(), nearwire.Worker()
    member.subscribe("jobs", queue="work")
    jobs = source.publisher("jobs")
    for _ in range(3):
        await jobs.publish_async("job")

    async def fail():
        await member.recv_async(30)
        raise RuntimeError

    await asyncio.wait_for(member.recv_async(), 30)
    with pytest.raises(RuntimeError):
        await asyncio.create_task(fail())
    await asyncio.sleep(0)
    assert jobs.unfinished == 3
    await member.recv_async(30)
    with pytest.raises(TimeoutError):
        await member.recv_async(0.01)
    assert jobs.unfinished == 2
    member.close()
    assert "a task failed" in caplog.text
    async with nearwire.Worker() as successor:
        successor.subscribe("jobs", queue="work")
        assert [(await successor.recv_async(30)).published for _ in range(2)] == [2, 3]
    await jobs.close_async(30)


@on_loop
async def test_a_receive_that_another_thread_submits_finishes_its_last():
    member, source, loop = nearwire.Worker(), nearwire.Worker(), asyncio.get_running_loop()
    member.subscribe("jobs", queue="work")
    jobs = source.publisher("jobs")
    for _ in range(2):
        jobs.publish("job")

    def receive_two():
        for _ in range(2):
            last = asyncio.run_coroutine_threadsafe(member.recv_async(30), loop).result()
        last.finish()

    await asyncio.to_thread(receive_two)
    assert jobs.unfinished == 0


def test_a_worker_serves_one_loop_after_another_and_leaves_no_descriptor():
    async def round_trip(echo, caller):
        serving = asyncio.create_task(echo.serve_async(Echo()))
        frame = await caller.pool().empty_async(3)
        assert (await caller.call_async("echo", "a", "x", arrays=[frame])).text == "x"
        serving.cancel()

    def use():
        with nearwire.Worker("echo") as echo, nearwire.Worker() as caller:
            for _ in range(3):
                asyncio.run(round_trip(echo, caller))

    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    use()
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before
