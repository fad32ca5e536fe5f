"""Gradients, version counters and tracers."""

import signal
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import interop
from tests.support import no_collections

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")

OPTIONS = [{}, {"copy": True}, {"dtype": "float64"}, {"dtype": "bfloat16"}, {"dtype": "complex64"}]
REACHES = {
    "itself": lambda x: x,
    "a slice": lambda x: x[:1],
    "a Tensor": lambda x: interop.asarray(x)[:1],
    "an array": lambda x: interop.convert(x, "numpy")[:1],
    "an array by the buffer protocol": lambda x: np.asarray(interop.asarray(x)),
}
if np.from_dlpack(np.ones(1)).flags.writeable:  # From NumPy 2.2.5 on.
    REACHES["an array by DLPack"] = lambda x: np.from_dlpack(interop.asarray(x))
WRITES = {
    "copy": lambda dst: interop.copy(dst, np.full(dst.shape, 5, np.float32)),
    "copy_many": lambda dst: interop.copy_many([torch.ones(1), dst], [5, 5]),
    "copy_many of arrays": lambda dst: interop.copy_many([np.ones(1), dst, np.ones(1)], [5] * 3),
    "copy_many in turn": lambda dst: interop.copy_many([dst, dst], [4, 5]),
}
each_reach = pytest.mark.parametrize("reach", REACHES.values(), ids=REACHES)
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("in_tree", [False, True])
def test_gradients_flow_from_torch_to_torch(options, in_tree):
    w = torch.ones(2, requires_grad=True)
    if in_tree and "dtype" in options:
        options = {"dtype": {"float32": options["dtype"]}}
    result = interop.convert([w * 2] if in_tree else w * 2, "torch", **options)
    result = result[0] if in_tree else result
    (result.add_(1) + w).real.sum().backward()
    assert w.grad.tolist() == [3, 3]


