"""The command line: `python -m interop` with `info`, `bench`, `warm-up`, `inspect` or `convert`."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from interop.api.info import facts, report
from interop.api.warming import warm_up
from interop.bench import command as bench
from interop.errors import InteropError


def _cast(text: str) -> tuple[str, str]:
    source, colon, destination = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError(f"{text!r} is not a cast such as float32:bfloat16")
    return source, destination


def _add_warm_up_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "casts", nargs="*", type=_cast, metavar="CAST", help="such as float32:bfloat16"
    )
    parser.add_argument("--saturate", action="store_true", help="the casts use saturate=True")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--device", help="the GPU to compile for (default: the first)")
    target.add_argument(
        "--architecture",
        action="append",
        help="such as sm_90, for a GPU that need not be present; may be repeated",
    )


def _warm_up(options: argparse.Namespace) -> None:
    for architecture in options.architecture or [None]:
        folder = warm_up(
            options.casts,
            saturate=options.saturate,
            device=options.device,
            architecture=architecture,
        )
        if folder is None:
            raise SystemExit(1)  # A warning has said why.
        print(f"The kernels for {architecture or options.device or 'this GPU'} are in {folder}")


def _add_checkpoint_commands(commands: Any) -> None:
    inspect = commands.add_parser("inspect", help="list the tensors of a checkpoint")
    inspect.add_argument("path", help="a file, a model's folder, or an address such as s3://")
    convert = commands.add_parser("convert", help="rewrite a checkpoint")
    convert.add_argument("source", help="a file, a model's folder, or an address such as s3://")
    convert.add_argument("destination", help="a .safetensors, .npy or .npz file, or a folder")
    convert.add_argument("--dtype", help="such as bfloat16; it casts the tensors of its own kind")
    convert.add_argument("--max-shard-bytes", type=float, metavar="N", help="such as 5e9")


def _run_checkpoint_command(options: argparse.Namespace) -> None:
    from interop.checkpoint import commands

    if options.command == "inspect":
        commands.inspect(options.path)
    else:
        commands.convert(
            options.source, options.destination, options.dtype, options.max_shard_bytes
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m interop")
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser(
        "info", help="print devices, instruction set, tuning, threads and frameworks"
    )
    info.add_argument("--json", action="store_true", help="print them as JSON")
    bench.add_options(commands.add_parser("bench", help="time copies on the host and each GPU"))
    _add_warm_up_options(commands.add_parser("warm-up", help="compile the CUDA kernels ahead"))
    _add_checkpoint_commands(commands)
    options = parser.parse_args(arguments)
    try:
        if options.command == "bench":
            bench.run(options)
        elif options.command == "warm-up":
            _warm_up(options)
        elif options.command in ("inspect", "convert"):
            _run_checkpoint_command(options)
        else:
            print(json.dumps(facts(), indent=1) if options.json else report())
        sys.stdout.flush()
    except BrokenPipeError:  # Its reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InteropError, OSError) as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")


if __name__ == "__main__":
    main()
