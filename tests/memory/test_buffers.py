import array
import ctypes
import gc
import sys
import threading

import numpy as np
import pytest

import interop
from interop import Buffer, Tensor

NativeDeallocator = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
MEMORY = np.zeros(64, np.uint8)
ADDRESS = MEMORY.ctypes.data


def test_a_deallocator_runs_once_after_the_last_slice_and_export():
    calls = []
    buffer = Buffer.wrap(ADDRESS, 64, deallocator=lambda *arguments: calls.append(arguments))
    tensor = Tensor.from_buffer(buffer, "uint8", 64)
    holders = [tensor[3:][1:], tensor.numpy()[2:], memoryview(buffer)[4:], tensor.__dlpack__()]
    del buffer, tensor
    while holders:
        assert calls == []
        holders.pop()
    assert calls == [(ADDRESS, 64)]


@pytest.mark.parametrize("by_address", [False, True])
def test_a_c_deallocator_gets_its_argument(by_address):
    calls = []
    function = NativeDeallocator(lambda *arguments: calls.append(arguments))
    given = ctypes.cast(function, ctypes.c_void_p).value if by_address else function
    argument = 77 if by_address else ctypes.c_void_p(77)
    Buffer.wrap(ADDRESS, 64, deallocator=given, deallocator_arg=argument)
    assert calls == [(ADDRESS, 64, 77)]


def test_a_c_deallocator_runs_without_the_gil():
    # sem_wait takes the wrapped address, and returns only once Python on another thread has run.
    libc, semaphore = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.sem_init(semaphore, 0, 0)
    buffer = Buffer.wrap(ctypes.addressof(semaphore), 64, deallocator=libc.sem_wait)
    threading.Timer(0.05, libc.sem_post, [semaphore]).start()
    del buffer
    assert libc.sem_trywait(semaphore) == -1


def test_a_deallocator_in_a_cycle_with_its_buffer_runs_whole():
    calls = []

    class Image:
        def __init__(self):
            self.name = "image"
            self.buffer = Buffer.wrap(ADDRESS, 64, deallocator=self.free)

        def free(self, ptr, nbytes):
            calls.append(self.name)

    Image()
    gc.collect(), gc.collect()
    assert calls == ["image"]


def test_a_deallocator_runs_after_the_other_finalisers_of_its_cycle():
    calls = []

    class Reader:
        def __del__(self):
            calls.append("read")

    buffer = Buffer.wrap(ADDRESS, 64, deallocator=lambda ptr, nbytes: calls.append("freed"))
    reader = Reader()
    reader.cycle = reader, buffer
    del buffer, reader
    gc.collect()
    assert calls == ["read", "freed"]


def test_a_deallocator_that_raises_is_reported_and_keeps_a_pending_error(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda event: reported.append(event.exc_type))
    with pytest.raises(KeyError):
        print(Buffer.wrap(ADDRESS, 64, deallocator=lambda ptr, nbytes: 1 / 0), {}["missing"])
    assert reported == [ZeroDivisionError]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"nbytes": -1}, "cannot wrap"),
        ({"ptr": 0}, "cannot wrap"),
        ({"device": "gpu"}, "unknown device"),
        ({"deallocator_arg": 1}, "for a C function"),
        ({"deallocator": "free"}, "a deallocator is"),
        ({"deallocator": 0}, "NULL"),
        ({"deallocator": True}, "must be an address"),
        ({"deallocator": None, "deallocator_arg": 1}, "no deallocator"),
        ({"deallocator": NativeDeallocator(print), "deallocator_arg": 1.5}, "must be an address"),
    ],
)
def test_a_refused_wrap_leaves_the_memory_with_the_caller(change, cause):
    calls = []
    good = {"ptr": ADDRESS, "nbytes": 64, "deallocator": lambda *_: calls.append(1)}
    with pytest.raises(interop.InteropError, match=cause):
        Buffer.wrap(**good | change)
    gc.collect()
    assert calls == []


def test_from_bytes_makes_a_private_copy_in_row_major_order():
    source = bytearray(b"abcd")
    whole, stepped = Buffer.from_bytes(source), Buffer.from_bytes(memoryview(source)[::-2])
    source[:] = b"xxxx"
    assert (bytes(whole), bytes(stepped)) == (b"abcd", b"db")
    assert bytes(Buffer.from_bytes(array.array("h", [1]))) == b"\1\0"
    assert bytes(Buffer.from_bytes(np.arange(4, dtype="u1").reshape(2, 2).T)) == b"\0\2\1\3"


def test_describe():
    small, large = interop.empty(10, "int16", label="weights"), interop.empty(3_000_000, "uint8")
    first, second = small.buffer.describe(), large.buffer.describe()
    assert first._replace(allocation_id=0) == (
        20,
        128,  # Whole lines, and one more in which to align them.
        "aligned",
        0,
        "weights",
        small.data_ptr,
        True,
    )
    assert second[:3] == (3_000_000, second.allocated_bytes, "pool")
    assert 3_000_000 < second.allocated_bytes < 3_800_000
    assert second.allocation_id == first.allocation_id + 1
    assert Buffer.wrap(ADDRESS, 64).describe() == (64, 64, "external", 0, None, ADDRESS, True)
    results = (large, small.astype("int8"), small[::2].contiguous(), small[::2].bitcast("int8", -1))
    labels = [tensor.buffer.describe().label for tensor in results]
    assert labels == ["empty", "astype", "contiguous", "bitcast"]