def test_first_second_and_forward_derivatives_match_finite_differences():
    def function(x):
        return interop.convert(x.conj(), "torch") * interop.convert(x.real, "torch", dtype=x.dtype)

    x = torch.tensor([1 + 2j, 3 - 1j], dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(function, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, x)


def test_a_copy_has_no_gradient_where_torchs_has_none():
    w = torch.ones(2, requires_grad=True)
    assert not interop.convert(w, "torch", dtype="int32").requires_grad
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not interop.convert(w, "torch", copy=True).requires_grad


@pytest.mark.parametrize("options", OPTIONS[:3], ids=str)
def test_equal_leaves_keep_their_own_gradients(options):
    w = torch.nn.Parameter(torch.ones(2))
    tree = interop.convert([w.detach(), w, w, w.detach().requires_grad_()], "torch", **options)
    assert tree[1] is tree[2] and not tree[0].requires_grad
    assert (tree[1] is w) == (not options)
    sum(tree).sum().backward()
    assert w.grad.tolist() == [2, 2]


def test_a_view_does_not_keep_the_graph():
    saved = np.ones(2, np.float32)
    loss, memory = torch.ones(2, requires_grad=True) * torch.from_numpy(saved), weakref.ref(saved)
    with torch.no_grad():
        view = interop.asarray(loss)
    del saved, loss
    assert memory() is None and view.tolist() == [1, 1]


@each_write
@each_reach
def test_a_tensor_that_requires_grad_is_written_only_under_no_grad(reach, write):
    w = torch.nn.Parameter(torch.ones(2))
    loss = (w * w).sum()
    with torch.no_grad():
        destination = reach(w)
    with pytest.raises(interop.InteropError, match="requires grad"):
        write(destination)
    assert (w.tolist(), w._version) == ([1, 1], 0)
    with torch.no_grad():
        write(destination)
    assert w[0] == 5
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each_write
@pytest.mark.parametrize(
    "reach",
    [*REACHES.values(), torch.Tensor.numpy, lambda x: interop.convert(interop.asarray(x), "torch")],
    ids=[*REACHES, "torch's own array", "back in torch"],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_every_write_bumps_the_version(mode, reach, write):
    saved = torch.ones(2)
    with mode():
        write(reach(saved.detach()))
    assert saved[0] == 5 and saved._version > 0


@each_write
@pytest.mark.parametrize("reach", [REACHES["itself"], REACHES["a slice"]])
def test_a_tensor_with_a_tangent_is_not_written(reach, write):
    with forward_ad.dual_level(), torch.no_grad():
        dual = forward_ad.make_dual(torch.ones(2), torch.ones(2))
        with pytest.raises(interop.InteropError, match="tangent"):
            write(reach(dual))
        assert dual.tolist() == [1, 1]


@pytest.mark.parametrize("many", [False, True])
@no_collections()
def test_ctrl_c_never_parts_a_write_from_its_version(many):
    destination, source = torch.zeros(1 << 21), np.ones(1 << 21)
    write = (lambda a, b: interop.copy_many([a], [b])) if many else interop.copy
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for value in range(1, 6):
            before = float(destination[0]), destination._version  # The signal may come at once.
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                while True:
                    before = float(destination[0]), destination._version
                    source[0] += value
                    write(destination, source)
            assert float(destination[0]) == before[0] or destination._version > before[1]
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


class Watch(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


def under_a_mode(function, x):
    with Watch():
        function(x)


def jit_trace(function, x):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no jit.trace")
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(function, x)


TRACERS = {
    "jit": jit_trace,
    "make_fx": lambda function, x: make_fx(function)(x),
    "before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "fake": lambda function, x: make_fx(function, tracing_mode="fake")(x),
    "a mode": under_a_mode,
}


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
@pytest.mark.parametrize(
    "work",
    [
        lambda x: interop.convert(x, "torch", copy=True),
        lambda x: interop.convert({"x": x}, "numpy"),
        lambda x: interop.copy(x, 5),
        lambda x: interop.copy_many([np.ones(2)], [x]),
    ],
)
def test_work_that_a_tracer_cannot_see_is_refused(trace, work):
    x = torch.ones(2)
    with pytest.raises(interop.InteropError, match="tracing"):
        trace(lambda x: (work(x), x + 1)[1], x)
    assert interop.asarray(x).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["jit", "make_fx", "before dispatch"])
def test_a_tensor_that_needs_no_work_can_be_traced(name):
    def function(x):
        return interop.convert([x], "torch", dtype="float32")[0] + interop.convert(x, "torch")

    assert TRACERS[name](function, torch.ones(2))(torch.full((2,), 3.0)).tolist() == [6, 6]


def test_a_transforms_own_tensor_comes_back_as_it_is():
    gradient = torch.func.grad(lambda x: (interop.convert(2 * x, "torch", device="cpu") + x).sum())
    assert gradient(torch.ones(2)).tolist() == [3, 3]


def test_a_write_through_an_earlier_view_is_refused_under_a_tracer():
    x = torch.ones(2)
    array = interop.convert(x, "numpy")
    with pytest.raises(interop.InteropError, match="tracing"):
        jit_trace(lambda x: (interop.copy(array, 5), x + 1)[1], x)


@torch.library.custom_op("interop_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return interop.convert(2 * interop.convert(x, "numpy"), "torch")


@pytest.mark.parametrize("name", ["jit", "make_fx", "before dispatch"])
def test_a_custom_operator_can_be_traced(name):
    traced = TRACERS[name](lambda x: twice(x), torch.ones(2))
    assert traced(torch.full((2,), 3.0)).tolist() == [6, 6]


@pytest.mark.filterwarnings("ignore")
def test_torch_compile_runs_our_calls_between_its_graphs():
    @torch.compile(backend="eager")
    def function(x):
        return interop.convert(x * 2, "torch", dtype="float64") + x

    for value in (1.0, 2.0):
        x = torch.full((2,), value, requires_grad=True)
        (result := function(x)).sum().backward()
        assert (result.tolist(), x.grad.tolist()) == ([3 * value] * 2, [3, 3])


TRANSFORMS = {
    "grad": torch.func.grad,
    "vmap": torch.vmap,
    "jacfwd": torch.func.jacfwd,
    "functionalize": torch.func.functionalize,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_plain_tensor_works_inside_a_transform(transform, requires_grad):
    plain, written = torch.full((2,), 3.0, requires_grad=requires_grad), torch.zeros(2)

    def function(x):
        interop.copy(written, plain)
        with torch.no_grad():
            assert interop.convert(plain, "numpy").tolist() == [3, 3]
        return (x * interop.convert(plain, "torch", copy=True)).sum()

    if requires_grad and transform is torch.func.functionalize:  # It has no custom derivatives.
        with pytest.raises(interop.InteropError, match="gradient"):
            transform(function)(torch.ones(2))
        return
    expected = transform(lambda x: (x * plain).sum())(torch.ones(2))
    result = transform(function)(torch.ones(2))
    assert torch.equal(result, expected) and result.requires_grad == expected.requires_grad
    assert written.tolist() == [3, 3] and written._version > 0


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(
    "work", [interop.asarray, lambda x: interop.copy_many([np.ones(1), x], [0, 0])]
)
def test_a_transforms_own_tensor_is_refused(transform, work):
    with pytest.raises(interop.InteropError, match="transform"):
        transform(work)(torch.ones(2, 2))


def test_scaled_refuses_to_cut_a_gradient():
    scale = torch.ones(2, requires_grad=True)
    with pytest.raises(interop.InteropError, match=r"scale: .* requires grad"):
        interop.scaled(torch.ones(2), scale)
    with torch.no_grad():
        assert interop.convert(interop.scaled(torch.ones(2), scale), "torch").tolist() == [1, 1]


def test_a_round_trip_does_not_make_a_parameter_writable():
    w = torch.ones(2, requires_grad=True)
    with pytest.raises(interop.InteropError, match="requires grad"):
        interop.copy(interop.convert(interop.asarray(w), "torch"), 5)
    assert w.tolist() == [1, 1]
