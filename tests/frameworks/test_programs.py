"""Whole programs give, under default settings, what they give with a copy at every step."""

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import torch
from onnxruntime import OrtValue

import interop
from tests.frameworks.natives import onnx_session


def test_a_loader_that_reuses_its_buffer_feeds_a_jitted_step():
    data = torch.randn(30 * 128, 128, generator=torch.Generator().manual_seed(0))

    @jax.jit
    def step(weights, batch):
        hidden = jax.lax.fori_loop(0, 20, lambda _, x: jnp.tanh(x @ weights), weights)
        return weights + 1e-3 * batch, jnp.mean((batch @ hidden) ** 2)

    def train(to_jax):
        staging, weights, losses = torch.empty(128, 128), jnp.eye(128), []
        loader = torch.utils.data.DataLoader(
            data, 128, collate_fn=lambda rows: torch.stack(rows, out=staging)
        )
        for batch in loader:
            weights, loss = step(weights, to_jax(batch))
            losses.append(loss)
        return np.array(losses).tolist()

    expected = train(lambda batch: jnp.asarray(batch.numpy().copy()))
    assert train(lambda batch: interop.convert(batch, "jax")) == expected


@pytest.mark.parametrize("constant", [jnp.asarray, tf.constant])
def test_an_optimizer_trains_parameters_from_an_immutable_framework(constant):
    def train(to_torch):
        scale, weight = constant(1.0), constant([1.0, 2.0])
        tensors = to_torch([scale, weight, weight])
        parameters = [torch.nn.Parameter(tensor) for tensor in tensors]
        optimizer = torch.optim.SGD(parameters, lr=0.125)
        for _ in range(3):
            optimizer.zero_grad()
            (parameters[0] * (parameters[1] + 2 * parameters[2])).sum().backward()
            optimizer.step()
        assert (float(constant(1.0)), float(scale), np.array(weight).tolist()) == (1, 1, [1, 2])
        return [parameter.tolist() for parameter in parameters]

    expected = train(lambda values: [torch.tensor(np.array(value)) for value in values])
    assert train(lambda values: interop.convert(values, "torch")) == expected


def test_outputs_of_onnx_runtime_go_through_torch_to_parquet(tmp_path):
    session = onnx_session("Add", 1)
    given, output = (OrtValue.ortvalue_from_numpy(np.zeros(10, np.float32)) for _ in range(2))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", given)
    binding.bind_ortvalue_output("y", output)
    chunks = []
    for start in range(0, 200, 10):
        interop.copy(given, np.arange(start, start + 10))
        session.run_with_iobinding(binding)
        scores = interop.convert(output, "torch").add_(1)
        chunks.append(pa.array(interop.convert(scores, "pyarrow").to_numpy()))
    pq.write_table(pa.table({"score": pa.chunked_array(chunks)}), tmp_path / "scores.parquet")
    read = pq.read_table(tmp_path / "scores.parquet")["score"]
    assert read.to_pylist() == [2 * row + 1 for row in range(200)]
