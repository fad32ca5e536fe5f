"""Coverage-guided fuzzing of the parsers: `python -m tests.checkpoint.fuzz FOLDER [flags]`.

The flags are libFuzzer's. The corpus and any failing input are kept in FOLDER.
"""

import sys
from pathlib import Path

import atheris

from tests.checkpoint import parsers
from tests.formats.fuzz import instrument


def main(folder, *flags):
    corpus, scratch = Path(folder, "corpus"), Path(folder, "scratch").absolute()
    for path in (corpus, scratch):
        path.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(parsers.seeds(scratch)):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_len={parsers.MAX_INPUT}", "-timeout=60", f"-artifact_prefix={folder}/"]
    instrument("interop.checkpoint", "pickle", "zipfile")

    def run_one(data):
        parsers.check(data, scratch)

    atheris.Setup([sys.argv[0], str(corpus), *options, *flags], run_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
