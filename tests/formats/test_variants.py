import pickle
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import interop
from interop import InteropError
from interop.formats import (
    FormatError,
    Optional,
    TensorList,
    Variant,
    decode_variant,
    encode_variant,
    from_tensor_proto,
    register_variant,
    to_tensor_proto,
)
from tests.formats.support import described, variant_proto, varint

ONE = [np.float32(1)]


@dataclass
class Labelled:
    label: str
    values: object


class Impostor:
    pass


register_variant(
    "tests.Labelled",
    Labelled,
    encode=lambda obj: (obj.label.encode(), [obj.values]),
    decode=lambda metadata, tensors: Labelled(metadata.decode(), *tensors),
)
register_variant("tests.Impostor", Impostor, encode=lambda obj: b"", decode=lambda *parts: 1)


def round_trip(values, **options):
    encoded = to_tensor_proto(interop.asarray(values, dtype="variant"))
    return from_tensor_proto(encoded, **options).tolist()


def test_a_registered_type_round_trips():
    [[back], [unset]] = round_trip([[Labelled("é", np.arange(3))], [None]])
    assert (type(back), back.label, back.values.tolist(), unset) == (Labelled, "é", [0, 1, 2], None)


def test_an_unknown_type_stays_opaque_on_request():
    inner = interop.asarray([Variant("their.Inner", b"\0\xff"), 3], dtype="variant")
    outer = Variant("their.Outer", b"meta", [inner])
    with pytest.raises(FormatError, match=r"their\.Outer.*register_variant.*keep_unknown"):
        round_trip(outer)
    back = round_trip(outer, keep_unknown=True)
    assert (back.type_name, back.metadata) == ("their.Outer", b"meta")
    assert described(back.tensors[0]) == described(inner)
    assert back.tensors[0].tolist()[1] == 3


def test_a_type_name_is_never_imported_and_metadata_never_unpickled():
    payload = pickle.dumps(Labelled("x", 1))
    back = from_tensor_proto(variant_proto("this.s", payload), keep_unknown=True).tolist()
    assert back.metadata == payload
    assert "this" not in sys.modules


def test_scalars_keep_their_type_and_bits():
    values = [True, -(2**31), np.float32(-0.0), 1e-310]
    assert list(map(repr, round_trip(values))) == list(map(repr, values))
    assert [encode_variant(v).type_name for v in values] == ["bool", "int", "float", "double"]


@pytest.mark.parametrize("pattern", ["", "x", "_", "__x", "x__", "_x_xx_", "xx_x"])
def test_a_tensor_list_keeps_its_holes(pattern):
    expected = [None if mark == "_" else index for index, mark in enumerate(pattern)]
    back = round_trip(TensorList([v if v is None else np.int8(v) for v in expected]))
    assert [e if e is None else e.tolist() for e in back.elements] == expected


def test_a_tensor_list_takes_numpys_integers():
    back = round_trip(TensorList(element_shape=(np.int32(3), None), max_elements=np.int64(5)))
    assert (back.element_shape, back.max_elements) == ((3, None), 5)


def test_what_convert_has_walked_into_is_written_or_refused():
    opaque = interop.convert(Variant("their.Own", b"", [np.arange(2)]), "numpy")
    assert round_trip(opaque, keep_unknown=True).tensors[0].tolist() == [0, 1]
    assert round_trip(interop.convert(TensorList(ONE), "numpy")).elements[0].tolist() == 1
    with pytest.raises(InteropError, match="one dtype"):
        to_tensor_proto(
            interop.asarray(
                interop.convert(TensorList(ONE), "numpy", dtype="float16"), dtype="variant"
            )
        )


def list_variant(*numbers, shape=b"", tensors=ONE):
    return Variant("tensorflow::TensorList", b"".join(map(varint, numbers)) + shape, tensors)


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        (list_variant(2**60), "truncated"),
        (list_variant(1, 2, 1, -1), "past the list's end"),
        (list_variant(2, 1, 1, 1, -1), "out of order"),
        (list_variant(0, 3, -1), "one dtype"),
        (list_variant(0, 77, -1), "dtype number 77"),
        (list_variant(0, 1, -2), "max_elements"),
        (list_variant(0, 1, -1, shape=b"\x12"), "element shape"),
        (list_variant(0, 1, -1, shape=b"\x12\0\x18\1"), "unknown rank"),
        (Variant("tensorflow::data::Optional", b"\2"), "0 or 1"),
        (Variant("tensorflow::data::Optional", b"\0", ONE), "no value"),
        (Variant("tensorflow::Tensor"), "one tensor"),
        (Variant("int", b"abc"), "one int32"),
        (Variant("bool", b"\2"), "one bool"),
        (Variant("tests.Labelled", b"\xff", ONE), "tests.Labelled.*utf-8"),
        (Variant("tests.Impostor"), "gave an int, not an instance of Impostor"),
    ],
)
def test_a_decoder_refuses_with_its_cause(variant, cause):
    with pytest.raises(FormatError, match=cause):
        decode_variant(variant)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: round_trip(object()), "no variant encoder.*register_variant"),
        (lambda: round_trip(2**31), "int32"),
        (lambda: round_trip(Impostor()), r"must give \(metadata, tensors\)"),
        (lambda: Variant("t", "text"), "must be bytes"),
        (lambda: Variant("t", b"", np.zeros(2)), "list of tensors"),
        (lambda: Optional([1]), "not a tensor"),
        (lambda: TensorList(element_shape=(-1,)), "None if unknown"),
        (lambda: register_variant("", set, encode=id, decode=id), "empty type name"),
        (lambda: register_variant("int", set, encode=id, decode=id), "already registered"),
        (lambda: register_variant("new", Labelled, encode=id, decode=id), "already registered"),
    ],
)
def test_misuse_is_refused(call, cause):
    with pytest.raises(InteropError, match=cause):
        call()
