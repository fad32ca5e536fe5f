"""The command line: `python -m interop info` and `python -m interop bench`."""

import argparse
from collections.abc import Sequence

from interop.api.info import report
from interop.bench import command as bench
from interop.errors import InteropError


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m interop")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print devices, instruction set, threads and frameworks")
    bench.add_options(commands.add_parser("bench", help="time copies on the host and each GPU"))
    options = parser.parse_args(arguments)
    try:
        if options.command == "bench":
            bench.run(options)
        else:
            print(report())
    except InteropError as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")


if __name__ == "__main__":
    main()
