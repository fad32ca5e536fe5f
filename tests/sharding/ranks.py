"""Runs a module's `check_` functions in several processes, which talk over loopback."""

import importlib
import json
import multiprocessing
import os
import socket
import sys
import tempfile
import traceback
from pathlib import Path

from tests.support import run_python


def checks_in(module):
    """Read from the text, since importing the module would start its frameworks here."""
    lines = Path(__file__).with_name(f"{module}.py").read_text().splitlines()
    return [line[4:].partition("(")[0] for line in lines if line.startswith("def check_")]


def run_checks(module, ranks):
    """Each check's failures, by name."""
    with tempfile.TemporaryDirectory() as folder:
        run_python("-m", __name__, module, str(ranks), folder)
        reports = [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(ranks)]
    return {name: "".join(report[name] for report in reports) for name in checks_in(module)}


def _rank(module, rank, ranks, folder, port):
    context = module.start(rank, ranks, Path(folder), port)
    report = {}

    def die():
        """Ends this rank with no clean-up, as a kill would, in a check that has passed so far."""
        Path(folder, f"{rank}.json").write_text(json.dumps(report | {name: ""}))
        os._exit(0)

    context.die = die
    for name in checks_in(module.__name__.rpartition(".")[2]):
        try:
            getattr(module, name)(context)
            report[name] = ""
        except (Exception, module.pytest.fail.Exception):
            report[name] = f"rank {rank}: {traceback.format_exc()}"
            print(report[name], file=sys.stderr)
    Path(folder, f"{rank}.json").write_text(json.dumps(report))
    module.stop()


def main(name, ranks, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    module = importlib.import_module(f"tests.sharding.{name}")  # Once, for all the ranks.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    processes = [
        fork.Process(target=_rank, args=(module, rank, ranks, folder, port), daemon=True)
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(180 / ranks)
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    sys.exit(0 if set(codes) == {0} else f"the ranks ended with {codes}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
