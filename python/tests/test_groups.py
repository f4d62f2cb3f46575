"""Groups and queues, and when a message counts as finished."""

import threading
import time

import nearwire
import pytest


@pytest.fixture
def source():
    with nearwire.Worker("source") as worker:
        yield worker


@pytest.fixture
def reader():
    with nearwire.Worker("reader") as worker:
        yield worker


def take(worker, count):
    messages = [worker.recv(timeout=30) for _ in range(count)]
    assert worker.try_recv() is None
    return messages


def test_a_worker_keeps_its_publisher_so_that_order_holds(source, reader):
    reader.subscribe("news")
    assert source.publisher("news").wait_for_subscribers(1, timeout=30) == 1
    for number in range(3):
        assert source.publisher("news").publish("item", flag=number) == 1
    found = [(message.group, message.flag, message.published) for message in take(reader, 3)]
    assert found == [("news", 0, 1), ("news", 1, 2), ("news", 2, 3)]
    assert reader.unsubscribe("news")
    assert not reader.unsubscribe("news")
    assert source.publisher("news").publish("item") == 0
    with pytest.raises(TimeoutError, match="more subscribers"):
        source.publisher("news").wait_for_subscribers(1, timeout=0.01)


def test_a_bare_call_gives_the_open_publisher_whatever_its_options(source, reader):
    source.publisher("quotes", keep_latest=True).publish("AAPL", "old")
    source.publisher("quotes").publish("AAPL", "new")
    reader.subscribe("quotes", latest=True)
    assert [message.text for message in take(reader, 1)] == ["new"]
    source.publisher("quotes").close()
    assert not source.publisher("quotes").closed


def test_a_pattern_and_a_filter_choose_the_messages(source, reader):
    reader.subscribe(matching="camera/*@*", filter="^frame$")
    for group in ("camera/left", "lidar", "camera/right@plant"):
        for action in ("frame", "status"):
            source.publisher(group).publish(action)
    assert {message.group for message in take(reader, 2)} == {"camera/left", "camera/right@plant"}
    assert reader.unsubscribe(matching="camera/*@*")


def test_a_lossy_subscriber_finds_the_last_messages_and_the_count_of_the_rest(source, reader):
    reader.subscribe("news", lossy=2)
    for number in range(10):
        source.publisher("news").publish("item", flag=number)
    assert [(message.flag, message.missed) for message in take(reader, 2)] == [(8, 8), (9, 0)]


def test_a_late_subscriber_gets_the_latest_of_each_action_as_history(source, reader):
    quotes = source.publisher("quotes", keep_latest=True)
    for number in range(6):
        quotes.publish(f"symbol{number % 2}", flag=number)
    reader.subscribe("quotes", latest=True)
    found = {(message.flag, message.is_history) for message in take(reader, 2)}
    assert found == {(4, True), (5, True)}


def test_a_slow_subscriber_holds_up_fails_or_is_dropped_for(source):
    with nearwire.Worker(ring_bytes=4096) as slow:
        slow.subscribe("news")
        dropping = source.publisher("news", when_full="drop")
        while dropping.publish("item"):
            pass
        assert dropping.dropped == 1
        with pytest.raises(nearwire.Full):
            while True:
                source.publisher("news", when_full="fail").publish("item")
        with pytest.raises(TimeoutError, match="room in the ring"):
            while True:
                source.publisher("news", when_full="wait").publish("item", timeout=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"group": "a", "matching": "b"},
        {"group": "a", "filter": "("},
        {"group": "a", "lossy": 0},
    ],
)
def test_a_subscription_that_makes_no_sense_is_refused(reader, options):
    with pytest.raises(nearwire.Invalid):
        reader.subscribe(**options)


@pytest.mark.parametrize(
    "ending",
    ["os.kill(os.getpid(), signal.SIGKILL)", "raise RuntimeError", "sys.exit(0)", "worker.close()"],
)
def test_what_a_member_ends_in_the_middle_of_goes_to_another(spawn, source, reader, ending):
    spawn(f"""
        import os, signal, sys
        import nearwire
        with nearwire.Worker() as worker:
            worker.subscribe("jobs", queue="work")
            worker.recv()
            worker.recv()
            {ending}
    """)
    with source.publisher("jobs") as jobs:
        jobs.wait_for_subscribers(1, timeout=30)
        jobs.publish("done")
        jobs.publish("in hand")
        reader.subscribe("jobs", queue="work")
        message = reader.recv(timeout=30)
        assert (message.action, message.is_redelivered) == ("in hand", True)
        message.finish()
    assert jobs.closed


@pytest.fixture
def jobs(source, reader):
    """A publisher with three unfinished messages, all in the reader's ring."""
    reader.subscribe("jobs", queue="work")
    publisher = source.publisher("jobs")
    for number in range(3):
        publisher.publish("job", flag=number)
    return publisher


def test_a_message_is_finished_by_the_next_receive_or_explicitly(jobs, reader):
    first = reader.recv(timeout=30)
    assert jobs.unfinished == 3
    second = reader.recv(timeout=30)
    assert jobs.unfinished == 2
    second.finish()
    second.finish()
    assert jobs.unfinished == 1
    with pytest.raises(nearwire.Invalid, match="hold it before the next receive"):
        first.hold()
    with pytest.raises(TimeoutError, match="queues to finish"):
        jobs.close(timeout=0.01)
    assert jobs.closed


def test_a_held_message_is_finished_only_explicitly_even_while_a_receive_waits(jobs, reader):
    held = reader.recv(timeout=30)
    held.hold()
    take(reader, 2)
    assert jobs.unfinished == 3
    waiting = threading.Thread(target=list, args=[reader])
    waiting.start()
    held.finish()
    jobs.wait_for_queues(timeout=30)
    reader.stop()
    waiting.join()


def test_one_threads_receive_does_not_finish_anothers_message(jobs, reader):
    reader.recv(timeout=30)
    other = threading.Thread(target=take, args=[reader, 2])
    other.start()
    other.join()
    assert jobs.unfinished == 3
    assert reader.try_recv() is None
    assert jobs.unfinished == 0


def test_leaving_a_with_block_in_good_order_finishes_the_last_message(jobs, reader):
    with reader:
        for message in reader:
            if message.flag == 2:
                break
    jobs.wait_for_queues(timeout=30)
    assert jobs.set_aside == 0


def test_a_long_wait_for_a_queue_says_what_it_is_for(jobs, caplog):
    with pytest.raises(TimeoutError):
        jobs.close(timeout=2.1)
    # Another thread logs it.
    while 'still waiting, because the queues of "jobs"' not in caplog.text:
        time.sleep(0.01)
    assert caplog.text.count("still waiting") == 1


@pytest.mark.parametrize("size", [0, 1024, 1025, 200_000])
def test_messages_of_any_size_are_finished_one_by_one(source, reader, size):
    reader.subscribe("jobs", queue="work")
    jobs = source.publisher("jobs")
    for number in range(6):
        jobs.publish("job", b"x" * (size if number % 3 else 8), flag=number)
    for number in range(6):
        assert (reader.recv(timeout=30).flag, jobs.unfinished) == (number, 6 - number)
