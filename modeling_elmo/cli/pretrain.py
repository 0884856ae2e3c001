"""Train a language model on text, from scratch or from another model."""

import argparse
from dataclasses import fields
from typing import Any

from ..training.arguments import PretrainingArguments
from ..training.pretraining import pretrain
from ..training.recipes import item_type, shipped_recipes, takes_many, with_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "elmo pretrain [recipe] --train_file TEXT --output_dir FOLDER [flags]"
    names = ", ".join(shipped_recipes())
    parser.add_argument("recipe", nargs="?", help=f"a YAML file of flags, or one of {names}")
    groups: dict[str, Any] = {}
    for flag in fields(PretrainingArguments):
        title, description = flag.metadata["group"], flag.metadata["help"]
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        options: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if flag.type is not bool:
            kind, choices = item_type(flag), flag.metadata.get("choices")
            options = {"type": kind, "choices": choices}
            options |= {} if choices else {"metavar": kind.__name__.upper()}
            options |= {"nargs": "+", "action": "extend"} if takes_many(flag) else {}
            description += "" if flag.default in (None, ()) else f" (default: {flag.default})"
        # None stands for a flag that was not given, and so leaves a recipe's line in force.
        groups[title].add_argument(f"--{flag.name}", default=None, help=description, **options)


def run(arguments: argparse.Namespace) -> None:
    given = {
        flag.name: tuple(value) if takes_many(flag) else value
        for flag in fields(PretrainingArguments)
        if (value := getattr(arguments, flag.name)) is not None
    }
    pretrain(with_recipe(arguments.recipe, given))
