"""Fine-tunes GPT-2 with torch. Kill it at any moment, and it goes on from its last checkpoint.

python examples/resume_torch.py TEXT_FILE run.safetensors [STEPS]
"""

import sys
from pathlib import Path

import torch
import transformers
from torchdata.stateful_dataloader import StatefulDataLoader

from interop import checkpoint
from interop.transfer import prefetch

GPT2, LENGTH, SAVE_EVERY = "openai-community/gpt2", 16, 3


def main(text: Path, path: Path, steps: int) -> None:
    torch.manual_seed(0)
    tokens = transformers.AutoTokenizer.from_pretrained(GPT2)(text.read_text()).input_ids
    rows = torch.tensor(tokens).unfold(0, LENGTH, LENGTH)
    order = torch.Generator().manual_seed(0)
    loader = prefetch(StatefulDataLoader(rows, 2, shuffle=True, generator=order), "torch")
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).train()
    for parameter in model.parameters():
        # They are unaligned in their file's map, which can change the order of a sum.
        parameter.data = parameter.data.clone()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}

    step = 0
    if path.exists():
        state = checkpoint.load(path, "torch")
        for name, part in parts.items():
            part.load_state_dict(state.pop(name))
        torch.set_rng_state(state["rng"])
        step = state["step"]

    while step < steps:
        for batch in loader:
            loss = model(batch, labels=batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            step += 1
            print(step, loss.item(), flush=True)
            if step % SAVE_EVERY == 0:
                state = {name: part.state_dict() for name, part in parts.items()}
                state |= {"rng": torch.get_rng_state(), "step": step}
                checkpoint.save(path, state, wait=False)
            if step == steps:
                break


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 100)
