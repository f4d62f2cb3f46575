"""nearwire.v1: appending to a journal, and reading it."""

import json
import queue
import resource

import nearwire_v1_pb2 as nw
import pytest
from stage import MIB, fails


def serve(stage, *flags):
    return stage.ready("journal", "serve", "orders", stage.folder / "orders", *flags)


@pytest.fixture
def journal(stage):
    return serve(stage)


def request(payload, **fields):
    return nw.AppendRequest(journal="orders", message=nw.Message(payload=payload), **fields)


def append(client, payloads, **fields):
    """Gives the last number that is confirmed."""
    return list(client.Append(request(payload, **fields) for payload in payloads))[-1].confirmed


class Writer:
    """An Append stream that stays open."""

    def __init__(self, client, **opening):
        self.requests = queue.SimpleQueue()
        self.requests.put(nw.AppendRequest(journal="orders", **opening))
        self.events = client.Append(iter(self.requests.get, None))
        self.confirmed = next(self.events).confirmed

    def append(self, payload, **fields):
        self.requests.put(nw.AppendRequest(message=nw.Message(payload=payload), **fields))

    def wait(self, number):
        while self.confirmed < number:
            self.confirmed = next(self.events).confirmed

    def close(self):
        self.requests.put(None)
        for event in self.events:
            self.confirmed = event.confirmed


def read(client, **options):
    events = client.ReadJournal(nw.ReadJournalRequest(journal="orders", **options))
    return events, next(events).ready


def entries(client, **options):
    return [event.entry for event in read(client, **options)[0] if event.HasField("entry")]


def payloads(client, **options):
    return [entry.message.payload for entry in entries(client, **options)]


def info(client):
    return client.GetJournalInfo(nw.GetJournalInfoRequest(journal="orders"))


def finish(client, ready, position, save=False):
    client.FinishEntries(nw.FinishEntriesRequest(handle=ready.handle, position=position, save=save))


def test_an_entry_has_all_that_was_appended(stage, journal, gateway):
    _events, desk = gateway.open("desk")
    declared = nw.PayloadType(name="Order", encoding="text", schema=b"words")
    sent = nw.Message(action="buy", flag=-7, payload=b"100", blobs=[b"a", b"bc"], type=declared)
    first = nw.AppendRequest(journal="orders", handle=desk.handle, message=sent)
    assert [event.confirmed for event in gateway.Append(iter([first]))] == [0, 1]
    [entry] = entries(gateway)
    got = entry.message
    assert (got.action, got.flag, got.payload, got.blobs) == ("buy", -7, b"100", [b"a", b"bc"])
    assert (entry.position, entry.number, got.sender) == (0, 1, desk.worker)
    assert got.sent_ns and entry.written_ns
    assert gateway.GetType(nw.GetTypeRequest(id=got.type.id)).schema == b"words"
    assert json.loads(stage.run("journal", "read", "orders", "--json"))["action"] == "buy"
    assert (info(gateway).first, info(gateway).next) == (0, 1)


def test_a_stream_starts_anywhere_and_may_follow(journal, gateway):
    for payload in [b"a", b"b", b"c"]:
        append(gateway, [payload])
    assert payloads(gateway, position=1) == [b"b", b"c"]
    assert payloads(gateway, time_ns=entries(gateway)[2].written_ns) == [b"c"]
    assert payloads(gateway, from_end=True) == []
    events, ready = read(gateway, position=2, follow=True)
    assert (ready.position, ready.end, ready.handle) == (2, 3, b"")
    append(gateway, [b"d"])
    assert [next(events).WhichOneof("kind") for _ in range(3)] == ["entry", "caught_up", "entry"]


def test_a_client_sends_all_again_after_the_gateway_is_killed(stage, journal, gateway):
    all_payloads = [b"%d" % number for number in range(1, 2001)]
    writer = Writer(gateway, writer="desk")
    for payload in all_payloads[:1500]:
        writer.append(payload)
    writer.wait(100)
    gateway.process.kill()
    second = stage.gateway()
    heir = Writer(second, writer="desk")
    assert writer.confirmed <= heir.confirmed <= 1500
    for number, payload in enumerate(all_payloads, 1):
        heir.append(payload, number=number)
    heir.close()
    assert heir.confirmed == 2000 and payloads(second) == all_payloads


def test_a_new_stream_displaces_the_last_of_its_name(journal, gateway):
    old = Writer(gateway, writer="desk")
    old.append(b"a")
    old.wait(1)
    assert append(gateway, [b"b"], writer="desk") == 2
    old.append(b"lost")
    with fails("FAILED_PRECONDITION", "another writer"):
        old.close()
    assert payloads(gateway) == [b"a", b"b"]


def test_streams_go_on_after_a_restart_which_leaves_a_gap(stage, gateway):
    journal = serve(stage, "--group", "news")
    writer, (events, _) = Writer(gateway), read(gateway, follow=True)
    writer.append(b"before")
    assert next(events).HasField("caught_up") and next(events).entry.message.payload == b"before"
    journal.kill()
    writer.append(b"meanwhile")
    serve(stage, "--group", "news")
    writer.close()
    gap = next(events).gap
    assert "news" in gap.group and gap.to_ns and not gap.HasField("count")
    assert (next(events).entry.message.payload, writer.confirmed) == (b"meanwhile", 2)


def test_a_gap_after_the_last_entry_comes_before_the_end(stage, gateway):
    journal = serve(stage, "--group", "news")
    append(gateway, [b"before"])
    journal.kill()
    serve(stage, "--group", "news")
    events, _ = read(gateway)
    assert [event.WhichOneof("kind") for event in events] == ["entry", "gap", "caught_up"]


