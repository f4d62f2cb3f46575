"""`graph` through Graphviz, and `metrics` through Prometheus's own parser."""

import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from xml.etree import ElementTree

import pytest
from conftest import LONG, eventually
from prometheus_client.parser import text_string_to_metric_families

SOURCE = 'a"]; evil [label="\\N\\'
SINK = 'b\n\x1b[31m<i>&amp;{x="1"} 2\r\u202eé'


def test_graphviz_draws_names_as_text_within_host_node_and_process(stage):
    sink = stage.jam(SOURCE, SINK)
    dot = subprocess.run(
        ["dot", "-Tsvg"], input=stage.run("graph").stdout, capture_output=True, check=True
    )
    assert dot.stderr == b""
    texts = {"cluster": [], "node": [], "edge": []}
    for group in ElementTree.fromstring(dot.stdout).iterfind(".//{*}g"):
        texts.get(group.get("class"), []).append(group.find("{*}text"))
    clusters, nodes, edges = ([text.text for text in found] for found in texts.values())
    shown = 'b\\n\\u{1b}[31m<i>&amp;{x="1"} 2\\r\\u{202e}é'
    assert sorted(nodes) == [f"{SOURCE}@local", f"{shown}@local"]
    assert clusters[0].startswith("host ") and clusters[1].startswith("node ")
    assert f"nearwire[{sink.pid}]" in clusters
    assert len(edges) == 2 and "waits for room" in edges


def parse(text):
    families = list(text_string_to_metric_families(text.decode()))
    assert all(family.type in ("counter", "gauge", "summary") for family in families)
    samples = [sample for family in families for sample in family.samples]
    return lambda name, **labels: [
        sample.value
        for sample in samples
        if sample.name == f"nearwire_{name}" and labels.items() <= sample.labels.items()
    ]


def test_metrics_keep_names_whole_and_say_who_is_stopped(stage):
    sink = stage.jam(SOURCE, SINK)
    source, receiver = f"{SOURCE}@local", f"{SINK}@local"
    assert parse(stage.run("metrics").stdout)("process_up") == [1, 1]
    sink.send_signal(signal.SIGSTOP)
    eventually(lambda: b"stopped" in stage.run("ls").stdout)
    eventually(lambda: parse(stage.run("metrics").stdout)("alarm_raised", origin=source))

    values = parse(stage.run("metrics").stdout)
    [sent] = values("worker_sent_messages_total", worker=source)
    assert sent > 100 and values("link_bytes_total", to=receiver) == [999 * sent]
    assert values("worker_queued_messages", worker=receiver)[0] > 100
    assert values("worker_waiting", worker=source, cause="room", on=receiver) == [1]
    assert values("worker_throttled_seconds_total", worker=source)[0] > 0
    assert values("process_up", pid=str(sink.pid)) == [0]
    assert values("worker_received_messages_total", worker=receiver) == []


def test_graph_and_metrics_show_groups_with_their_names_as_text(stage):
    subscriber = stage.start("sub", SOURCE)
    publishers = [stage.spawn("pub", it, "--lines", stdin=subprocess.PIPE) for it in (SOURCE, SINK)]
    for publisher in publishers:
        publisher.stdin.write(b"one\ntwo\n")
        publisher.stdin.flush()
    eventually(lambda: parse(stage.run("metrics").stdout)("group_messages_total") == [2, 2])
    values = parse(stage.run("metrics").stdout)
    watched, unwatched = f"{SOURCE}@local", f"{SINK}@local"
    assert values("group_subscribers", group=watched) == [1]
    assert values("group_subscribers", group=unwatched) == [0]
    unnamed = f"nearwire[{publishers[1].pid}]#1"
    assert values("group_bytes_total", group=unwatched, publisher=unnamed) == [6]
    assert values("link_messages_total", to=f"nearwire[{subscriber.pid}]#1") == [2]

    dot = subprocess.run(
        ["dot", "-Tsvg"], input=stage.run("graph").stdout, capture_output=True, check=True
    )
    assert dot.stderr == b""
    texts = [text.text for text in ElementTree.fromstring(dot.stdout).iterfind(".//{*}text")]
    assert watched in texts and unnamed in texts
    assert (texts.count("2 published"), texts.count("2 sent")) == (2, 1)


def test_metrics_show_a_journal_and_each_cursors_lag_until_that_is_removed(stage):
    stage.start("journal", "serve", SOURCE, stage.folder / "journal")
    for text in "abc":
        stage.run("journal", "append", SOURCE, text)
    stage.run("journal", "read", SOURCE, "--cursor", SINK, "--count", "1")
    values = parse(stage.run("metrics").stdout)
    assert values("journal_next_position", journal=f"{SOURCE}@local") == [3]
    assert values("journal_cursor_lag_messages", cursor=SINK) == [2]
    stage.run("journal", "remove-cursor", SOURCE, SINK)
    assert parse(stage.run("metrics").stdout)("journal_cursor_lag_messages") == []


def test_metrics_measure_delays_only_when_asked(stage):
    stage.chatter("feed", SINK)
    assert b"delay" not in stage.run("metrics").stdout

    def measured():
        values = parse(stage.run("metrics", "--delays").stdout)
        return values if values("link_delay_seconds_count", to=f"{SINK}@local") else None

    quantiles = eventually(measured)("link_delay_seconds", to=f"{SINK}@local")
    assert len(quantiles) == 5 and quantiles == sorted(quantiles)
    assert 0 < quantiles[0] < LONG


def test_served_metrics_are_fresh_at_each_scrape(stage):
    server = stage.start("metrics", "--listen", "127.0.0.1:0")
    url, address = re.search(r"(http://(\S+)/metrics)", server.ready).groups()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def received():
        with opener.open(url, timeout=LONG) as response:
            assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
            return parse(response.read())("worker_received_messages_total", worker="sink@local")

    assert received() == []
    stage.start("recv", "sink")
    stage.run("send", "sink", "--lines", input=b"1\n2\n3\n")
    eventually(lambda: received() == [3])
    with pytest.raises(urllib.error.HTTPError, match="404"):
        opener.open(f"{url}/other", timeout=LONG)
    host, port = address.split(":")
    with (
        socket.create_connection((host, port), LONG),
        socket.create_connection((host, port)) as odd,
    ):
        odd.sendall(b"POST /metrics HTTP/1.1\r\nContent-Length: 1000000000000000\r\n\r\n")
        assert odd.recv(12) == b"HTTP/1.1 405"
        assert received() == [3]
    second = stage.run("metrics", "--listen", address, check=False)
    assert second.returncode == 1 and b"in use" in second.stderr
