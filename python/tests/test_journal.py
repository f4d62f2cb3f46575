"""Journals, their writers and their readers."""

import asyncio
import os
import pickle
import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import nearwire
import numpy as np
import pytest
from nearwire.journal import Journal, Reader, Writer, check, info, remove_cursor

LONG = 30
#: An append of this size leaves no room for another.
FILLING_BYTES = 64 << 20


class Server:
    """A journal in a process of its own."""

    def __init__(self, spawn, folder, groups):
        source = """
            import resource, sys
            from nearwire.journal import Journal

            with Journal("orders", sys.argv[1], groups=sys.argv[2:]):
                print("ready")
                for line in sys.stdin:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (int(line), -1))
                    print("ready")
        """
        self.process = spawn(source, folder, *groups)
        assert self.process.stdout.readline() == "ready\n"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def limit_files(self, size):
        print(size, file=self.process.stdin)
        assert self.process.stdout.readline() == "ready\n"


@pytest.fixture
def serve(spawn, tmp_path):
    return lambda *groups: Server(spawn, tmp_path / "orders", groups)


@pytest.fixture
def journal(tmp_path):
    with Journal("orders", tmp_path / "orders") as journal:
        yield journal


def fill(flags, payload=b""):
    with Writer("orders") as writer:
        for flag in flags:
            writer.append("order", payload, flag=flag)


def flags(**options):
    with Reader("orders", follow=False, **options) as reader:
        return [entry.flag for entry in reader]


def saved(reader):
    reader.save_cursor(LONG)
    return info("orders").cursors[reader.cursor]


def test_all_that_a_message_has_is_there_after_a_restart(tmp_path):
    quote = nearwire.Type("market.Quote", [("bid", "f8"), ("size", "u4")])
    table = np.array([(1, 2.5)], [("größe", "i2"), ("b", "f8")])
    before = time.time_ns()
    with Journal("orders", tmp_path), nearwire.Worker("desk") as desk:
        shared = desk.pool().zeros((2, 3), "f4")
        arrays = [shared, np.arange(12).reshape(3, 4).T, table, np.empty((0, 2))]
        with Writer("orders", sender=desk) as writer:
            writer.append("kaufen ✓", "text", flag=-3, blobs=[b"one", b""], arrays=arrays)
            writer.append("quote", quote(bid=1.5, size=7))
            writer.append("cbor", nearwire.cbor({"a": [1]}))
            writer.append("pickle", nearwire.pickled({"a": np.arange(5)}))
            writer.append("large", bytes(5 << 20))
        assert not desk.closed
    with Journal("orders", tmp_path), Reader("orders", follow=False) as reader:
        first, typed, cbor, pickled, large = reader
    assert (first.position, first.number, first.action, first.flag) == (0, 1, "kaufen ✓", -3)
    assert (first.text, first.blobs[:2], first.group) == ("text", (b"one", b""), None)
    assert (first.sender, first.sender_name) == (desk.reference, "desk@local")
    assert before <= first.sent_ns <= first.written_ns <= time.time_ns()
    for found, sent in zip(first.arrays, arrays, strict=True):
        assert np.array_equal(found, sent) and found.dtype == sent.dtype
        assert not found.flags.writeable
    assert (typed.type, typed.record.bid, typed.read(quote)["size"]) == (quote, 1.5, 7)
    with pytest.raises(nearwire.WrongType):
        first.read(quote)
    assert (cbor.cbor(), list(pickled.unpickle()["a"])) == ({"a": [1]}, [0, 1, 2, 3, 4])
    assert large.payload == bytes(5 << 20)
    assert repr(cbor) == "<nearwire.journal.Entry 2: 'cbor' from 'desk@local', 5 bytes>"
    assert check(tmp_path).next == 5