def test_a_cursor_passes_only_what_the_client_has_finished(journal, gateway):
    append(gateway, [b"a", b"b", b"c"])
    events, ready = read(gateway, cursor="risk")
    assert [next(events).entry.position for _ in range(3)] == [0, 1, 2]
    with fails("INVALID_ARGUMENT", "its next is 3"):
        finish(gateway, ready, 3)
    finish(gateway, ready, 0, save=True)
    events.cancel()
    assert info(gateway).cursors == {"risk": 1}

    events, ready = read(gateway, cursor="risk", from_end=True)
    assert [next(events).entry.position for _ in range(2)] == [1, 2]
    finish(gateway, ready, 2)
    assert [event.WhichOneof("kind") for event in events] == ["caught_up"]
    assert info(gateway).cursors == {"risk": 3}
    with fails("NOT_FOUND", "handle"):
        finish(gateway, ready, 2)
    assert gateway.RemoveCursor(nw.RemoveCursorRequest(journal="orders", cursor="risk")).was_there
    assert not info(gateway).cursors


def test_what_was_removed_is_told_until_the_client_finishes_past_it(stage, gateway):
    serve(stage, "--max-bytes", "32KiB")
    writer = Writer(gateway)
    for number in range(1, 9):
        writer.append(bytes(16 << 10))
        writer.wait(number)
    events, ready = read(gateway, position=0, cursor="late", follow=True)
    removed = next(events).removed
    assert removed.first == 0 and 0 < removed.next < 8
    finish(gateway, ready, 0, save=True)
    assert info(gateway).cursors == {"late": 1}
    writer.close()


def test_an_entry_that_the_client_cannot_take_is_left_out(journal, gateway):
    append(gateway, [bytes(5 * MIB), b"small"])
    assert [len(payload) for payload in payloads(gateway)] == [5 * MIB, 5]
    left_out, small, _ = read(gateway.connect(is_stock=True))[0]
    assert left_out.left_out.position == 0 and "--max-event" in left_out.left_out.text
    assert small.entry.position == 1


def test_a_full_disk_ends_a_stream_after_what_it_has_confirmed(journal, gateway):
    resource.prlimit(journal.child.pid, resource.RLIMIT_FSIZE, (8 * MIB, 8 * MIB))
    writer = Writer(gateway, writer="desk")
    writer.append(b"kept")
    writer.wait(1)
    writer.append(bytes(9 * MIB))
    writer.append(b"must not overtake")
    with fails("RESOURCE_EXHAUSTED", "from number 2 on"):
        writer.close()
    assert append(gateway, [b"later"], writer="desk") == 2
    assert payloads(gateway) == [b"kept", b"later"]


@pytest.mark.parametrize(
    ("bad", "code", "cause"),
    [
        (request(b"", number=3), "FAILED_PRECONDITION", "next is 2"),
        (request(b"", writer="other"), "INVALID_ARGUMENT", "first request"),
        (nw.AppendRequest(), "INVALID_ARGUMENT", "lack a message"),
        (request(bytes(17 * MIB)), "RESOURCE_EXHAUSTED", "too large"),
    ],
    ids=["hole", "writer", "empty", "large"],
)
def test_the_appends_before_a_bad_request_are_confirmed(journal, gateway, bad, code, cause):
    events = gateway.Append(iter([request(b"good"), bad]))
    assert [next(events).confirmed, next(events).confirmed] == [0, 1]
    with fails(code, cause):
        next(events)
    assert payloads(gateway) == [b"good"]


def test_a_journal_is_found_by_name_and_may_be_waited_for(stage):
    gateway = stage.gateway("--max-workers", "2")
    for attempt in [lambda: append(gateway, [b""]), lambda: read(gateway), lambda: info(gateway)]:
        with fails("NOT_FOUND", "orders"):
            attempt()
    waiting = gateway.Append(iter([request(b"early", wait=True)]))
    serve(stage)
    assert list(waiting)[-1].confirmed == 1
    with fails("INVALID_ARGUMENT", "cursor"):
        read(gateway, cursor="#own")
    _kept = [read(gateway, follow=True) for _ in range(2)]
    with fails("RESOURCE_EXHAUSTED", "--max-workers"):
        read(gateway)


def test_a_wait_for_a_journal_ends_with_its_rpc(stage, gateway):
    waiting = nw.ReadJournalRequest(journal="orders", cursor="given-up", wait=True)
    with fails("DEADLINE_EXCEEDED"):
        next(gateway.ReadJournal(waiting, timeout=0.2))
    serve(stage)
    assert append(gateway, [b""]) == 1 and not info(gateway).cursors


def test_a_frozen_journal_and_a_client_that_does_not_read_cost_little_memory(journal, gateway):
    count, before = 400, gateway.process.peak_memory_bytes()
    stalled, _ = read(gateway.connect(), follow=True)
    writer = Writer(gateway)
    journal.freeze()
    for _ in range(count):
        writer.append(bytes(256 << 10))
    # These calls give the gateway time to take all that it would.
    for _ in range(100):
        gateway.List(nw.ListRequest())
    journal.thaw()
    writer.close()
    assert gateway.process.peak_memory_bytes() - before < 50 * MIB
    assert next(stalled).HasField("caught_up")
    assert [next(stalled).entry.position for _ in range(count)] == list(range(count))


def test_a_shutdown_ends_both_kinds_of_stream(journal, gateway):
    writer, (events, _) = Writer(gateway), read(gateway, follow=True)
    gateway.process.child.terminate()
    for stream in [writer.events, events]:
        with fails("UNAVAILABLE", "shutting down"):
            list(stream)
    gateway.process.finish()
