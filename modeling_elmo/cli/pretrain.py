"""Train a language model on text, from scratch or from another model."""

import argparse

from ..flags import Parser
from ..training.arguments import declare_flags
from ..training.recipes import shipped_recipes, with_recipe


def add_arguments(parser: Parser) -> None:
    parser.usage = "elmo pretrain [recipe] --train_file TEXT --output_dir FOLDER [flags]"
    parser.epilog = (
        "To turn off a switch such as --streaming that a recipe sets, pass --no_streaming."
    )
    names = ", ".join(shipped_recipes())
    text = f"Take flags from a YAML file, or from one of {names}."
    parser.add_argument("recipe", nargs="?", help=text)
    declare_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..training.pretraining import pretrain

    pretrain(with_recipe(arguments.recipe, arguments.given))
