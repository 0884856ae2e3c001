"""Write a model for another tool: bilm-tf files for AllenNLP, or an ONNX graph."""

import argparse
import sys
from pathlib import Path

from ..model.errors import InputError, require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model folder, a Hub id or a source of `elmo convert`")
    parser.add_argument("out", type=Path, help="a new or empty folder, or a new .onnx file")
    parser.add_argument("--format", required=True, choices=["bilm-tf", "onnx"])


def run(arguments: argparse.Namespace) -> None:
    from .. import output_folder
    from ..convert.bilm_tf.writer import export_bilm_tf
    from ..loading import import_checkpoint

    if arguments.format == "onnx":
        print(f"The graph is {_export_onnx(arguments.model, arguments.out)}")
        return
    output_folder.check_unused(arguments.out)
    for note in export_bilm_tf(*import_checkpoint(arguments.model), arguments.out):
        print(f"elmo export: note: {note}", file=sys.stderr)
    print(f"The options and weights are in {arguments.out}")


def _export_onnx(source: str, out: Path) -> Path:
    """A folder gets the tokenizer too."""
    require_extra("onnx", "onnx", "--format onnx")
    from .. import output_folder
    from ..convert.onnx.export import export_onnx
    from ..loading import import_encoder

    is_file = out.suffix.lower() == ".onnx"
    if is_file and out.exists():
        raise InputError(f"{out} already exists. Name a new file for the output.")
    if not is_file:
        output_folder.check_unused(out)
    model, tokenizer = import_encoder(source)
    path = out if is_file else out / "model.onnx"
    with output_folder.staging(path.parent, last=path.name) as aside:
        export_onnx(model, aside / path.name)
        if not is_file:
            model.config.save_pretrained(aside)  # AutoTokenizer reads the model's type from it
            tokenizer.save_pretrained(aside)
    return path
