import ctypes
import sys
from ctypes import POINTER, PYFUNCTYPE, byref, c_char_p, c_int, c_uint32, c_void_p, py_object

import numpy as np
import pytest
import tvm_ffi

import interop
from tests.dlpack.producers import (
    IS_COPIED,
    READ_ONLY,
    DLTensor,
    Producer,
    Versioned,
    capsule_pointer,
    new_capsule,
)

SetError = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
Managed = POINTER(Versioned)


class Table(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("previous", c_void_p),
        ("allocate", ctypes.CFUNCTYPE(c_int, POINTER(DLTensor), POINTER(Managed), c_int, SetError)),
        ("export", PYFUNCTYPE(c_int, py_object, POINTER(Managed))),
        ("to_python", PYFUNCTYPE(c_int, Managed, POINTER(py_object))),
        ("borrow", PYFUNCTYPE(c_int, py_object, POINTER(DLTensor))),
        ("current_stream", PYFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))),
    )


NAME = b"dlpack_exchange_api"
TABLE = Table.from_address(capsule_pointer(interop.Tensor.__dlpack_c_exchange_api__, NAME))


def to_python(managed):
    result = py_object()
    assert TABLE.to_python(managed, byref(result)) == 0
    tensor = result.value
    ctypes.pythonapi.Py_DecRef(result)
    return tensor


def test_tvm_ffi_takes_a_tensor_through_the_table_and_gives_one_back():
    tensor = interop.asarray(np.arange(6.0).reshape(2, 3)).T
    echoed = tvm_ffi.get_global_func("testing.echo")(tensor)
    # Only the table's import makes our own type of the result.
    assert type(echoed) is interop.Tensor and echoed is not tensor
    assert (echoed.data_ptr, echoed.strides) == (tensor.data_ptr, tensor.strides)
    assert np.from_dlpack(tvm_ffi.from_dlpack(tensor)).tolist() == tensor.tolist()


def test_the_header_and_the_host_stream():
    stream = c_void_p(1)
    assert (TABLE.major, TABLE.previous) == (1, None) and TABLE.minor >= 3
    assert (TABLE.current_stream(1, 0, byref(stream)), stream.value) == (0, None)


def test_an_owning_export_keeps_the_memory_and_its_flag():
    data = bytes(range(4))
    references = sys.getrefcount(data)
    managed = Managed()
    assert TABLE.export(interop.asarray(data), byref(managed)) == 0
    assert managed[0].flags == READ_ONLY and sys.getrefcount(data) > references
    tensor = to_python(managed)
    assert tensor.readonly and tensor.tobytes() == data
    del tensor
    assert sys.getrefcount(data) == references


def test_a_borrowed_export_owns_nothing_and_loses_no_flag():
    tensor, out = interop.empty((2, 3), "int16"), DLTensor()
    buffer = tensor.buffer
    references = sys.getrefcount(buffer), sys.getrefcount(tensor)
    assert TABLE.borrow(tensor, byref(out)) == 0
    assert (out.data, out.shape[:2], out.strides[:2]) == (tensor.data_ptr, [2, 3], [3, 1])
    assert (sys.getrefcount(buffer), sys.getrefcount(tensor)) == references
    with pytest.raises(BufferError, match="read-only"):
        TABLE.borrow(interop.asarray(b"abc"), byref(out))
    with pytest.raises(TypeError):
        TABLE.borrow(np.zeros(1), byref(out))


def test_a_failed_import_releases_the_struct_once():
    producer = Producer(code=99)
    with pytest.raises(BufferError, match="code 99"):
        to_python(ctypes.pointer(producer.managed))
    assert producer.releases == 1


def allocate(**fields):
    errors, managed = [], Managed()
    prototype = Producer(data=None, strides=None, **fields).managed.tensor
    report = SetError(lambda _, kind, message: errors.append((kind, message)))
    status = TABLE.allocate(byref(prototype), byref(managed), 0, report)
    assert status == -len(errors)
    return errors[0] if errors else to_python(managed)


def test_the_allocator_needs_no_gil_and_reports_only_failure():
    tensor = allocate()
    assert (tensor.shape, tensor.dtype, tensor.is_aligned()) == ((2, 3), "float32", True)
    assert allocate(shape=(-1,))[0] == b"ValueError"
    assert allocate(shape=(2**58,))[0] == b"MemoryError"
    assert allocate(code=99)[0] == b"BufferError"


def producer_with_table(*majors):
    """A class whose chain of tables has these major versions; only that of 1 may be called."""

    def export(producer, out):
        out[0] = ctypes.pointer(producer.managed)
        return 0

    tables = [Table(major=major) for major in majors]
    for table, older in zip(tables, [*tables[1:], None], strict=True):
        table.previous = older and ctypes.addressof(older)
        if table.major == 1:
            table.export = type(TABLE.export)(export)
    capsule = new_capsule(ctypes.addressof(tables[0]), NAME, None)
    return type("WithTable", (Producer,), {"__dlpack_c_exchange_api__": capsule, "tables": tables})


@pytest.mark.parametrize(("majors", "method_calls"), [((1,), 0), ((2, 1), 0), ((2,), 1)])
def test_a_producers_table_is_used_if_its_version_is_known(majors, method_calls):
    producer = producer_with_table(*majors)()
    assert interop.asarray(producer).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (len(producer.calls), producer.releases) == (method_calls, 1)


def test_a_write_into_a_copy_that_a_table_gave_is_refused():
    with pytest.raises(ValueError, match="would be lost"):
        interop.copy(producer_with_table(1)(flags=IS_COPIED), 0)


def test_a_subclass_with_its_own_method_does_not_use_the_inherited_table():
    class Subclass(producer_with_table(1)):
        def __dlpack__(self, **keywords):
            return np.ones(1).__dlpack__(**keywords)

    assert interop.asarray(Subclass()).tolist() == [1]