def test_threads_write_and_read_through_kills_with_nothing_lost_doubled_or_reordered(serve):
    server, each = serve(), 600
    with Writer("orders") as writer, Reader("orders") as reader, ThreadPoolExecutor() as threads:

        def write(action):
            for flag in range(each):
                appended = writer.append(action, flag=flag)
                if flag % 20 == 0:
                    writer.wait(appended, LONG)

        writing = [threads.submit(write, action) for action in "abc"]
        found = {action: [] for action in "abc"}
        for position in range(3 * each):
            if position % 700 == 100:
                server.kill()
                server = serve()
            entry = reader.recv(LONG)
            assert entry.position == position
            found[entry.action].append(entry.flag)
        assert [future.result() for future in writing] == [None] * 3
        assert all(flags == list(range(each)) for flags in found.values())
        writer.flush(LONG)
        assert (writer.confirmed, reader.try_recv()) == (3 * each, None)


def test_a_named_writer_goes_on_from_its_killed_predecessor_and_displaces_an_open_one(
    journal, spawn
):
    child = spawn("""
        from nearwire.journal import Writer

        writer = Writer("orders", name="desk")
        for flag in range(5000):
            writer.append("order", flag=flag)
            if flag == 10:
                writer.flush()
                print("ready")
        input()
    """)
    assert child.stdout.readline() == "ready\n"
    child.kill()
    child.wait()
    displaced = Writer("orders", name="desk")
    with Writer("orders", name="desk") as writer:
        count = writer.confirmed
        assert count > 10 and writer.append("order", flag=count).number == count + 1
    with pytest.raises(nearwire.Refused, match="another writer has taken"), displaced:
        displaced.append("late")
    assert flags() == list(range(count + 1))


def test_a_wait_says_whether_the_journal_is_slow_or_away_and_the_append_stays_under_way(serve):
    server = serve()
    with Writer("orders") as writer, Reader("orders") as reader:
        server.stop()
        appended = writer.append("order", bytes(FILLING_BYTES))
        waits = [
            lambda: writer.wait(appended, 0.01),
            lambda: writer.flush(0),
            lambda: writer.append("no room", timeout=0.01),
            lambda: reader.recv(0.01),
        ]
        for expected in (TimeoutError, nearwire.NotFound):
            for wait in waits:
                with pytest.raises(expected):
                    wait()
            server.kill()
        assert (writer.is_confirmed(appended), writer.confirmed) == (False, 0)
        serve()
        assert writer.append("order").number == 2 and writer.is_confirmed(appended)


def test_a_full_disk_refuses_appends_with_its_cause_and_the_writer_goes_on(serve):
    server = serve()
    with Writer("orders") as writer:
        writer.wait(writer.append("order", flag=0))
        server.limit_files(8 << 20)
        refused = writer.append("order", bytes(9 << 20))
        with pytest.raises(nearwire.NotAppended) as raised:
            writer.flush(LONG)
        assert raised.value.first == 2 and "too large" in raised.value.cause
        with pytest.raises(nearwire.NotAppended):
            writer.is_confirmed(refused)
        writer.flush(LONG)
        server.limit_files(-1)
        writer.append("order", flag=1)
    assert flags() == [0, 1]


def test_each_task_that_waits_for_a_refused_append_hears_of_it(serve):
    server = serve()
    server.limit_files(8 << 20)

    async def main():
        async with Writer("orders") as writer:
            server.stop()
            refused = writer.append("order", bytes(9 << 20))
            waits = [writer.flush_async(), writer.flush_async(), writer.wait_async(refused)]
            waiting = asyncio.gather(*waits, return_exceptions=True)
            with pytest.raises(TimeoutError):
                await writer.flush_async(0.01)
            server.resume()
            return await waiting

    assert list(map(type, asyncio.run(main()))) == [nearwire.NotAppended] * 3


def test_a_reader_starts_where_it_is_told(journal):
    fill(range(3))
    between = datetime.now(UTC)
    fill(range(3, 5))
    local, eastern = between.astimezone(), between.astimezone(timezone(timedelta(hours=9)))
    for start in (3, np.int64(3), between, eastern, local.replace(tzinfo=None)):
        assert flags(start=start) == [3, 4]
    assert flags() == flags(start=datetime(1900, 1, 1, tzinfo=UTC)) == [0, 1, 2, 3, 4]
    assert flags(start="end") == flags(start=datetime.max.replace(tzinfo=UTC)) == []
    with Reader("orders", start="end") as reader, Reader("orders", start=5, follow=False) as ended:
        assert (reader.position, reader.end_at_opening, reader.try_recv()) == (5, 5, None)
        fill([5])
        while (entry := reader.try_recv()) is None:
            assert select.select([reader], [], [], LONG)[0]
        assert entry.flag == 5
        with pytest.raises(EOFError):
            ended.recv()


