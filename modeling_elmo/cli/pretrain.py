"""Train a language model on text, from scratch or from another model."""

import argparse

from ..flags import add_flags, given_flags
from ..training.arguments import PretrainingArguments
from ..training.recipes import shipped_recipes, with_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "elmo pretrain [recipe] --train_file TEXT --output_dir FOLDER [flags]"
    names = ", ".join(shipped_recipes())
    parser.add_argument("recipe", nargs="?", help=f"a YAML file of flags, or one of {names}")
    add_flags(parser, PretrainingArguments)


def run(arguments: argparse.Namespace) -> None:
    from ..training.pretraining import pretrain

    pretrain(with_recipe(arguments.recipe, given_flags(arguments, PretrainingArguments)))
