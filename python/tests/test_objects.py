"""Records, pickles and CBOR."""

import dataclasses
import enum
import pickle
import struct

import nearwire
import numpy as np
import pytest

Quote = nearwire.Type("market.Quote", [("bid", "f8"), ("ask", "f8"), ("sizes", "u4", 2)])


@pytest.fixture
def echo():
    with nearwire.Worker() as worker:

        def echo(payload, **options):
            worker.send(worker.reference, "data", payload, **options)
            return worker.recv(timeout=30)

        echo.worker = worker
        yield echo


def test_a_record_arrives_with_its_fields_and_no_declaration(echo):
    message = echo(Quote(227.5, ask=227.75, sizes=(3, 5)))
    record = message.record
    assert (record.bid, record["ask"], record.sizes.tolist()) == (227.5, 227.75, [3, 5])
    assert (message.type, message.type.name, message.type.size) == (Quote, "market.Quote", 24)
    assert echo(record).type == Quote
    assert echo(np.zeros(3, Quote.dtype)[1]).type == Quote
    assert echo(struct.pack("ddII", 1, 2, 3, 4), type=Quote).record.ask == 2
    assert pickle.loads(pickle.dumps(Quote)) == Quote


def test_a_reader_may_have_only_the_first_fields(echo):
    message = echo(Quote(bid=1, ask=2))
    assert message.read(nearwire.Type("market.Quote", [("bid", "f8")])).item() == (1.0,)
    with pytest.raises(nearwire.WrongType, match='"bid" in place of "ask"'):
        message.read(nearwire.Type("market.Quote", [("ask", "f8")]))
    with pytest.raises(nearwire.WrongType, match="no type"):
        _ = echo(b"bare").record
    with pytest.raises(nearwire.WrongType, match="market.Quote"):
        echo(b"short", type=Quote)


def test_the_declaring_dtype_keeps_its_text_and_its_dimensions(echo):
    fields = [("symbol", "S8"), ("live", "?"), ("cells", "f4", (2, 2)), ("at", [("x", "i2")], 2)]
    Row = nearwire.Type("Row", np.dtype(fields, align=True))
    message = echo(Row(symbol="AAPL", live=True, cells=np.eye(2)))
    assert (message.read(Row).symbol, message.read(Row).cells.shape) == (b"AAPL", (2, 2))
    assert bytes(message.record.symbol) == b"AAPL\0\0\0\0"
    assert message.record.cells.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "dtype", ["f8", [("a", ">i4")], [("a", "f2")], [("a", "O")], [("a", "U1")]]
)
def test_a_dtype_that_other_languages_cannot_read_declares_nothing(dtype):
    with pytest.raises(TypeError, match="structured dtype|the field 'a'"):
        nearwire.Type("Bad", dtype)


def test_a_record_takes_only_its_own_fields():
    for values, fields in [((1, 2, 3, 4), {}), ((1,), {"bid": 2}), ((), {"price": 1})]:
        with pytest.raises(TypeError, match="market.Quote"):
            Quote(*values, **fields)


def test_a_foreign_schema_is_carried(echo):
    note = nearwire.Type.with_schema("Note", "jsonschema", b'{"type": "string"}')
    declared = echo('"halted"', type=note).type
    assert (declared.encoding, declared.schema, declared.size) == (note.encoding, note.schema, None)


def test_a_pickles_arrays_travel_as_blobs_and_a_pools_with_no_copy(echo):
    pooled = echo.worker.pool().array(np.arange(100_000))
    message = echo(nearwire.pickled({"pooled": pooled, "plain": np.eye(300).T, "name": "x"}))
    assert len(message.payload) < 1000
    assert not pooled.flags.writeable
    value = message.unpickle()
    assert np.array_equal(value["pooled"], pooled)
    assert np.array_equal(value["plain"], np.eye(300))
    assert not value["plain"].flags.writeable
    assert message.blobs[0].offset == echo(nearwire.pickled(pooled)).blobs[0].offset


def test_nothing_is_unpickled_unless_both_ends_ask(echo):
    message = echo(nearwire.pickled([1]))
    with pytest.raises(nearwire.WrongType, match="not sent by nearwire.pickled"):
        echo(message.payload).unpickle()
    with pytest.raises(TypeError, match="nearwire.pickled"):
        echo({"an": "object"})
    with pytest.raises(TypeError, match="put the arrays in the object"):
        echo(nearwire.pickled(1), blobs=[b"extra"])


def test_receiving_and_showing_a_pickle_runs_none_of_it(echo, capsys):
    class Loud:
        def __reduce__(self):
            return print, ("unpickled",)

    message = echo(nearwire.pickled(Loud()))
    assert (message.arrays, message.blobs, message.type.encoding) == ((), (), "pickle")
    assert "Message" in repr(message)
    assert capsys.readouterr().out == ""
    message.unpickle()
    assert capsys.readouterr().out == "unpickled\n"


def test_cbor_has_the_shapes_that_serde_reads(echo):
    class Side(enum.Enum):
        Buy = 1

    @dataclasses.dataclass
    class Order:
        side: Side
        sizes: tuple

    plain = [None, True, -1, 2**64, -(2**100), 1.5, "é", b"\0", {"a": [], (1, 2): {}}]
    assert echo(nearwire.cbor(plain)).cbor() == plain
    order = Order(Side.Buy, (np.int32(1), np.arange(2), np.float64(0.5)))
    assert echo(nearwire.cbor(order)).cbor() == {"side": "Buy", "sizes": [1, [0, 1], 0.5]}
    assert nearwire.cbor({"a": [1, 2]}).payload == bytes.fromhex("a16161820102")


def test_what_cbor_cannot_take_is_refused(echo):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(nearwire.Invalid, match="nested"):
        nearwire.cbor(cycle)
    with pytest.raises(TypeError, match="cannot encode a object"):
        nearwire.cbor(object())
    for payload in (b"", b"\x01\x02", b"\x81" * 10_000, b"\x5b" + b"\xff" * 8):
        with pytest.raises(nearwire.Invalid, match="not CBOR"):
            echo(payload).cbor()
