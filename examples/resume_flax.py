"""Fine-tunes GPT-2 with Flax and Optax. Kill it, and it goes on from its last checkpoint.

python examples/resume_flax.py TEXT_FILE run.safetensors [STEPS]
"""

import re
import sys
from pathlib import Path

import grain
import jax
import numpy as np
import optax
from flax import nnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from interop import checkpoint
from interop.transfer import prefetch

GPT2, LENGTH, SAVE_EVERY = "openai-community/gpt2", 16, 3
WIDTH, HEADS, LAYERS = 768, 12, 12


class Block(nnx.Module):
    def __init__(self, rngs):
        self.ln_1, self.ln_2 = (nnx.LayerNorm(WIDTH, epsilon=1e-5, rngs=rngs) for _ in range(2))
        self.attn_c_attn = nnx.Linear(WIDTH, 3 * WIDTH, rngs=rngs)
        self.attn_c_proj = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.mlp_c_fc = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs)
        self.mlp_c_proj = nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs)

    def __call__(self, x):
        heads = self.attn_c_attn(self.ln_1(x)).reshape(*x.shape[:2], 3, HEADS, -1)
        mixed = jax.nn.dot_product_attention(*jax.numpy.unstack(heads, axis=2), is_causal=True)
        x += self.attn_c_proj(mixed.reshape(x.shape))
        return x + self.mlp_c_proj(nnx.gelu(self.mlp_c_fc(self.ln_2(x))))


class Model(nnx.Module):
    def __init__(self, rngs):
        self.wte, self.wpe = nnx.Embed(50257, WIDTH, rngs=rngs), nnx.Embed(1024, WIDTH, rngs=rngs)
        self.h = nnx.List([Block(rngs) for _ in range(LAYERS)])
        self.ln_f = nnx.LayerNorm(WIDTH, epsilon=1e-5, rngs=rngs)
        self.dropout = nnx.Dropout(0.1)

    def __call__(self, tokens, key):
        x = self.wte(tokens) + self.wpe(np.arange(tokens.shape[1]))
        x = self.dropout(x, rngs=nnx.Rngs(key))
        for block in self.h:
            x = block(x)
        return self.wte.attend(self.ln_f(x))


def flax_name(name):
    """GPT-2's file has its matrices as Flax does, so only the names differ."""
    kind = "embedding" if name.startswith("w") else "scale" if "ln_" in name else "kernel"
    return re.sub(r"\b(attn|mlp)\.", r"\1_", name).replace("weight", kind)


def main(text: Path, path: Path, steps: int) -> None:
    tokens = np.array(Tokenizer.from_pretrained(GPT2).encode(text.read_text()).ids, "int32")
    rows = tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH)
    loader = prefetch(grain.MapDataset.source(rows).shuffle(0).repeat().batch(2), "jax")
    graph, abstract = nnx.split(nnx.eval_shape(lambda: Model(nnx.Rngs(0))))
    optimizer = optax.adamw(optax.cosine_decay_schedule(1e-4, 100))

    def start(params):
        return {"params": params, "optimizer": optimizer.init(params), "key": jax.random.key(0)}

    def train(state, batch):
        key, for_dropout = jax.random.split(state["key"])

        def loss_of(params):
            logits = nnx.merge(graph, params)(batch[:, :-1], for_dropout)
            return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()

        loss, grads = jax.value_and_grad(loss_of)(state["params"])
        updates, moments = optimizer.update(grads, state["optimizer"], state["params"])
        params = optax.apply_updates(state["params"], updates)
        return {"params": params, "optimizer": moments, "key": key}, loss

    if path.exists():
        template = {"state": jax.eval_shape(start, abstract), "data": loader.get_state(), "step": 0}
        state, position, done = checkpoint.restore(template, path).values()
        loader.set_state(position)
    else:
        with checkpoint.open(hf_hub_download(GPT2, "model.safetensors")) as stored:
            renamed = {flax_name(name): tensor for name, tensor in stored.items()}
            state, done = start(checkpoint.restore(abstract, renamed, strict=False)), 0

    train = jax.jit(train, donate_argnums=0)
    for step, batch in zip(range(done + 1, steps + 1), loader, strict=False):
        state, loss = train(state, batch)
        print(step, loss.item(), flush=True)
        if step % SAVE_EVERY == 0:
            run = {"state": state, "data": loader.get_state(), "step": step}
            checkpoint.save(path, run, wait=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 100)
