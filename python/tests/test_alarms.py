"""Raising, listing and watching alarms."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import nearwire
import pytest
from waits import ctrl_c_in

MOTOR = """
    import nearwire
    with nearwire.Worker("motor") as worker:
        worker.raise_alarm("hot", "warning", "80 °C")
        print("ready")
        input()
        worker.raise_alarm("hot", "critical", "94 °C")
        input()
"""


def test_alarms_are_listed_worst_first_as_the_command_lists_them(command):
    domain, before = nearwire.Domain(), time.time()
    with nearwire.Worker("motor") as worker:
        worker.raise_alarm("dusty", "info")
        worker.raise_alarm("hot", "error", "94 °C")
        hot, dusty = domain.alarms()
        assert (hot.name, hot.severity, hot.comment) == ("hot", "error", "94 °C")
        assert (dusty.origin, dusty.origin_name) == (worker.reference, "motor@local")
        assert before <= dusty.time <= hot.time <= time.time()
        listed = [json.loads(line) for line in command("alarms", "--json").splitlines()]
        assert [(each["name"], each["severity"]) for each in listed] == [
            ("hot", "error"),
            ("dusty", "info"),
        ]
        assert worker.lower_alarm("hot") and not worker.lower_alarm("hot")
        assert domain.alarms() == [dusty]
        assert nearwire.Domain("other").alarms() == []
        with pytest.raises(ValueError, match="severity"):
            worker.raise_alarm("hot", "bad")
        with pytest.raises(ValueError, match="alarm name"):
            worker.raise_alarm("", "info")
    assert domain.alarms() == []
    with pytest.raises(nearwire.Closed):
        worker.raise_alarm("hot", "info")


def test_a_watch_sees_what_stands_then_each_change_and_a_death(spawn):
    motor = spawn(MOTOR)
    assert motor.stdout.readline() == "ready\n"
    with nearwire.Domain().watch_alarms() as watch:
        first = watch.try_recv()
        assert first.is_raised and first.alarm.comment == "80 °C"
        assert watch.try_recv() is None
        with pytest.raises(TimeoutError):
            watch.recv(timeout=0.01)
        print(file=motor.stdin)
        assert next(watch).alarm.severity == "critical"
        motor.kill()
        last = watch.recv(timeout=10)
        assert not last.is_raised and last.alarm.name == "hot"


def test_a_task_follows_alarms(spawn):
    async def main():
        seen = []
        async with nearwire.Domain().watch_alarms() as watch:
            motor = spawn(MOTOR)
            async for change in watch:
                seen.append((change.is_raised, change.alarm.severity))
                if change.is_raised:
                    print(file=motor.stdin)
                else:
                    asyncio.get_running_loop().call_later(0.02, watch.close)
        return seen

    assert asyncio.run(main()) == [(True, "warning"), (True, "critical"), (False, "critical")]


def test_a_close_ends_the_waits_of_other_threads():
    watch = nearwire.Domain().watch_alarms()
    with ThreadPoolExecutor() as threads:
        loop, receive = threads.submit(list, watch), threads.submit(watch.recv)
        with pytest.raises(TimeoutError):
            watch.recv(timeout=0.1)
        watch.close()
        assert loop.result(10) == []
        assert isinstance(receive.exception(10), nearwire.Closed)
    assert repr(watch) == "<nearwire.AlarmWatch, closed>"


def test_no_signal_handler_can_run_between_taking_a_change_and_giving_it():
    with nearwire.Worker() as worker, nearwire.Domain().watch_alarms() as watch:
        for name in "first", "second":
            worker.raise_alarm(name, "info")
        assert watch.recv(timeout=10).alarm.name == "first"
        with ctrl_c_in("__init__"):
            assert watch.recv(timeout=10).alarm.name == "second"
