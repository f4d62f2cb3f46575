"""Arrays, structs and calls between Python and Rust, C and C++, and our headers against NumPy's.

`ffi/tests/peers/arrays.rs` lists the calls that the peer in each language answers.
"""

import io
import json
import warnings

import nearwire
import numpy as np
import pytest

LONG = 30

POSITION = np.dtype([("x", "f4"), ("y", "f4")])
SAMPLE = np.dtype(
    [("is_valid", "?"), ("count", "i8"), ("position", POSITION), ("colour", "u2", 3)], align=True
)

DTYPES = [
    *np.typecodes["AllInteger"],
    *np.typecodes["AllFloat"],
    *["?", ">i8", ">c8", "M8[ns]", ">M8[25us]", "m8", "S5", "U3", ">U1", "V8", "V0"],
    SAMPLE,
    [],
    [("packed", "u1"), ("matrix", ">f8", (2, 3)), ("nothing", "f4", 0), ("text", "U0")],
    [("rows", ("i2", (2,)), (3,)), ("inner", [("deep", POSITION, 2)], (2,))],
    {"names": ["a", "b"], "formats": ["u1", "M8[s]"], "offsets": [3, 16], "itemsize": 40},
    [(("a title", "titled"), "f4"), ("it's", "u1"), ("\"'\\\n\0\x7f", "u1"), ("_hidden", "u1")],
    [("température", "f4")],
    [("温度 🌡\u200b\ud800", "f4")],
    [(f"column {number}", "u1") for number in range(5000)],
]
SHAPES = [(), (0,), (5,), (2, 0, 3), (2, 1, 3, 1, 2)]


def samples():
    """An array of each dtype in each shape, with random bytes."""
    random = np.random.default_rng(18)
    for dtype in map(np.dtype, DTYPES):
        for shape in SHAPES:
            yield np.ndarray(shape, dtype, random.bytes(int(np.prod(shape)) * dtype.itemsize))


def assert_same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.names is None:
        assert found.tobytes() == expected.tobytes()
    # A copy need not keep a struct's padding.
    for name in (expected.dtype.names or ())[:10]:
        assert_same(found[name], expected[name])


def saved(array, version=None):
    file = io.BytesIO()
    # NumPy warns of each version that its oldest releases cannot read.
    with warnings.catch_warnings(action="ignore"):
        np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.fixture
def worker():
    with nearwire.Worker() as worker:
        yield worker


@pytest.fixture
def rust_peer(worker, start_example):
    start_example("array-peer")
    return worker.wait_for("peer", LONG)


def check_numbers(worker, peer):
    matrix = worker.pool().empty((3, 5), "float32")
    matrix[:] = np.arange(15).reshape(3, 5)
    for sent in (matrix, matrix[::2, ::-1], np.asfortranarray(matrix)):
        assert_same(worker.call(peer, "transpose", arrays=[sent], timeout=LONG).arrays[0], sent.T)
    for dtype, name in (("f8", "float64"), (">f4", ">f4")):
        with pytest.raises(nearwire.Refused, match=f"{name} cannot be read as float32"):
            worker.call(peer, "transpose", arrays=[matrix.astype(dtype)], timeout=LONG)


