"""Arrays and blobs."""

import array as plain_array
import fcntl
import gc
import os
import threading

import nearwire
import numpy as np
import pytest


@pytest.fixture
def worker():
    with nearwire.Worker() as worker:
        yield worker


def pass_on(worker, **attached):
    worker.send(worker.reference, "data", **attached)
    return worker.recv(timeout=30)


def is_same_memory(worker, one, other):
    """Whether two arrays travel as one range of one segment."""
    blobs = pass_on(worker, arrays=[one, other]).blobs
    places = [(os.fstat(blob.fileno()).st_ino, blob.offset) for blob in blobs]
    return places[0] == places[1]


def test_a_pools_array_reaches_another_process_read_only_with_its_shape(spawn):
    with nearwire.Worker("viewer") as viewer:
        sender = spawn("""
            import nearwire
            worker = nearwire.Worker()
            frame = worker.pool().empty((1080, 1920, 3), "uint8")
            frame[...] = (1, 2, 3)
            worker.send("viewer", "frame", arrays=[frame])
            print(frame.flags.writeable)
        """)
        [image] = viewer.recv(timeout=30).arrays
    assert (sender.stdout.readline(), sender.wait()) == ("False\n", 0)
    corner = image[-1, -2:]
    assert (image.shape, image.dtype, image.flags.writeable) == ((1080, 1920, 3), "uint8", False)
    with pytest.raises(ValueError, match="WRITEABLE"):
        image.setflags(write=True)
    del image, viewer
    gc.collect()
    assert corner.tolist() == [[1, 2, 3], [1, 2, 3]]


def test_a_pools_array_and_a_received_one_are_sent_with_no_copy(worker):
    frame = worker.pool().zeros(1000, "f4")
    [received] = pass_on(worker, arrays=[frame]).arrays
    assert is_same_memory(worker, frame, received)
    assert not is_same_memory(worker, frame, frame.copy())
    with pytest.raises(ValueError, match="WRITEABLE"):
        frame.setflags(write=True)


def test_a_view_that_could_still_write_does_not_change_what_was_sent(worker):
    frame = worker.pool().zeros((4, 4), "i4")
    row = frame[0]
    [received] = pass_on(worker, arrays=[frame]).arrays
    row[:] = 7
    assert not frame.flags.writeable
    assert not received.any()


def test_a_held_view_keeps_its_memory_from_being_reused(worker):
    pool = worker.pool()
    view = pass_on(worker, arrays=[pool.array(np.arange(1000))]).arrays[0][10:20]
    for _ in range(100):
        pass_on(worker, arrays=[pool.zeros(1000, int)])
    assert view.tolist() == list(range(10, 20))


NESTED = np.dtype([("größe", "<u2"), ("at", [("x", ">f4", (2, 3))]), ("it's", "S3")], align=True)
GRID = np.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "source",
    [
        GRID,
        GRID[::-1, 1:, ::2],
        GRID.T,
        np.broadcast_to(GRID[0, 0], (5, 4)),
        np.empty((0, 3), "f4"),
        np.array(2.5),
        np.float32(1.5),
        np.array([True, False]),
        np.array([1 + 2j], "c8"),
        np.array([1.5], "f2"),
        np.array([1, 2], ">i4"),
        np.array(["é", "word"]),
        np.array(["2027-01-02"], "M8[ns]"),
        np.ones(3, NESTED),
        np.ones(3, NESTED)[["it's", "größe"]],
        np.ones(3, NESTED).view(np.recarray),
        np.empty(3, []),
    ],
    ids=lambda source: f"{source.dtype.str}{source.shape}",
)
def test_any_other_array_is_copied_and_arrives_equal(worker, source):
    [received] = pass_on(worker, arrays=[source]).arrays
    assert (received.shape, received.dtype.names) == (source.shape, source.dtype.names)
    assert source.dtype.names or received.dtype == source.dtype
    assert np.array_equal(received, source)
    assert GRID.flags.writeable


@pytest.mark.parametrize("code", "?bBhHiIlLqQefdg")
@pytest.mark.parametrize("order", "CF")
def test_each_kind_of_number_arrives_in_its_own_dtype(worker, code, order):
    source = GRID.astype(code, order)
    [received] = pass_on(worker, arrays=[source]).arrays
    assert received.dtype == source.dtype
    assert np.array_equal(received, source)


def test_parts_and_reshapes_of_a_pools_array_arrive_as_they_look(worker):
    frame = worker.pool().array(np.arange(16).reshape(4, 4))
    parts = [frame[1:], frame.T, frame.reshape(16), frame.view("f8"), frame[::-1]]
    for part, received in zip(parts, pass_on(worker, arrays=parts).arrays, strict=True):
        assert received.dtype == part.dtype
        assert np.array_equal(received, part)


