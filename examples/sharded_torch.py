"""Loads GPT-2 into an FSDP2 model, so that no rank holds a whole tensor, and saves it again.

torchrun --standalone --nproc-per-node 2 examples/sharded_torch.py saved/
python examples/sharded_jax.py saved/
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from huggingface_hub import hf_hub_download
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

import interop

HEAD_SIZE = 64


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = (
            self.attn.c_attn(self.ln_1(x)).unflatten(-1, (3, -1, HEAD_SIZE)).permute(2, 0, 3, 1, 4)
        )
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.attn.c_proj(attended.transpose(1, 2).flatten(2))
        return x + self.mlp.c_proj(functional.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class Gpt2(nn.Module):
    def __init__(self, weights: dict[str, interop.Tensor]) -> None:
        super().__init__()
        words, width = weights["wte.weight"].shape
        self.wte = nn.Embedding(words, width)
        self.wpe = nn.Embedding(len(weights["wpe.weight"]), width)
        self.h = nn.Sequential(*(Block(width) for name in weights if name.endswith("ln_1.bias")))
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]
        return self.ln_f(self.h(x)) @ self.wte.weight.T


def open_weights(model: str) -> dict[str, interop.Tensor]:
    """Views of the file, which read nothing yet. GPT-2 stores its linear layers transposed."""
    path = model if Path(model).exists() else hf_hub_download(model, "model.safetensors")
    with interop.checkpoint.open(path) as stored:
        return {
            name.removeprefix("transformer."): tensor.T if ".c_" in name else tensor
            for name, tensor in stored.items()
            if not name.endswith((".attn.bias", ".attn.masked_bias"))
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where to save the model")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a file or a hub name")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    mesh = init_device_mesh(device, (int(os.environ["WORLD_SIZE"]),))

    weights = open_weights(options.model)
    with torch.device("meta"):
        model = Gpt2(weights)
    for module in (*model.h, model):
        fully_shard(module, mesh=mesh)
    model.to_empty(device=device)
    interop.copy(model.state_dict(), weights)  # Each rank fills only its own shards.
    interop.checkpoint.save(options.folder, model.state_dict(), group=dist.group.WORLD)

    tokens = torch.tensor([[464, 3139, 286, 4881, 318]], device=device)
    with torch.no_grad():
        logits = model(tokens)
        if dist.get_rank() == 0:
            whole = Gpt2(weights).to(device)
            interop.copy(whole.state_dict(), weights)
            assert torch.equal(logits, whole(tokens))
            print(f"{mesh.size()} ranks give the logits of the unsharded model")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