def check_structs(worker, peer):
    declared = nearwire.Type("lab.Sample", SAMPLE)
    first = declared(True, 7, (0.5, -2), (1, 2, 3))
    sent = np.array([[(n % 2, n, (n, 2 * n), (n, 0, 9))] for n in range(4)], SAMPLE)
    reply = worker.call(peer, "shift", first, arrays=[sent], timeout=LONG)

    record, moved = reply.record, reply.arrays[0]
    assert reply.type == declared
    assert (record.count, record.position.tolist()) == (8, (1, -4))
    assert record.colour.tolist() == [1, 2, 3]
    assert (moved.shape, moved.dtype.names, moved.itemsize) == ((4, 1), SAMPLE.names, 32)
    assert moved["is_valid"].ravel().tolist() == [0, 1, 0, 1]
    assert moved["count"].ravel().tolist() == [1, 2, 3, 4]
    assert moved["position"].ravel().tolist() == [(n + 0.5, 2 * n - 2) for n in range(4)]
    assert_same(moved["colour"], sent["colour"])

    packed = np.zeros(1, [(name, SAMPLE[name]) for name in SAMPLE.names])
    with pytest.raises(nearwire.Refused, match="count.* at the offset 1 rather than 8"):
        worker.call(peer, "shift", first, arrays=[packed], timeout=LONG)
    other = nearwire.Type("lab.Sample", packed.dtype)
    with pytest.raises(nearwire.Refused, match="count.* at the offset 1 rather than 8"):
        worker.call(peer, "shift", other(), arrays=[sent], timeout=LONG)


def check_every_dtype(worker, peer):
    for sent in samples():
        assert_same(worker.call(peer, "copy", arrays=[sent], timeout=LONG).arrays[0], sent)


@pytest.mark.parametrize("language", ["rs", "c", "cpp"])
def test_numbers_structs_and_every_dtype_go_to_a_peer_and_back(
    language, worker, start, start_example, compile_c
):
    if language == "rs":
        start_example("array-peer")
    else:
        start(compile_c(f"ffi/tests/peers/arrays.{language}"))
    peer = worker.wait_for("peer", LONG)
    check_numbers(worker, peer)
    check_structs(worker, peer)
    check_every_dtype(worker, peer)


def test_what_numpy_saves_is_an_array_and_numpy_loads_an_array_s_blob(worker, rust_peer):
    for array in samples():
        reply = worker.call(rust_peer, "copy", blobs=[saved(array)], timeout=LONG)
        assert_same(np.load(io.BytesIO(reply.blobs[0]), max_header_size=1 << 20), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_a_file_is_read(version, worker, rust_peer):
    array = np.array([(1.5,), (2.5,)], [("température", "f4")])
    reply = worker.call(rust_peer, "copy", blobs=[saved(array, version)], timeout=LONG)
    assert_same(reply.arrays[0], array)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones((2, 3), order="F"), "Fortran order"),
        (np.array([None]), "Python objects"),
        (np.zeros(1, [("inner", "O")]), "Python objects"),
    ],
)
def test_a_file_that_cannot_be_read_in_place_is_refused(array, cause, worker, rust_peer):
    with pytest.raises(nearwire.Refused, match=cause):
        worker.call(rust_peer, "copy", blobs=[saved(array)], timeout=LONG)


def test_the_command_sends_and_saves_npy_files(worker, command, start_command, tmp_path):
    array = np.arange(24, dtype="i2").reshape(2, 3, 4)
    np.save(tmp_path / "sent.npy", array)
    command("send", str(worker.reference), "", "--blob", tmp_path / "sent.npy")
    assert_same(worker.recv(LONG).arrays[0], array)

    sink = start_command("recv", "sink", "--count=1", "--json", "--save-blobs", tmp_path)
    worker.send("sink", "", arrays=[array])
    [blob] = json.loads(sink.stdout.readline())["blobs"]
    assert (blob["shape"], blob["dtype"]) == ([2, 3, 4], "int16")
    assert_same(np.load(blob["path"]), array)


def test_a_rust_actor_answers_a_call_in_cbor(worker, start_example):
    start_example("service", "divider")
    divider = worker.wait_for("divider", LONG)
    assert worker.call(divider, "", nearwire.cbor((12, 4)), timeout=LONG).cbor() == 3
    with pytest.raises(nearwire.Refused):
        worker.call(divider, "", nearwire.cbor("twelve"), timeout=LONG)
    with pytest.raises(nearwire.Unanswered):
        worker.call(divider, "", nearwire.cbor((12, 0)), timeout=LONG)
