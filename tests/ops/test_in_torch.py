"""An op under torch's tracers and transforms."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import interop
from interop import errors
from tests.ops.kernels import (
    W,
    X,
    assert_close,
    dot,
    exp_and_argmax,
    scale,
    square_with_no_backward,
)
from tests.support import run_script


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def leaves(*arrays, dtype=None):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


@pytest.mark.parametrize(
    ("op", "arrays", "options"),
    [(scale, [X.T], {"factor": 2}), (dot, [X, W], {}), (exp_and_argmax, [X], {})],
)
def test_opcheck(op, arrays, options):
    outcomes = torch.library.opcheck(*op.torch_operator(*leaves(*arrays), **options))
    assert len(outcomes) >= 4 and set(outcomes.values()) == {"SUCCESS"}


def test_first_and_second_derivatives_match_finite_differences():
    def function(x, w):
        return exp_and_argmax(scale(x, factor=0.5))[0] * dot(x, w)[:, None]

    inputs = leaves(X, W, dtype=torch.float64)
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_a_second_derivative_that_we_cannot_give_raises():
    @interop.custom_op(results=lambda x: x)
    def cube(out, x):
        out.numpy()[...] = x.numpy() ** 3

    cube.backward(lambda grad, x: 3 * grad * square_with_no_backward(x))
    (x,) = leaves(X)
    (first,) = torch.autograd.grad(cube(x).sum(), x, create_graph=True)
    assert_close(first, 3 * X * X)
    with pytest.raises(errors.GradientError, match="A second derivative needs"):
        (first + x).sum().backward()


def test_forward_mode_raises():
    x = torch.tensor(X)
    with forward_ad.dual_level(), pytest.raises(errors.GradientError, match="no forward-mode"):
        scale(forward_ad.make_dual(x, x), factor=2)
    with pytest.raises(errors.GradientError, match="no forward-mode"):
        torch.func.jvp(lambda x: scale(x, factor=2), (x,), (x,))


def test_an_input_that_changes_before_the_backward_is_noticed():
    (w,), x = leaves(W), torch.tensor(X)
    result = dot(x, w)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_numpy_input_or_an_option_may_change_before_the_backward():
    (w,), x = leaves(W), X.copy()
    result = scale(dot(x, w), factor=(factor := [2]))
    x[:], factor[0] = 0, 0
    result.sum().backward()
    assert_close(w.grad, 2 * X.sum(0))


def test_a_result_can_be_changed_in_place():
    (x,) = leaves(X)
    scale(x, factor=2).mul_(3).sum().backward()
    assert_close(x.grad, np.full_like(X, 6))


def test_one_graph_serves_every_size():
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, dynamic=True, backend=counter)
    def function(x, w):
        return torch.vmap(dot, (0, None))(scale(x, factor=0.5), w) + dot(x, w)

    for rows, columns in (2, 3), (5, 4), (7, 9):
        x, w = leaves(np.ones((rows, columns)), np.ones(columns))
        function(x, w).sum().backward()
        assert_close(w.grad, np.full(columns, 1.5 * rows))
    assert counter.frame_count == 1


def test_a_compiled_function_follows_its_options_and_its_op():
    compiled = torch.compile(
        lambda op, x, factor: op(x, factor=factor), fullgraph=True, backend="aot_eager"
    )
    for factor in 2, 3, 4, 0.5, 0.25:
        assert_close(compiled(scale, torch.tensor(X), factor), X * factor)

    @interop.custom_op(results=lambda x: x)
    def fill(out, x, *, factor):
        interop.copy(out, factor)

    assert_close(compiled(fill, torch.tensor(X), 0.25), np.full_like(X, 0.25))


def test_an_op_or_a_bridge_is_compiled_by_itself():
    options = {"fullgraph": True, "backend": "aot_eager"}
    assert_close(torch.compile(scale, **options)(torch.tensor(X), factor=2), X * 2)
    sine = interop.bridge(np.sin, "numpy", results=lambda x: x)
    assert_close(torch.compile(sine, **options)(torch.tensor(X)), np.sin(X))


def test_a_backward_inside_a_compiled_function_with_graph_breaks():
    @torch.compile(backend="eager")
    def step(x):
        dot(x, scale(W, factor=2)).sum().backward()

    step(x := leaves(X)[0])
    assert_close(x.grad, np.tile(2 * W, (2, 1)))


def test_an_op_with_no_backward_compiles_while_nothing_differentiates_it():
    compiled = torch.compile(
        lambda x: square_with_no_backward(x), fullgraph=True, backend="aot_eager"
    )
    assert_close(compiled(*leaves(X)), X * X)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (1, 0)])
def test_vmap_and_its_gradients(axes):
    x = np.stack([X, 2 * X, -X, X], axes[0]) if axes[0] is not None else X
    w = np.stack([W, -W, 3 * W, W]) if axes[1] is not None else W
    found = []
    for function in dot, torch.matmul:
        inputs = leaves(x, w)
        result = torch.vmap(function, axes)(*inputs)
        each = torch.vmap(torch.func.grad(lambda x, w, f=function: f(x, w).sum(), (0, 1)), axes)
        found.append((result, torch.autograd.grad(result.square().sum(), inputs), each(*inputs)))
    torch.testing.assert_close(*found)


def test_nested_and_empty_vmaps():
    (x,) = leaves(np.stack([X, -X]))
    values, positions = torch.vmap(torch.vmap(exp_and_argmax))(x)
    values.sum().backward()
    assert_close(x.grad, np.exp([X, -X]))
    assert positions.tolist() == [[2, 2], [0, 0]]
    assert torch.vmap(dot, (0, None))(torch.ones(0, 3), torch.ones(3)).shape == (0,)


def test_jacrev():
    assert_close(torch.func.jacrev(dot, 1)(torch.tensor(X), torch.tensor(W)), X)


class Model(torch.nn.Module):
    def forward(self, x, w):
        return scale(dot(x, w), factor=2.0)


def exported(strict=False):
    shapes = {"x": {0: torch.export.Dim("rows")}, "w": None}
    inputs = torch.tensor(X), torch.tensor(W)
    return torch.export.export(Model(), inputs, dynamic_shapes=shapes, strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_trains_and_maps(strict):
    program = exported(strict).module()
    x, w = leaves(np.tile(X, (2, 1)), W)
    program(x, w).sum().backward()
    assert_close(w.grad, 4 * X.sum(0))
    assert_close(torch.vmap(program, (None, 0))(x, torch.stack([w, -w]))[1], np.tile(-2 * X @ W, 2))


def test_an_exported_program_never_drops_a_tangent():
    program, x, w = exported().module(), torch.tensor(X), torch.tensor(W)
    with forward_ad.dual_level(), pytest.raises(errors.GradientError, match="no forward-mode"):
        program(forward_ad.make_dual(x, x), w)
    with pytest.raises(errors.GradientError, match="no forward-mode"):
        torch.func.jvp(lambda w: program(x, w), (w,), (w,))


def test_a_plain_tensor_that_requires_grad_inside_a_transform():
    (w,) = leaves(W)
    torch.vmap(lambda row: row * scale(w, factor=2))(torch.tensor(X)).sum().backward()
    assert_close(w.grad, 2 * X.sum(0))


def test_a_saved_program_and_a_cold_compilation_work_in_a_new_process(tmp_path):
    torch.export.save(exported(), tmp_path / "model.pt2")
    run_script(f"""
        import sys, types, numpy as np, interop

        def scale(out, x, *, factor):
            np.multiply(x.numpy(), factor, out=out.numpy())

        def dot(out, x, w):
            np.matmul(x.numpy(), w.numpy(), out=out.numpy())

        scale.__module__ = dot.__module__ = "tests.ops.kernels"
        scale = interop.custom_op(results=lambda x: x)(scale)
        assert "torch" not in sys.modules
        import pytest, torch

        x, w = torch.ones(5, 3), torch.ones(3)
        compiled = torch.compile(lambda x: scale(x, factor=2), fullgraph=True, backend="eager")
        assert compiled(w).tolist() == [2] * 3
        program = torch.export.load({str(tmp_path / "model.pt2")!r}).module()
        with pytest.raises(ValueError, match="no op named tests.ops.kernels.dot; import"):
            program(x, w)
        dot = interop.custom_op(results=lambda x, w: interop.Spec(x.shape[0], x.dtype))(dot)
        assert program(x, w).tolist() == [6] * 5
    """)


def test_other_tracers_see_the_call():
    graph = make_fx(lambda x: scale(x, factor=2))(torch.zeros(2, 3))
    assert_close(graph(torch.tensor(X)), X * 2)
    assert dot(torch.ones(4, 3, device="meta"), torch.ones(3, device="meta")).shape == (4,)


def test_inference_mode_and_lazy_bits():
    with torch.inference_mode():
        assert_close(scale(torch.tensor([1 + 2j]).conj(), factor=2), [2 - 4j])
