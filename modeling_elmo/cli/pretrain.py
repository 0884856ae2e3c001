"""Train a model from scratch on a text file."""

import argparse
from dataclasses import MISSING, fields
from typing import get_args

from ..training.arguments import PretrainingArguments
from ..training.pretraining import pretrain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag in fields(PretrainingArguments):
        name, description = f"--{flag.name}", flag.metadata["help"]
        if flag.type is bool:
            parser.add_argument(name, action="store_true", help=description)
            continue
        has_value = flag.default not in (MISSING, None)
        parser.add_argument(
            name,
            type=(get_args(flag.type) or [flag.type])[0],  # the X of "X | None"
            default=flag.default,
            required=flag.default is MISSING,
            choices=flag.metadata.get("choices"),
            help=description + (" (default: %(default)s)" if has_value else ""),
        )


def run(arguments: argparse.Namespace) -> None:
    values = {flag.name: getattr(arguments, flag.name) for flag in fields(PretrainingArguments)}
    pretrain(PretrainingArguments(**values))
