"""Sharing, bad input and limits."""

import tracemalloc

import numpy as np
import pytest

import interop
from interop import InteropError, formats
from interop.formats import FormatError, LimitError, Limits, from_tensor_proto, to_tensor_proto
from tests.formats.support import ENCODINGS, field, proto, variant_proto, varint
from tests.support import run_script

OPTIONAL = "tensorflow::data::Optional"


def peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_content_is_a_view_that_keeps_its_bytes_and_their_permissions():
    buffer = to_tensor_proto(np.arange(100, dtype=np.float32))
    tensor = from_tensor_proto(buffer)
    assert tensor.data_ptr == buffer.ptr + buffer.nbytes - 400
    assert tensor.is_aligned() and not tensor.readonly
    frozen = from_tensor_proto(bytes(buffer))
    growable = bytearray(buffer)
    pinned = from_tensor_proto(growable)
    del buffer
    assert frozen.readonly
    with pytest.raises(BufferError):
        growable.clear()
    assert tensor.tolist() == frozen.tolist() == pinned.tolist() == list(range(100))


def test_encoding_takes_one_copy_and_decoding_none():
    array = np.ones((1024, 1024), ">f4").T
    assert array.nbytes < peak_bytes(lambda: to_tensor_proto(array)) < 1.02 * array.nbytes
    data = bytes(to_tensor_proto(array))
    assert peak_bytes(lambda: from_tensor_proto(data)) < 0.02 * array.nbytes


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (proto("int8", [1], field(4, b"\1"), field(4, b"\2")), [2]),
        (proto("int8", [1], field(4, b"\1"), field(4, b""), field(7, 3)), [3]),
        (field(4, b"\1\2") + proto("int8", [1], field(2, field(2, field(1, 2)))), [[1, 2]]),
        (field(1, 6) + field(2, field(3, 1)) + field(7, 5), 5),
        (proto("int8", [1], field(4, 9), field(7, 3)), [3]),
        (proto("string", [3], field(8, b"a"), field(3, 1), field(8, b"b")), [b"a", b"b", b"b"]),
        (proto("string", [1], b"\xa3\x06", field(8, b"x"), b"\xa4\x06", field(8, b"a")), [b"a"]),
    ],
)
def test_protobufs_own_rules(data, expected):
    assert from_tensor_proto(data).tolist() == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no dtype"),
        (field(1, 34), "dtype number 34"),
        (field(1, 101), "dtype number 101"),
        (b"\x08", "truncated inside a varint"),
        (b"\x08" + b"\xff" * 10 + b"\1", "longer than 10 bytes"),
        (proto("int8", [9], b"\x22\x09abc"), "truncated: 9 are needed"),
        (proto("int8", [1], b"\x22" + varint(2**40)), "32 bits"),
        (proto("int8", [1], b"\0\0"), "field 0"),
        (proto("int8", [1], b"\x0f"), "wire type 7"),
        (proto("int8", [1], b"\x1b" * 101), "groups nest"),
        (proto("int8", [1], field(5, b"abc")), "values are not valid protobuf"),
        (field(1, 1) + field(2, b"\x12\x05"), "shape are not valid protobuf"),
        (proto("int8", [1] * 65), "65 axes"),
        (field(1, 1) + field(2, b"\x12\0" * 2**20), "over 1 MiB"),
        (proto("int32", [0, 2**62]), "overflows"),
        (proto("int8", [2**40], field(4, b"a")), "but there are 1"),
        (proto("string", [3], field(4, b"\0\0")), "cannot hold the lengths"),
        (proto("string", [1], field(4, b"\x7fa")), "add up to more"),
        (proto("resource", [], field(14, field(3, b"\xff"))), "resource handle"),
        (proto("resource", [], field(14, field(6, field(1, 99)))), "dtype number 99"),
        (proto("int8", [], field(15, field(3, b"\x08"))), "unused variant"),
        (proto("resource", [], field(14, b""), field(14, b"\x08")), "unused resource"),
        (variant_proto("", b"x"), "no type name"),
        (variant_proto(OPTIONAL, b"\1", [b""]), "no dtype"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bytes_name_their_cause(data, cause):
    with pytest.raises(FormatError, match=cause):
        from_tensor_proto(data)


def test_a_cut_inside_the_last_field_is_always_noticed():
    for name, data, _ in ENCODINGS:
        if name.startswith(("dense", "variant", "resource")):
            with pytest.raises(FormatError, match="truncated"):
                from_tensor_proto(data[:-1])


@pytest.mark.parametrize(
    "data", [None, "text", [1], np.zeros(2), np.array([b"a"]), memoryview(b"abcd")[::2]]
)
def test_only_bytes_are_decoded(data):
    with pytest.raises(TypeError, match="expected") as caught:
        from_tensor_proto(data)
    assert isinstance(caught.value, InteropError)


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        (proto("float32", [2**40]), "max_bytes"),
        (proto("int8", [2**32 + 1], field(7, 1)), "max_bytes"),
        (proto("string", [2**25], field(8, b"x" * 200)), "max_bytes"),
        (proto("string", [2**26 + 1]), "max_elements"),
        (proto("variant", [2**40]), "max_elements"),
        (proto("resource", [2**40]), "max_elements"),
    ],
    ids=range(6),
)
def test_a_few_bytes_cannot_ask_for_much_memory(data, limit):
    def decode():
        with pytest.raises(LimitError, match=limit):
            from_tensor_proto(data)

    assert peak_bytes(decode) < 100_000


