"""Train a tagger, a classifier or a question answerer on labelled files."""

import argparse

from ..finetuning.arguments import FinetuningArguments
from ..flags import add_flags, given_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "elmo finetune --task TASK --model MODEL --train_file FILE --output_dir FOLDER"
    add_flags(parser, FinetuningArguments)


def run(arguments: argparse.Namespace) -> None:
    settings = FinetuningArguments(**given_flags(arguments, FinetuningArguments))
    from ..finetuning.finetuning import finetune

    finetune(settings)
