"""Runs each page's Python examples, and checks what the page says that they print.

A guide's examples are one program, and each recipe is a program of its own. An example that starts
with a comment such as `# server.py` is saved as that file.
"""

import os
import re
import textwrap

import pytest

from tests.support import ROOT, run_python, run_script

# Globs, since `make gpu-check` imports this from a folder that has only the tests.
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
NEEDS_A_GPU = "# Needs a GPU."
STAND_INS = """
    import numpy
    from tests.checkpoint import servers
    gpt2 = {"wte.weight": numpy.ones((8, 768), "f4"), "ln_f.bias": numpy.ones(768, "f4")}
    _, SIGNED_URL = servers.stand_in_for_s3(servers.stand_in_for_the_hub(gpt2))
"""
SIMULATOR = """
    from tests import cudasim
    cudasim.install()
    import cupy
    from tests.cudasim.device.raw_kernels import raw_kernel
    cupy.RawKernel = raw_kernel
"""
# What a page takes from the world around it.
SETTINGS = {
    "recipes.md": STAND_INS
    + """
    import atexit, os, secrets, subprocess, sys
    os.environ.update(JAX_NUM_CPU_DEVICES="4", WEIGHTS_KEY=secrets.token_hex())
    server = subprocess.Popen([sys.executable, "server.py"], stdout=subprocess.PIPE)
    atexit.register(server.kill)
    assert server.stdout.readline()
    """,
    "remote.md": STAND_INS
    + """
    import os
    os.environ["SIGNED_URL"] = SIGNED_URL
    """,
    "sharding.md": """
    import os
    os.environ.update(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    """,
}


def examples_in(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)


def file_name_of(example):
    return (match := re.match(r"# (\w+\.py)\n", example)) and match[1]


def programs_in(page, *, on_gpu):
    text = page.read_text()
    parts = text.split("\n## ") if page.name == "recipes.md" else [text]
    programs = ["\n".join(e for e in examples_in(part) if not file_name_of(e)) for part in parts]
    return [program for program in programs if program and (NEEDS_A_GPU in program) == on_gpu]


def pages_to_run(*, on_gpu):
    pages = [page for page in PAGES if programs_in(page, on_gpu=on_gpu)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def check_programs(programs, folder, setting):
    """They share a process, since importing the frameworks takes longer than any of them."""
    script = textwrap.dedent(setting) + "import runpy\n"
    for number, program in enumerate(programs):
        (folder / f"example_{number}.py").write_text(program)
        script += f"runpy.run_path('example_{number}.py', run_name='__main__')\n"
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    printed = run_script(script, cwd=folder, environment=environment).splitlines()
    promised = re.findall(r"print\(.*\n((?: *# .*\n)+)", "\n".join(programs))
    assert printed == re.findall(r"^ *# (.*)", "".join(promised), re.M)


@pages_to_run(on_gpu=False)
def test_the_examples_run(page, tmp_path):
    for example in filter(file_name_of, examples_in(page.read_text())):
        (tmp_path / file_name_of(example)).write_text(example)
    check_programs(programs_in(page, on_gpu=False), tmp_path, SETTINGS.get(page.name, ""))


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
