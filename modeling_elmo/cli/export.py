"""Write a model for another tool: bilm-tf files for AllenNLP, or an ONNX graph."""

import argparse
import sys
from pathlib import Path

from ..flags import Parser
from ..model.errors import InputError, require_extra


def add_arguments(parser: Parser) -> None:
    parser.add_argument("model", help="Export this folder, Hub id or checkpoint.")
    parser.add_argument("out", type=Path, help="Write a new or empty folder, or a new .onnx file.")
    parser.flag("format", "Write this format.", required=True, choices=["bilm-tf", "onnx"])
    parser.revision_flag()


def run(arguments: argparse.Namespace) -> None:
    from .. import output_folder
    from ..convert.bilm_tf.writer import export_bilm_tf
    from ..loading import import_checkpoint

    if arguments.format == "onnx":
        print(f"The graph is {_export_onnx(arguments.model, arguments.revision, arguments.out)}")
        return
    output_folder.check_empty(arguments.out)
    model, tokenizer = import_checkpoint(arguments.model, revision=arguments.revision)
    if model.config.vocab_padding:  # bilm-tf has exactly one row per word, with no padding.
        model.resize_token_embeddings(len(tokenizer))
    for note in export_bilm_tf(model, tokenizer, arguments.out):
        print(f"elmo export: note: {note}", file=sys.stderr)
    print(f"The options and weights are in {arguments.out}")


def _export_onnx(source: str, revision: str | None, out: Path) -> Path:
    """Write the graph, and if `out` is a folder also the tokenizer. Return the graph's path."""
    require_extra("onnx", "onnx", "--format onnx")
    from .. import output_folder
    from ..convert.onnx.export import export_onnx
    from ..loading import import_encoder

    is_file = out.suffix.lower() == ".onnx"
    if is_file and out.exists():
        raise InputError(f"{out} already exists. Name a new file for the output.")
    if not is_file:
        output_folder.check_empty(out)
    model, tokenizer = import_encoder(source, revision)
    path = out if is_file else out / "model.onnx"
    with output_folder.staging(path.parent, last=path.name) as temporary:
        export_onnx(model, temporary / path.name)
        if not is_file:
            model.config.save_pretrained(temporary)  # AutoTokenizer reads the model's type from it.
            tokenizer.save_pretrained(temporary)
    return path
