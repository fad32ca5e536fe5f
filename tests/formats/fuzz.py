"""Coverage-guided fuzzing of the decoders: `python -m tests.formats.fuzz FOLDER [libFuzzer flags]`.

The corpus and any failing input are kept in FOLDER.
"""

import gc
import sys
from pathlib import Path
from types import FunctionType

import atheris

from tests.formats import decoders


def instrument(*packages):
    # Not atheris's import hook: an editable install's own hook runs first, and nothing is covered.
    for obj in gc.get_objects():
        if type(obj) is FunctionType and str(obj.__module__).startswith(packages):
            atheris.instrument_func(obj)


def run_one(data):
    decoders.check(data)


def main(folder, *flags):
    corpus = Path(folder, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(decoders.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_len={decoders.MAX_INPUT}", "-timeout=10", f"-artifact_prefix={folder}/"]
    instrument("interop.formats")
    atheris.Setup([sys.argv[0], str(corpus), *options, *flags], run_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