@pytest.mark.parametrize("shape", [3, [2, 3], (), (0, 2), np.int64(4), np.array([2, 2])])
@pytest.mark.parametrize("dtype", [None, "U", ("f4", (2,)), NESTED])
def test_empty_takes_what_numpys_does(worker, shape, dtype):
    expected, made = np.empty(shape, dtype), worker.pool().empty(shape, dtype)
    assert (made.shape, made.dtype, made.flags.writeable) == (expected.shape, expected.dtype, True)


def test_objects_are_refused_in_every_place(worker):
    objects = np.array([{}, 1])
    for attached in ({"arrays": [objects]}, {"blobs": [objects]}, {"payload": objects}):
        with pytest.raises(TypeError, match="nearwire.pickled"):
            worker.send(worker.reference, "data", **attached)
    for dtype in (object, [("name", "O")], np.dtypes.StringDType()):
        with pytest.raises(TypeError, match="nearwire.pickled"):
            worker.pool().empty(1, dtype)
    with pytest.raises(TypeError, match="its mask"):
        worker.send(worker.reference, "data", arrays=[np.ma.masked_equal([1, 2], 1)])
    for no_list in (GRID, {"grid": GRID}):
        with pytest.raises(TypeError, match=r"arrays=\[...\]"):
            worker.send(worker.reference, "data", arrays=no_list)
    assert worker.try_recv() is None


def test_a_saved_file_is_an_array_unless_it_holds_objects(worker, tmp_path):
    np.save(tmp_path / "grid.npy", GRID)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    message = pass_on(worker, blobs=[nearwire.Blob.from_file(tmp_path / "grid.npy")])
    assert np.array_equal(message.arrays[0], GRID)
    message = pass_on(worker, blobs=[nearwire.Blob.from_file(tmp_path / "objects.npy")])
    with pytest.raises(nearwire.Invalid, match="object"):
        _ = message.arrays


def test_impossible_sizes_are_refused_at_once(worker):
    with pytest.raises(ValueError, match="cannot be -1"):
        worker.pool().empty((2, -1))
    with pytest.raises(nearwire.Full, match="budget"):
        worker.pool().allocate(1 << 46)
    with pytest.raises(nearwire.Error):
        worker.pool().empty((1 << 40, 1 << 40))


def test_buffers_and_dlpack_go_in_and_come_out(worker):
    class Tensor:
        def __dlpack__(self, **options):
            return GRID.__dlpack__(**options)

        def __dlpack_device__(self):
            return GRID.__dlpack_device__()

    message = pass_on(worker, blobs=[b"raw"], arrays=[Tensor(), plain_array.array("d", [1.5])])
    grid, doubles = message.arrays
    assert np.array_equal(np.from_dlpack(grid), GRID)
    assert (memoryview(doubles).tolist(), memoryview(doubles).readonly) == ([1.5], True)
    assert (len(message.blobs), bytes(message.blobs[0])) == (3, b"raw")
    assert np.from_dlpack(message.blobs[0]).tolist() == list(b"raw")
    assert np.array_equal(message.blobs[1].array(), GRID)


def test_a_blob_is_writable_until_it_is_sent(worker):
    blob = worker.pool().allocate(5)
    memoryview(blob)[:] = b"hello"
    assert repr(blob) == "<nearwire.Blob of 5 bytes, writable>"
    [received] = pass_on(worker, blobs=[blob]).blobs
    assert (bytes(received), received.offset) == (b"hello", blob.offset)
    assert bytes(received.slice(1, 3)) == b"el"
    assert sum(received.pages().bytes_by_node.values()) > 0
    with pytest.raises(TypeError, match="read-only"):
        memoryview(blob)[0] = 0


def test_a_blob_with_a_writable_view_is_copied(worker):
    blob = worker.pool().allocate(5)
    view = memoryview(blob)
    view[:] = b"hello"
    [received] = pass_on(worker, blobs=[blob]).blobs
    view[:] = b"later"
    assert bytes(received) == b"hello"
    with pytest.raises(nearwire.Invalid, match="writable view"):
        blob.freeze()


def test_a_sealed_memfd_is_a_blob(worker):
    descriptor = os.memfd_create("data", os.MFD_ALLOW_SEALING)
    os.write(descriptor, b"sealed")
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE)
    blob = nearwire.Blob.from_descriptor(descriptor)
    os.close(descriptor)
    assert bytes(pass_on(worker, blobs=[blob]).blobs[0]) == b"sealed"
    with pytest.raises(OSError, match="Bad file descriptor"):
        nearwire.Blob.from_descriptor(-1)
    with pytest.raises(FileNotFoundError, match="missing.npy"):
        nearwire.Blob.from_file("missing.npy")


def test_a_close_ends_a_pools_wait_for_the_budget(worker):
    worker.domain.set_blob_budget(1 << 20)
    pool = worker.pool()
    held = pool.allocate(1 << 20)
    threading.Timer(0.01, worker.close).start()
    with pytest.raises(nearwire.Closed):
        pool.allocate(len(held))
