"""Turn a bilm-tf checkpoint into a model folder."""

import argparse
from pathlib import Path

from .. import output_folder
from ..convert.importing import import_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a folder with options.json and the HDF5 weights")
    parser.add_argument("out", type=Path, help="a new or empty folder for the model")


def run(arguments: argparse.Namespace) -> None:
    output_folder.check_unused(arguments.out)
    model, tokenizer = import_checkpoint(arguments.source)
    output_folder.save_model(model, tokenizer, arguments.out)
    print(f"The model is in {arguments.out}")