def test_limits_are_exact_and_span_nested_tensors():
    data = variant_proto(OPTIONAL, b"\1", [proto("int8", [10_000])] * 3)
    assert from_tensor_proto(data, limits=Limits(max_bytes=35_000, max_elements=4)).size == 1
    for limits in (Limits(max_bytes=29_000), Limits(max_elements=3), Limits(max_depth=0)):
        with pytest.raises(LimitError):
            from_tensor_proto(data, limits=limits)
    assert from_tensor_proto(proto("int16", [5]), limits=Limits(max_bytes=10)).size == 5
    with pytest.raises(LimitError):
        from_tensor_proto(proto("int16", [5]), limits=Limits(max_bytes=9))
    with pytest.raises(InteropError, match="max_bytes"):
        Limits(max_bytes=-1)


def nested(depth, nbytes=0):
    data = proto("int8", [nbytes], field(4, bytes(nbytes)))
    for _ in range(depth):
        data = variant_proto(OPTIONAL, b"\1", [data])
    return data


def test_nesting_copies_the_values_once():
    data = nested(32, 100_000)
    assert peak_bytes(lambda: from_tensor_proto(data)) < 3 * len(data)


def test_nesting_is_limited_both_ways():
    to_tensor_proto(from_tensor_proto(nested(64)))
    with pytest.raises(LimitError, match="max_depth"):
        from_tensor_proto(nested(65))
    deeper = from_tensor_proto(nested(65), limits=Limits(max_depth=65))
    with pytest.raises(LimitError, match="max_depth"):
        to_tensor_proto(deeper)
    with pytest.raises(LimitError, match="recursion limit"):
        from_tensor_proto(nested(2000), limits=Limits(max_depth=2000))
    cycle = interop.zeros((), "variant")
    interop.copy(cycle, interop.asarray(formats.Optional([cycle]), dtype="variant"))
    with pytest.raises(LimitError, match="max_depth"):
        to_tensor_proto(cycle)


@pytest.mark.parametrize(
    ("element", "count"),
    [
        (interop.zeros((), "int8"), 2**31 - 4),
        (interop.zeros((), "string"), 2**40),
        (interop.zeros((), "variant"), 2**40),
        (interop.asarray(b"x" * 2**20, dtype="string"), 2**11),
    ],
    ids=range(4),
)
def test_writing_past_2_gib_is_refused_before_allocating(element, count):
    def encode():
        with pytest.raises(LimitError, match="2 GiB"):
            to_tensor_proto(element.broadcast_to((count,)))

    assert peak_bytes(encode) < 100_000


def test_what_tensorflow_lacks_is_refused():
    with pytest.raises(InteropError, match="TfDataType has no float8_e3m4"):
        to_tensor_proto(interop.zeros(1, "float8_e3m4"))
    with pytest.raises(FormatError, match="hash_code=-1"):
        to_tensor_proto(interop.asarray(formats.ResourceHandle(hash_code=-1), dtype="resource"))


def test_it_needs_neither_an_import_nor_tensorflow():
    run_script("""
        import sys, interop
        assert "interop.formats" not in sys.modules
        interop.formats.encode_list([b"a"])
        assert "google.protobuf" not in sys.modules
        data = interop.formats.to_tensor_proto(interop.asarray([1, 2]))
        assert interop.formats.from_tensor_proto(data).tolist() == [1, 2]
        assert not {"tensorflow", "ai_edge_litert"} & set(sys.modules)
    """)


def test_without_protobuf_the_error_names_the_extra():
    printed = run_script("""
        import sys
        sys.modules["google.protobuf"] = None
        import interop
        for call in (interop.formats.from_tensor_proto, interop.formats.to_tensor_proto):
            try:
                call(b"")
            except ImportError as error:
                print(isinstance(error, interop.InteropError), error)
    """)
    assert printed.count("True this needs protobuf: pip install 'tensor-interop[protobuf]'") == 2
