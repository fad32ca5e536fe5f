"""Ops and bridges on a mesh. JAX's number of devices is fixed when a process starts."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import interop

jax.config.update("jax_num_cpu_devices", 4)
X, W = np.arange(24, dtype="float32").reshape(8, 3) / 8, np.array([2, -1, 0.5], "float32")
shapes = set()


def row_results(x, w):
    return interop.Spec(x.shape[0], x.dtype)


@interop.custom_op(results=row_results)
def dot(out, x, w):
    shapes.add(x.shape)
    np.matmul(x.numpy(), w.numpy(), out=out.numpy())


@dot.backward
def dot_backward(grad, x, w):
    return grad[:, None] * w, (grad[:, None] * x).sum(0)


def check(function, *inputs):
    expected = jax.value_and_grad(lambda x, w: ((x @ w) ** 2).sum(), (0, 1))(X, W)
    differentiated = jax.value_and_grad(lambda x, w: (function(x, w) ** 2).sum(), (0, 1))
    for found in differentiated(*inputs), jax.jit(differentiated)(*inputs):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), found, expected)


def main():
    bridged = interop.bridge(np.dot, "numpy", results=row_results, backward=dot_backward)
    mesh = jax.make_mesh((4,), ("rows",), (AxisType.Auto,))
    for function in dot, bridged:
        check(
            jax.shard_map(function, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows")), X, W
        )
    assert shapes == {(2, 3)}

    for kind in AxisType.Auto, AxisType.Explicit:
        mesh = jax.make_mesh((4,), ("rows",), (kind,))
        with jax.set_mesh(mesh):
            for function in dot, bridged:
                check(function, jax.device_put(X, NamedSharding(mesh, P("rows"))), jnp.array(W))

    last = jax.devices()[3]
    assert dot(jax.device_put(X, last), jnp.array(W)).devices() == {last}
    assert dot(jnp.array(X), jax.device_put(W, last)).devices() == {last}
    print("passed")


if __name__ == "__main__":
    main()