def test_a_cursor_passes_an_entry_only_when_the_loops_body_is_done_with_it(journal):
    fill(range(6))
    with pytest.raises(ZeroDivisionError), Reader("orders", cursor="risk") as reader:
        for entry in reader:
            assert saved(reader) == entry.position
            1 / (entry.flag - 2)
    with Reader("orders", cursor="risk", start="end") as reader:
        assert next(reader).flag == 2
    reader = Reader("orders", cursor="risk")
    assert reader.recv().flag == 3
    reader.close()
    with Reader("orders", cursor="risk") as reader:
        for _ in reader:
            reader.stop()
        assert saved(reader) == 4
        reader.resume()
        assert reader.recv().flag == 4
    assert (flags(cursor="risk"), flags(cursor="risk")) == ([5], [])
    assert [remove_cursor("orders", "risk") for _ in range(2)] == [True, False]


def test_a_killed_reader_gets_the_entry_in_hand_again_even_after_a_restart(serve, spawn):
    server = serve()
    fill(range(4))
    child = spawn("""
        from nearwire.journal import Reader

        reader = Reader("orders", cursor="risk")
        for entry in reader:
            if entry.flag == 2:
                reader.save_cursor()
                print("ready")
                input()
    """)
    assert child.stdout.readline() == "ready\n"
    child.kill()
    server.kill()
    serve()
    assert flags(cursor="risk") == [2, 3]


def test_held_entries_are_finished_in_any_order_and_the_cursor_waits_for_the_oldest(journal):
    fill(range(5))
    with Reader("orders", cursor="risk") as reader, ThreadPoolExecutor() as threads:
        held = []
        for _ in range(3):
            held.append(reader.recv())
            held[-1].hold()
        plain, _ = reader.recv(), reader.recv()
        with pytest.raises(nearwire.Invalid, match="is finished"):
            plain.hold()
        for index, cursor in [(1, 0), (0, 2), (0, 2), (2, 4)]:
            threads.submit(held[index].finish).result()
            assert saved(reader) == cursor


def test_one_thread_or_task_does_not_finish_what_another_works_on_or_has_failed_at(journal):
    fill(range(5))

    async def main(reader):
        taken, kept = asyncio.Event(), []

        async def work():
            kept.append(await asyncio.wait_for(reader.recv_async(), LONG))
            taken.set()
            await asyncio.Future()

        working = asyncio.create_task(work())
        await taken.wait()
        await reader.recv_async()
        await reader.recv_async()
        assert saved(reader) == 1
        working.cancel()
        await asyncio.wait([working])
        await reader.recv_async()
        assert saved(reader) == 1
        kept[0].finish()
        await reader.save_cursor_async(LONG)
        assert info("orders").cursors == {"risk": 4}

    with Reader("orders", cursor="risk") as reader:
        returning = threading.Thread(target=reader.recv)
        returning.start()
        # `join` returns before the thread's own end, which is what the reader learns of.
        while os.path.exists(f"/proc/self/task/{returning.native_id}"):
            time.sleep(0.001)
        asyncio.run(main(reader))


def test_a_loop_raises_removed_with_what_it_has_missed_and_can_go_on(tmp_path):
    with Journal("orders", tmp_path, max_bytes=2 << 20):
        fill(range(2000), bytes(4000))
        with Reader("orders", start=1, follow=False) as reader:
            with pytest.raises(nearwire.Removed) as raised:
                list(reader)
            removed = pickle.loads(pickle.dumps(raised.value))
            assert (removed.first, removed.count) == (1, removed.next - 1) and removed.count > 1000
            assert [entry.flag for entry in reader] == list(range(removed.next, 2000))


