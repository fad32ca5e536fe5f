import gc
import warnings

import numpy as np
import pytest
import torch

import interop
from interop.probes import torch_storage, torch_zero_tensors
from tests.support import aligned, numpy_dtype


def test_negative_strides_are_copied():
    assert interop.convert(np.arange(4.0)[::-1], "torch").tolist() == [3, 2, 1, 0]


def test_lazy_bits_are_resolved_on_the_way_out():
    conjugate = torch.tensor([1 + 2j]).conj()
    assert interop.convert(conjugate.imag, "numpy").tolist() == [-2]
    assert interop.asarray(conjugate).tolist() == [1 - 2j]
    assert interop.from_dlpack(conjugate).tolist() == [1 - 2j]
    assert "lazy conjugate" in interop.explain(conjugate, "numpy").reason


def test_lazy_bits_are_honoured_in_a_destination():
    conjugate = torch.zeros(2, dtype=torch.complex64).conj()
    interop.copy(conjugate, [1 + 2j, 3j])
    interop.copy(conjugate.imag[1:], [5])
    assert conjugate.resolve_conj().tolist() == [1 + 2j, 5j]


def test_read_only_memory_is_copied_unless_that_is_waived():
    data = bytes(range(1, 5))
    array = np.frombuffer(data, np.uint8)
    interop.convert(array, "torch").zero_()
    assert list(data) == [1, 2, 3, 4]
    assert interop.convert(array, "torch", ignore_readonly=True).data_ptr() == array.ctypes.data


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_types_that_numpys_dlpack_lacks_are_shared_both_ways(name):
    source = torch.tensor([1.5, -2]).to(getattr(torch, name))
    array = interop.convert(source, "numpy")
    back = interop.convert(array, "torch")
    assert array.dtype == numpy_dtype(name) and array.astype(float).tolist() == [1.5, -2]
    assert (back.dtype, back.data_ptr()) == (source.dtype, array.ctypes.data)
    assert (back.data_ptr() == source.data_ptr()) == bool(torch_storage())


def test_misaligned_complex128_is_realigned_since_torch_would_crash():
    result = interop.convert(aligned(np.ones((3, 3), complex), 8), "torch")
    assert result.data_ptr() % 16 == 0 and result.tril().sum() == 6


def test_a_parameter_is_shared_but_not_written():
    parameter = torch.nn.Parameter(torch.ones(2))
    with torch.no_grad():
        array = interop.convert(parameter, "numpy")
    assert (array.ctypes.data == parameter.data_ptr()) == bool(torch_storage())
    assert interop.convert(parameter, "torch") is parameter
    with pytest.raises(ValueError, match="requires grad"):
        interop.copy(parameter, 0)
    assert parameter.tolist() == [1, 1]


@pytest.mark.parametrize("reach", [lambda x: x, lambda x: interop.asarray(x)[1:]])
def test_a_write_stops_autograd_from_using_a_changed_tensor(reach):
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    interop.copy(reach(saved), 5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_inference_tensor_can_be_written():
    with torch.inference_mode():
        tensor = torch.zeros(2)
    interop.copy(tensor, 5)
    assert tensor.tolist() == [5, 5]


def test_a_view_outlives_the_tensor_taking_another_storage():
    source = torch.full((1 << 20,), 3.0)
    view = interop.asarray(source)
    source.data = torch.zeros(1)
    gc.collect()
    torch.zeros(1 << 20)
    assert (view.numpy() == 3).all()


def test_a_state_dict_keeps_its_tied_weights():
    module = torch.nn.Linear(3, 3)
    module.tied = module.weight
    state = interop.convert(module.state_dict(), "numpy", dtype="float16")
    assert state["tied"] is state["weight"]
    assert state["bias"].tolist() == module.bias.half().tolist()


def freed():
    tensor = torch.ones(8)[2:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.eye(2).to_sparse_csr(), "sparse"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "quantized"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
        (lambda: torch.masked.masked_tensor(torch.ones(1), torch.tensor([False])), "its mask"),
        (freed, "freed"),
    ],
)
def test_what_would_lose_its_meaning_is_refused_by_name(make, cause):
    with warnings.catch_warnings(action="ignore"):
        source = make()
    with pytest.raises(interop.InteropError, match=cause):
        interop.convert(source, "numpy")


def test_a_tensor_inside_vmap_is_refused():
    with pytest.raises(interop.InteropError, match="vmap"):
        torch.vmap(interop.asarray)(torch.ones(2, 2))


def test_a_named_result_keeps_its_type():
    result = interop.convert(
        torch.ones(2, 2).max(0), "torch", dtype={"float32": "int8", "int64": "int8"}
    )
    assert result.values.dtype == result.indices.dtype == torch.int8


@torch.no_grad()
def test_tensors_in_a_list_are_read_by_their_adapter():
    rows = [torch.ones(1, dtype=torch.bfloat16, requires_grad=True)] * 2
    assert interop.asarray(rows).tolist() == [[1], [1]]


def test_unusual_tensors_are_read_or_refused_by_name():
    pairs = torch.ones(2048, 1024, dtype=torch.uint8).view(torch.float4_e2m1fn_x2).T
    assert interop.asarray(pairs).view("uint8").numpy().all()
    destinations = torch.ones(2, 3).unbind()
    sources = [torch.zeros(3), torch._efficientzerotensor(3)]
    if torch_zero_tensors():
        interop.copy_many(destinations, sources)
        assert not any(row.any() for row in destinations)
    else:
        with pytest.raises(interop.InteropError, match="no memory"):
            interop.copy_many(destinations, sources)
    with pytest.raises(interop.InteropError, match="no data until"):
        interop.asarray(torch.nn.UninitializedParameter())


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.empty(0),
        lambda: torch.empty(3, 0, 2).mT,
        lambda: torch.ones(4)[4:],
        lambda: torch.ones(1).expand(0, 5),
        lambda: torch.empty(0).share_memory_(),
        lambda: torch.empty(0, requires_grad=True),
        lambda: torch.empty(0, dtype=torch.complex64).conj(),
        lambda: torch.from_numpy(np.empty((0, 2), np.float32)),
        lambda: torch._efficientzerotensor(0),
    ],
)
@torch.no_grad()
def test_an_empty_tensor_works_everywhere(make):
    source = make()
    for target in ("numpy", "torch", "jax"):
        for copy in (None, True):
            assert interop.convert(source, target, copy=copy).shape == source.shape
    assert interop.convert(interop.asarray(source), "torch").shape == source.shape
    interop.copy_many([make(), make()], [source, source])
