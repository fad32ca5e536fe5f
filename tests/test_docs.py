"""Runs each page's Python examples in order, and checks what the page says that they print."""

import re
import textwrap

import pytest

from tests.support import ROOT, run_python, run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What a page's examples take as given.
GIVEN = {
    "checkpoints.md": """
        import os, tempfile, interop, torch
        from tests.checkpoint import servers
        os.chdir((folder := tempfile.TemporaryDirectory()).name)
        layers = {"wte": torch.nn.Embedding(2000, 8)}
        model = torch.nn.ModuleDict({"transformer": torch.nn.ModuleDict(layers)})
        masks = {"h.0.attn.bias": torch.ones(1)}
        servers.stand_in_for_the_hub(model.transformer.state_dict() | masks)
        torch.save({"model": model.state_dict(), "epoch": 3}, "last.pt")
    """,
    "cuda.md": """
        from tests import cudasim
        cudasim.install()
        import interop
        tensor = interop.zeros(4, "int8", device="cuda")
        launch_my_kernel = lambda pointer, stream: None
    """,
    "formats.md": """
        import os, pathlib, tempfile, interop, jax, torch
        from tests.formats.test_litert import converter, layer, tf
        model = converter(layer, tf.TensorSpec([2, 4]), tf.TensorSpec([3])).convert()
        os.chdir((folder := tempfile.TemporaryDirectory()).name)
        pathlib.Path("model.tflite").write_bytes(model)
        torch_batch, jax_array = torch.ones(2, 4), jax.numpy.ones(3)
        x = torch_batch
    """,
    "recipes.md": """
        import os, tempfile
        from tests import cudasim
        cudasim.install()
        import cupy
        from tests.cudasim.device.raw_kernels import raw_kernel
        cupy.RawKernel = raw_kernel
        os.environ["JAX_NUM_CPU_DEVICES"] = "4"
        import numpy
        from tests.checkpoint import servers
        gpt2 = {"wte.weight": numpy.ones((8, 768), "f4")}
        servers.stand_in_for_s3(servers.stand_in_for_the_hub(gpt2))
        os.chdir((folder := tempfile.TemporaryDirectory()).name)
    """,
    "remote.md": """
        import numpy
        from tests.checkpoint import servers
        folder = servers.stand_in_for_the_hub({"wte.weight": numpy.ones((8, 768), "f4")})
        endpoint, signed_url = servers.stand_in_for_s3(folder)
        key_id = secret = "dummy"
    """,
    "training.md": """
        import os, tempfile, torch
        os.chdir((folder := tempfile.TemporaryDirectory()).name)
        build_model = lambda: torch.nn.Linear(2, 2)
        optimizer = torch.optim.AdamW((model := build_model()).parameters())
    """,
    "pipelines.md": """
        import numpy as np
        model, device = len, "cpu"
        from torch.utils.data import DataLoader
        dataset, epochs = np.ones((4, 2)), 2
    """,
    "processes.md": """
        import multiprocessing, interop, numpy as np
        from concurrent.futures import ProcessPoolExecutor
        multiprocessing.set_start_method("fork")
        decode, train = np.ones, len
    """,
}


def examples_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def check_examples(page, run):
    code = examples_in(page)
    printed = run(textwrap.dedent(GIVEN.get(page.name, "")) + code)
    for line in re.findall(r"print\(.*\n# (.*)", code):
        assert line in printed.splitlines()


@pytest.mark.parametrize("page", list(filter(examples_in, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page):
    check_examples(page, run_script)


def test_every_link_leads_to_a_file():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)[^)]*\)", page.read_text())
    ]
    assert links and [link for link in links if not link.exists()] == []


def test_the_support_table_is_what_the_adapters_say():
    run_script("from tools.support_table import *; assert PAGE.read_text() == updated_page()")


def test_the_c_library_example():
    *_, kept, freed = run_python("examples/c_library.py").splitlines()
    assert kept.endswith("3.0") and freed == "the C library has its 1024 bytes back"