def test_a_group_is_taken_in_and_a_time_away_raises_gap(serve):
    server = serve("news")

    async def read(reader):
        return [entry async for entry in reader]

    with nearwire.Worker() as agency, Reader("orders") as reader:
        agency.publisher("news").publish("item")
        assert reader.recv(LONG).group == "news"
        server.kill()
        serve("news")
        with pytest.raises(nearwire.Gap) as raised:
            asyncio.run(read(reader))
        gap = raised.value
        assert "news" in gap.group and gap.count is None and 0 < gap.from_ns <= gap.to_ns
        agency.publisher("news").publish("later")
        assert reader.recv(LONG).action == "later"


def test_many_tasks_append_and_wait_through_a_restart_while_another_reads(serve):
    server, count = serve(), 1000

    async def write(writer, flag):
        await writer.wait_async(await writer.append_async("order", flag=flag), LONG)

    async def read(reader):
        async for entry in reader:
            assert entry.flag == entry.position
            if entry.flag == count - 1:
                return

    async def main():
        async with Writer("orders") as writer, Reader("orders", cursor="risk") as reader:
            server.kill()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(read(reader))
                for flag in range(count):
                    tasks.create_task(write(writer, flag))
                await asyncio.to_thread(serve)

    asyncio.run(main())
    assert info("orders").cursors == {"risk": count}


def test_appends_that_wait_for_room_keep_their_order_and_a_cancelled_one_is_left_out(serve):
    server = serve()

    async def main():
        async with Writer("orders") as writer:
            server.stop()
            await writer.append_async("order", bytes(FILLING_BYTES), flag=0)
            tasks = [asyncio.create_task(writer.append_async("", flag=n)) for n in range(1, 5)]
            with pytest.raises(TimeoutError):
                await writer.flush_async(0.01)
            tasks.pop(0).cancel()
            server.resume()
            await asyncio.gather(*tasks)

    asyncio.run(main())
    assert flags() == [0, 2, 3, 4]


def test_appends_wait_for_the_blob_budget_that_confirmations_free(journal):
    nearwire.Domain().set_blob_budget(16 << 20)
    with Writer("orders") as writer:
        for flag in range(12):
            writer.append("frame", arrays=[np.zeros(3 << 20, "u1")], flag=flag, timeout=LONG)
    assert flags() == list(range(12))


BLOCKING = """
    import asyncio, os, signal, sys
    from nearwire.journal import *
    from waits import *

    signal.signal(signal.SIGINT, signal.default_int_handler)
    logging.getLogger("nearwire").setLevel(logging.ERROR)
    own = Journal("own", sys.argv[2])
    writer, reader = Writer("orders"), Reader("orders", cursor="risk")
    os.kill(int(sys.argv[1]), signal.SIGSTOP)
    while "State:\\tT" not in open(f"/proc/{sys.argv[1]}/status").read():
        pass
    appended = writer.append("order", bytes(64 << 20))
    blocks = {
        "append": lambda: writer.append("order"),
        "wait": lambda: writer.wait(appended),
        "flush": writer.flush,
        "recv": reader.recv,
        "save": reader.save_cursor,
        "journal": own.wait,
        "info": lambda: info("orders", timeout=600),
        "open a writer": lambda: Writer("nobody", timeout=None),
        "open a reader": lambda: Reader("orders", timeout=None),
    }
"""


def test_each_wait_lets_go_of_the_gil_and_ctrl_c_ends_it(serve, run_python, tmp_path):
    source = """
    for block in blocks.values():
        print(outcome_with(block, lambda: os.kill(os.getpid(), signal.SIGINT)))
    signal.signal(signal.SIGTERM, lambda *_: reader.stop())
    print(outcome_with(reader.recv, lambda: os.kill(os.getpid(), signal.SIGTERM)))
    """
    found = run_python(BLOCKING + source, serve().process.pid, tmp_path / "own")
    assert found == ["KeyboardInterrupt"] * 9 + ["Stopped"]


