"""The limits bound the memory that decoding really uses, and running out is a clear error."""

import tracemalloc

import pytest

from interop import formats
from interop.formats import LimitError, Limits, from_tensor_proto
from tests.formats.support import field, proto, variant_proto, varint
from tests.support import prompt_frees, run_script

COUNT = 1000
OPTIONAL, LIST = "tensorflow::data::Optional", "tensorflow::TensorList"
WIDE = ("x" * 400 + "\U0001f600").encode()
SIZES = field(2, field(1, 1000)) * 6


def variants(type_name, metadata=b"", *tensors):
    body = field(1, type_name.encode()) + field(2, metadata)
    body += b"".join(field(3, tensor) for tensor in tensors)
    return proto("variant", [COUNT], field(15, body) * COUNT)


HUNGRY = {
    "no strings": proto("string", [100 * COUNT]),
    "one string": proto("string", [100 * COUNT], field(8, b"a")),
    "short strings": proto("string", [COUNT], field(8, b"ab") * COUNT),
    "long strings": proto("string", [COUNT], field(8, b"x" * 600) * COUNT),
    "listed strings": proto("string", [COUNT], field(4, b"\2" * COUNT + b"ab" * COUNT)),
    "varints": proto("int64", [100 * COUNT], field(10, b"\1" * 100 * COUNT)),
    "narrow varints": proto("int8", [100 * COUNT], field(7, b"\1" * 100 * COUNT)),
    "no variants": proto("variant", [100 * COUNT]),
    "scalars": variants("double", bytes(8)),
    "unknown variants": variants("mine", b"abc"),
    "viewed tensors": variants(OPTIONAL, b"\1", proto("int8", [2], field(4, b"ab"))),
    "expanded tensors": variants(OPTIONAL, b"\1", proto("int8", [1] * 64, field(7, 1))),
    "lists": variants(LIST, b"\0\1\5" + SIZES),
    "holes": variant_proto(LIST, varint(9000) + b"".join(map(varint, range(9000))) + b"\1\0"),
    "resources": proto("resource", [COUNT], field(14, field(3, b"ab") + field(4, 2**63)) * COUNT),
    "wide names": proto("resource", [COUNT], field(14, field(3, WIDE)) * COUNT),
    "shapes": proto("resource", [], field(14, field(6, field(2, SIZES)) * COUNT)),
}


def peak_bytes(data, limits):
    tracemalloc.start()
    try:
        try:
            from_tensor_proto(data, limits=limits, keep_unknown=True)
        except LimitError:
            return tracemalloc.get_traced_memory()[1], False
        return tracemalloc.get_traced_memory()[1], True
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", HUNGRY)
def test_a_limit_just_under_what_decoding_takes_refuses_it(name):
    from_tensor_proto(HUNGRY[name], keep_unknown=True)
    needed, _ = peak_bytes(HUNGRY[name], Limits())
    slack = 16 << 10  # The decoder's own frames and the result's Tensor.
    peak, decoded = peak_bytes(HUNGRY[name], Limits(max_bytes=needed - slack))
    assert not decoded and peak <= needed


def test_unused_entries_take_no_memory_and_running_out_is_our_error():
    """The address space is limited, since tracemalloc cannot see what a native library takes."""
    script = """
        import interop
        from interop.formats import *
        from tests.formats.support import field, proto
        from tests.support import limit_address_space
        empty, many = field(15, b""), 1 << 20
        unused = [
            empty * many,
            field(14, b"") * many,
            field(15, field(3, empty * many)),
            field(14, field(6, b"") * many),
            field(10, bytes(8 * many)),
            field(99, bytes(20 * many)),
            field(15, field(1, b"a" * 20 * many)),
        ]
        protos = [proto("int8", [1], entries) for entries in unused]
        lengths = bytes(4 * many)
        decoders = [
            lambda: from_tensor_proto(proto("string", [2**25])),
            lambda: from_tensor_proto(proto("variant", [2**25])),
            lambda: from_tensor_proto(proto("int8", [2**28])),
            lambda: decode_list(lengths, len(lengths)),
        ]
        from_tensor_proto(proto("int8", [1]))
        limit_address_space(8 << 20)
        for data in protos:
            print(from_tensor_proto(data, limits=Limits(max_bytes=1024, max_elements=10)).tolist())
        for decode in decoders:
            try:
                decode()
            except interop.errors.OutOfMemoryError:
                print("out")
    """
    printed = run_script(script, environment=prompt_frees())
    assert printed.split() == ["[0]"] * 7 + ["out"] * 4


def test_python_s_overhead_counts_in_a_list_coding_too():
    strings, limits = [b"ab"] * COUNT, Limits(max_bytes=30 * COUNT)
    with pytest.raises(LimitError, match="max_bytes"):
        formats.decode_list(formats.encode_list(strings), COUNT, limits=limits)


def test_long_text_is_checked_across_its_steps():
    for padding in range(4090, 4098):
        name = "x" * padding + "\U0001f600" * 3
        data = proto("resource", [], field(14, field(3, name.encode())))
        assert from_tensor_proto(data).tolist().name == name
        with pytest.raises(formats.FormatError, match="UTF-8"):
            from_tensor_proto(proto("resource", [], field(14, field(3, name.encode()[:-1]))))
