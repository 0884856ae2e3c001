"""Time each command's help, and its error for a mistyped flag, beside those of a released copy.

Each figure is the median of whole processes. The two copies take turns, so they share the load.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import machine

from modeling_elmo.cli.main import COMMANDS
from modeling_elmo.terminal import markdown_table

_CHECKOUT = Path(__file__).parents[2]
_FLAGS = ("--help", "--no_such_flag")
# This is what the installed `elmo` script runs. That script itself belongs to only one copy.
_ELMO = ("-c", "import sys; from modeling_elmo.cli.main import main; sys.exit(main())")
STARTS = {
    "elmo": _ELMO,
    **{f"elmo {name}": (*_ELMO, name) for name in COMMANDS},
    "python -m modeling_elmo": ("-m", "modeling_elmo"),
    "scripts/pretrain.py": ("scripts/pretrain.py",),
}


def show_usage(copy: Path, words: Sequence[str]) -> None:
    environment = {**os.environ, "PYTHONPATH": str(copy.resolve())}
    result = subprocess.run(
        [sys.executable, *words], cwd=copy, env=environment, capture_output=True, text=True
    )
    if "usage: elmo" not in result.stdout + result.stderr:  # a crash would look quick
        raise RuntimeError(f"{' '.join(words)} showed no usage in {copy}:\n{result.stderr}")


def median_seconds(copies: Sequence[Path], words: Sequence[str], rounds: int) -> list[float]:
    times = [
        [machine.seconds(partial(show_usage, copy, words)) for copy in copies]
        for _ in range(rounds)
    ]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--release", type=Path, required=True, help="a checkout of the released code")
    add("--starts", nargs="+", choices=STARTS, default=STARTS, help="by default, all")
    add("--rounds", type=int, default=3)
    arguments = parser.parse_args(argv)
    if not (arguments.release / "modeling_elmo/__init__.py").is_file():
        parser.error(f"{arguments.release} does not hold modeling_elmo. Name a checkout's root.")

    copies = arguments.release, _CHECKOUT
    for copy in copies:  # the first start compiles the bytecode and fills the disk cache
        show_usage(copy, [*_ELMO, "--help"])
    rows = []
    for name in arguments.starts:
        for flag in _FLAGS:
            released, ours = median_seconds(copies, [*STARTS[name], flag], arguments.rounds)
            figures = f"{released:.2f}", f"{ours:.2f}", f"{released / ours:.1f}"
            rows.append([f"`{name} {flag}`", *figures])
    print(machine.describe())
    print(markdown_table(["", "release, s", "this code, s", "ratio"], rows))


if __name__ == "__main__":
    main()
