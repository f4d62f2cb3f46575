"""Calls, monitors, links and handlers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import nearwire
import pytest

SERVER = """
    import os
    import nearwire

    class Counter(nearwire.Handler):
        def init(self):
            self.total, self.held = 0, []

        @nearwire.action("add")
        def add(self, message):
            self.total += message.cbor()
            return nearwire.cbor(self.total)

        @nearwire.action("hold")
        def hold(self, message):
            message.hold()
            self.held.append(message)
            if len(self.held) == message.flag:
                for held in reversed(self.held):
                    held.reply(held.payload, action="echo")
                    held.finish()

        @nearwire.action("break")
        def fail(self, message):
            raise KeyError("missing")

        @nearwire.action("die")
        def die(self, message):
            os._exit(1)

        def terminate(self, error):
            print("terminated", repr(error))

    with nearwire.Worker("counter") as worker:
        worker.serve(Counter())
"""


@pytest.fixture
def worker():
    with nearwire.Worker() as worker:
        yield worker


@pytest.fixture
def server(spawn, worker):
    process = spawn(SERVER)
    worker.wait_for("counter", timeout=30)
    return process


def test_a_handlers_result_is_the_reply(worker, server):
    totals = [worker.call("counter", "add", nearwire.cbor(2), timeout=30).cbor() for _ in range(3)]
    assert totals == [2, 4, 6]


def test_an_unknown_action_is_refused_and_the_handler_goes_on(worker, server):
    for name in ("subtract", "init", "__class__"):
        with pytest.raises(nearwire.Refused) as refused:
            worker.call("counter", name, timeout=30)
        assert refused.value.cause == f"Counter has no action {name!r}"


def test_a_handlers_exception_reaches_its_caller_and_its_monitor(worker, server):
    counter = worker.monitor("counter")
    with pytest.raises(nearwire.Refused, match="KeyError: 'missing'"):
        worker.call("counter", "break", timeout=30)
    with pytest.raises(nearwire.Ending) as raised:
        worker.recv(timeout=30)
    ending = raised.value
    assert (ending.worker, ending.via) == (counter, "monitor")
    assert (ending.reason, ending.cause) == ("failed", "KeyError: 'missing'")
    assert server.stdout.readline() == "terminated KeyError('missing')\n"


def test_a_call_ends_with_its_callee_and_the_name_leads_to_the_successor(spawn, worker, server):
    with pytest.raises(nearwire.Unanswered) as raised:
        worker.call("counter", "die")
    assert raised.value.reason == "died"
    server.wait()
    spawn(SERVER)
    worker.wait_for("counter", timeout=30)
    assert worker.call("counter", "add", nearwire.cbor(1), timeout=30).cbor() == 1


def test_calls_from_many_threads_each_get_their_own_reply(worker, server):
    def call(number):
        return worker.call("counter", "hold", str(number), flag=8, timeout=30).text

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(call, range(8))) == [str(number) for number in range(8)]


def test_a_late_reply_is_not_taken_for_the_next_calls(worker, server):
    with pytest.raises(TimeoutError, match="a reply from"):
        worker.call("counter", "hold", "first", flag=2, timeout=0.02)
    assert worker.call("counter", "hold", "second", flag=2, timeout=30).text == "second"
    assert worker.call("counter", "add", nearwire.cbor(1), timeout=30).cbor() == 1


def test_an_exit_request_ends_the_serving_in_good_order(worker, server):
    worker.monitor("counter")
    worker.exit("counter")
    with pytest.raises(nearwire.Ending) as raised:
        worker.recv(timeout=30)
    assert raised.value.reason == "shutdown"
    assert (server.stdout.readline(), server.wait()) == ("terminated None\n", 0)


@pytest.mark.parametrize("traps", [False, True])
def test_an_uncaught_exception_ends_a_linked_worker_unless_that_traps_exits(spawn, traps):
    with nearwire.Worker("parent") as parent:
        parent.trap_exits(traps)
        spawn("""
            import nearwire
            worker = nearwire.Worker()
            worker.link("parent")
            raise RuntimeError("it broke")
        """)
        with pytest.raises(nearwire.Ending if traps else nearwire.Exited) as raised:
            next(parent)
    assert (raised.value.reason, raised.value.cause) == ("failed", "RuntimeError: it broke")
    assert raised.value.via == "link"


def test_no_news_comes_of_a_monitor_or_a_link_that_has_been_ended(worker):
    other, last = nearwire.Worker("other"), nearwire.Worker("last")
    worker.unmonitor(worker.monitor("other"))
    worker.unlink(worker.link("other"))
    worker.monitor("last")
    other.close("failed", "on purpose")
    last.close()
    with pytest.raises(nearwire.Ending) as raised:
        worker.recv(timeout=30)
    assert (raised.value.worker, raised.value.reason) == (last.reference, "normal")


def test_only_a_call_can_be_answered(worker):
    worker.send(worker.reference, "plain")
    with pytest.raises(nearwire.Invalid, match="not a call"):
        worker.recv(timeout=30).reply(b"")
    with pytest.raises(nearwire.Invalid, match="cannot call itself"):
        worker.call(worker.reference, "ask")


def test_a_handler_hears_of_silence_and_of_endings(worker):
    heard = []
    other = nearwire.Worker()

    class Watcher(nearwire.Handler):
        idle_timeout = 0.01

        def init(self):
            self.worker.monitor(other.reference)

        def timed_out(self):
            heard.append("silence")
            other.close()

        def notice(self, notice):
            heard.append(notice.reason)
            self.worker.stop()

    serving = threading.Thread(target=worker.serve, args=[Watcher()])
    serving.start()
    serving.join()
    assert (heard[0], heard[-1]) == ("silence", "normal")


def test_an_array_that_a_handler_returns_keeps_its_shape(worker):
    class Transposer(nearwire.Handler):
        def receive(self, message):
            self.worker.stop()
            return message.arrays[0].T

    with nearwire.Worker() as server:
        with pytest.raises(TypeError, match="an instance of a Handler class"):
            server.serve(Transposer)
        threading.Thread(target=server.serve, args=[Transposer()]).start()
        reply = worker.call(server.reference, "turn", arrays=[[[1, 2]]], timeout=30)
    assert reply.arrays[0].tolist() == [[1], [2]]
