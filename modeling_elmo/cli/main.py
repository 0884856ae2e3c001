"""The `elmo` command: finds the subcommand, and prints bad input as one short error."""

import argparse
import io
import sys
from collections.abc import Sequence

from ..model.errors import InputError
from . import (
    convert,
    embed,
    env,
    evaluate,
    explore,
    export,
    finetune,
    generate,
    pretrain,
    probe,
    score,
    substitute,
)

COMMANDS = {
    "convert": convert,
    "embed": embed,
    "export": export,
    "pretrain": pretrain,
    "evaluate": evaluate,
    "generate": generate,
    "score": score,
    "substitute": substitute,
    "finetune": finetune,
    "explore": explore,
    "probe": probe,
    "env": env,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="elmo", description="Convert, use, train and test ELMo models."
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        # No abbreviations: a flag added later would break a script that used one.
        command.add_arguments(
            subparsers.add_parser(
                name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
            )
        )
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] in COMMANDS:
        words = [_respell(word, subparsers.choices[words[0]]) for word in words]
    arguments, unknown = parser.parse_known_args(words)
    if unknown:  # argparse would show the list of commands, and not this one's flags
        subparsers.choices[arguments.command].error(f"unrecognized arguments: {' '.join(unknown)}")

    if isinstance(sys.stdout, io.TextIOWrapper):  # a word that cannot be shown must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _quieten_transformers()
        COMMANDS[arguments.command].run(arguments)
    except (InputError, OSError) as error:
        print(f"elmo {arguments.command}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"elmo {arguments.command}: interrupted", file=sys.stderr)
        return 130
    return 0


def _quieten_transformers() -> None:
    """Its loading report would bury our one-line account of the same problem."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


def _respell(word: str, parser: argparse.ArgumentParser) -> str:
    """AllenNLP's flags have hyphens and Trainer's have underscores. Here either will do."""
    flag, equals, value = word.partition("=")
    known = {name.replace("_", "-"): name for name in parser._option_string_actions}
    return known.get(flag.replace("_", "-"), flag) + equals + value