SHARERS = {
    "view": lambda t: t[1:],
    "numpy": lambda t: t.numpy(),
    "capsule": lambda t: t.__dlpack__(),
    "memoryview": memoryview,
    "buffer export": lambda t: memoryview(t.buffer),
    "np.asarray": np.asarray,
    "np.from_dlpack": np.from_dlpack,
}


@pytest.mark.parametrize("share", SHARERS.values(), ids=SHARERS)
def test_any_view_or_export_stops_a_move_while_it_lives(share):
    tensor = interop.zeros(4, "int8")
    other = share(tensor)
    assert not tensor.can_move and not tensor.buffer.describe().has_single_reference
    with pytest.raises(ValueError, match="another view, export"):
        tensor.move()
    del other
    assert tensor.can_move and tensor.buffer.describe().has_single_reference


def test_a_held_buffer_or_an_array_interface_stops_a_move():
    tensor = interop.zeros(4, "int8")
    buffer = tensor.buffer
    assert not tensor.can_move
    del buffer
    assert tensor.__array_interface__ and not tensor.can_move


def test_only_owned_memory_moves():
    def wrapped(**keywords):
        return Tensor.from_buffer(Buffer.wrap(ADDRESS, 64, **keywords), "uint8", 64)

    borrowed, owned = wrapped(), wrapped(owns_memory=True)
    assert owned.can_move and not borrowed.can_move and not interop.asarray(MEMORY).can_move
    with pytest.raises(ValueError, match="not owned"):
        borrowed.move()


def test_a_move_hands_on_the_memory_and_the_view():
    with interop.memory.use(interop.memory.Statistics("pool")) as counted:
        old = interop.asarray([[1, 2], [3, 4]], dtype="int8").T
    address, new = old.data_ptr, old.move()
    assert (new.data_ptr, new.tolist(), new.can_move) == (address, [[1, 3], [2, 4]], True)
    del new
    assert (counted.live_bytes, old.can_move, repr(old)) == (0, False, "interop.Tensor(moved)")


ARGUMENTS = {
    "astype": ["int8"],
    "bitcast": ["uint8"],
    "view": ["uint8"],
    "broadcast_to": [(1, 1)],
    "reshape": [-1],
    "permute": [0],
    "record_stream": [1],
    "to": ["cpu"],
    "__format__": ["f"],
    **{f"__{name}__": [0] for name in ("getitem", "contains", "eq", "ne", "lt", "le", "gt", "ge")},
}
MEMBERS = {name for name in dir(Tensor) if name[0] != "_" or name in vars(Tensor)}
MEMBERS -= {"can_move", "dtype", "device", "from_buffer", "cupy", "__dlpack_c_exchange_api__"}
MEMBERS -= {"__doc__", "__init__", "__new__", "__repr__", "__buffer__", "__release_buffer__"}
MEMBERS -= {"__module__", "__pyx_vtable__", "__setstate__", "__hash__"}


@pytest.fixture
def moved():
    tensor = interop.zeros(1, "int8")
    tensor.move()
    return tensor


@pytest.mark.parametrize("name", sorted(MEMBERS))
def test_every_member_of_a_moved_tensor_raises(moved, name):
    arguments = ARGUMENTS.get(name, {"__reduce_ex__": [5], "__deepcopy__": [{}]}.get(name, []))
    with pytest.raises(interop.InteropError, match="has been moved"):
        getattr(moved, name)(*arguments)


@pytest.mark.parametrize(
    "use",
    [
        memoryview,
        interop.asarray,
        interop.from_dlpack,
        lambda t: interop.convert([t], "numpy"),
        lambda t: interop.explain(t, "numpy"),
        lambda t: interop.copy(t, 1),
        lambda t: interop.copy(np.zeros(1), t),
        lambda t: interop.copy_many([t], [1]),
        lambda t: interop.copy_many([np.zeros(1)], [t]),
    ],
)
def test_every_function_refuses_a_moved_tensor(moved, use):
    with pytest.raises(interop.InteropError, match="has been moved"):
        use(moved)


@pytest.mark.parametrize("copy", [interop.copy, lambda dst, src: interop.copy_many([dst], [src])])
def test_a_tensor_cannot_be_moved_from_under_a_copy(copy):
    destination, seen = interop.zeros(2, "uint8"), []

    class Source:
        @property
        def __array_interface__(self):
            seen.append(destination.can_move)
            return {"shape": (2,), "typestr": "|u1", "data": b"ab"}

    copy(destination, Source())
    assert seen == [False] and destination.can_move