def test_a_close_from_another_thread_ends_each_wait(serve, run_python, tmp_path):
    source = """
    from concurrent.futures import ThreadPoolExecutor

    async def read():
        async for entry in reader:
            pass

    waits = [blocks[name] for name in ("append", "wait", "flush", "recv", "save", "journal")]
    waits += [lambda: asyncio.run(read()), lambda: asyncio.run(writer.flush_async())]
    with ThreadPoolExecutor(len(waits)) as threads:
        outcomes = threads.map(outcome, waits)
        # Threads other than the main one stop waking by themselves after two slices.
        print(outcome(lambda: writer.close(0.2)))
        reader.close()
        own.close()
        print(*outcomes)
    """
    found = run_python(BLOCKING + source, serve().process.pid, tmp_path / "own")
    assert found == ["TimedOut", "Closed Closed Closed Closed Closed returned returned Closed"]


def test_a_forked_child_is_refused_and_leaves_its_parent_unharmed(run_python, tmp_path):
    source = """
        import asyncio, os, sys
        from nearwire.journal import *
        from waits import outcome

        with Journal("orders", sys.argv[1]) as journal:
            with Writer("orders") as writer, Reader("orders", cursor="risk") as reader:
                appended = writer.append("order", "kept")
                entry = reader.recv()
                if os.fork() == 0:
                    uses = [lambda: writer.append(""), lambda: writer.wait(appended), writer.flush]
                    uses += [reader.recv, reader.fileno, reader.save_cursor, entry.finish]
                    print(*set(map(outcome, uses)), entry.text, journal.closed)
                    with Writer("orders") as own:
                        own.append("from the child")
                    sys.exit()
                assert os.wait()[1] == 0
                print(info("orders").cursors.get("risk", 0), reader.recv().action)
    """
    assert run_python(source, tmp_path / "orders") == ["Forked kept True", "0 from the child"]


def test_a_program_may_end_with_all_open_and_is_warned_of_unconfirmed_appends(spawn, tmp_path):
    source = """
        import sys, threading
        from nearwire.journal import *

        journal, other = Journal("orders", sys.argv[1]), Journal("other", sys.argv[1] + "2")
        writer = Writer("orders")
        threading.Thread(target=Reader("other").recv, daemon=True).start()
        journal.close()
        writer.append("order")
    """
    child = spawn(source, tmp_path / "orders")
    assert "appends unconfirmed (1)" in child.communicate()[1] and child.returncode == 0


def test_a_journal_ends_at_an_exit_request_and_damage_is_found(journal, tmp_path):
    fill(range(3), b"a marker")
    with pytest.raises(nearwire.JournalFailure, match="another journal") as raised:
        Journal("second", tmp_path / "orders")
    assert raised.value.folder == str(tmp_path / "orders") and "another" in raised.value.cause
    with pytest.raises(TimeoutError):
        journal.wait(0)
    nearwire.Worker().exit("orders", "shutdown")
    journal.wait(LONG)
    assert journal.closed and check(tmp_path / "orders").next == 3
    for path in (tmp_path / "orders").iterdir():
        path.write_bytes(path.read_bytes().replace(b"a marker", b"a mender"))
    with pytest.raises(nearwire.JournalFailure, match="damaged"):
        check(tmp_path / "orders")


def test_bad_arguments_are_refused_with_their_cause(journal, tmp_path):
    with Writer("orders") as writer, Writer("orders") as other:
        for kind, words, use in [
            (nearwire.NotFound, "nobody", lambda: Writer("nobody", timeout=0)),
            (nearwire.Invalid, "starts with #", lambda: Writer("orders", name="#1")),
            (TypeError, "takes a Worker", lambda: Writer("orders", sender="desk")),
            (nearwire.Invalid, "name of a cursor", lambda: Reader("orders", cursor="")),
            (nearwire.Invalid, "start cannot be -1", lambda: Reader("orders", start=-1)),
            (nearwire.Invalid, "start cannot be 'now'", lambda: Reader("orders", start="now")),
            (TypeError, "float", lambda: Reader("orders", start=time.time())),
            (nearwire.Refused, "past its end", lambda: Reader("orders", start=99)),
            (nearwire.Invalid, "max_age", lambda: Journal("j", tmp_path / "j", max_age=-1)),
            (nearwire.Invalid, "another writer", lambda: other.wait(writer.append("order"))),
            (TypeError, "another process", lambda: pickle.dumps(writer)),
        ]:
            with pytest.raises(kind, match=words):
                use()
    with pytest.raises(nearwire.Closed):
        writer.append("order")
