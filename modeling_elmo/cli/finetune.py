"""Train a tagger, a classifier or a question answerer on labelled files."""

import argparse

from ..finetuning.arguments import FinetuningArguments, declare_flags
from ..flags import Parser


def add_arguments(parser: Parser) -> None:
    parser.usage = "elmo finetune --task TASK --model MODEL --train_file FILE --output_dir FOLDER"
    declare_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = FinetuningArguments(**arguments.given)
    from ..finetuning.finetuning import finetune

    finetune(settings)
