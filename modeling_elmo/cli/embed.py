"""Write the vectors of a file's sentences. Takes the flags of `allennlp elmo`."""

import argparse
import os
from pathlib import Path

from ..convert.catalogue import DEFAULT_OPTIONS_FILE, DEFAULT_WEIGHT_FILE
from ..data.formats.sentence_files import FORMATS, TABLES, SentenceFile
from ..embedding.options import BATCH_WORDS, LAYER_NAMES, OUTPUT_FORMATS, POOLS, PRECISIONS
from ..model.errors import InputError
from ..model.options import IMPLEMENTATIONS
from ..model.words import SPLITTING_RULES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", help="a file, compressed or not, or - for standard input")
    parser.add_argument("output", type=Path, help="a new .hdf5, .parquet or .safetensors file")

    add = parser.add_argument_group("model").add_argument
    add(
        "--model", help="a model folder, a Hub id or a source of `elmo convert` (default: original)"
    )
    add("--options-file", help="a path or URL, in place of --model")
    add("--weight-file", help="a path or URL, in place of --model")
    add("--device", help="a PyTorch device (default: cpu)")
    add("--cuda-device", type=int, default=-1, metavar="N", help="the same as --device cuda:N")
    add("--precision", choices=PRECISIONS, default="fp32", help="(default: %(default)s)")
    add("--implementation", choices=IMPLEMENTATIONS, help="of the model's layers (default: auto)")
    add(
        "--batch-words",
        type=int,
        default=BATCH_WORDS,
        metavar="N",
        help="the most positions in a batch (default: %(default)s)",
    )
    add("--batch-size", type=int, metavar="N", help="the most sentences in a batch")

    vectors = parser.add_argument_group("vectors")
    add = vectors.add_mutually_exclusive_group().add_argument
    for name, meaning in (
        ("all", "every layer (default)"),
        ("top", "the top layer"),
        ("average", "the layers' mean"),
    ):
        add(f"--{name}", dest="layers", action="store_const", const=name, help=meaning)
    add("--layers", help=f"{', '.join(LAYER_NAMES)} or a layer's number")
    vectors.add_argument("--pool", choices=POOLS, help="one vector a sentence, not one a word")

    add = parser.add_argument_group("input").add_argument
    add("--input-format", choices=FORMATS, help="(default: by the file's ending, or else text)")
    add(
        "--word-splitting",
        choices=SPLITTING_RULES,
        help="how raw text is cut (default: whitespace)",
    )
    add("--column", help="the words' column in CoNLL, from 1, or its name in a table or JSON")
    add("--id-column", help="the field in JSON lines that names each result")

    add = parser.add_argument_group("output").add_argument
    add("--output-format", choices=OUTPUT_FORMATS, help="(default: by the ending, or else hdf5)")
    add("--forget-sentences", action="store_true", help="leave the sentences' text out")
    add("--use-sentence-keys", action="store_true", help="name each result by its sentence")
    add("--overwrite", action="store_true", help="replace the output, or another unfinished run")
    add("--file-friendly-logging", action="store_true", help="print progress rarely, a line a time")
    # AllenNLP took these, and they changed nothing in its output.
    add("--vocab-path", help=argparse.SUPPRESS)
    add("--include-package", help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> None:
    from ..embedding.distributed import Team
    from ..embedding.embedder import Embedder
    from ..embedding.files.job import EmbeddingJob
    from ..embedding.layer_selection import LayerSelection

    if arguments.model and (arguments.options_file or arguments.weight_file):
        raise InputError("--model and --options-file or --weight-file each name a model. Give one.")
    source = arguments.model or (
        arguments.options_file or DEFAULT_OPTIONS_FILE,
        arguments.weight_file or DEFAULT_WEIGHT_FILE,
    )
    layers = arguments.layers or "all"
    path = None if arguments.input == "-" else Path(arguments.input)
    job = EmbeddingJob(
        SentenceFile(path, arguments.input_format, arguments.column, arguments.id_column),
        arguments.output,
        LayerSelection(
            int(layers) if layers.removeprefix("-").isdecimal() else layers, arguments.pool
        ),
        output_format=arguments.output_format,
        forget_sentences=arguments.forget_sentences,
        use_sentence_keys=arguments.use_sentence_keys,
        overwrite=arguments.overwrite,
        slow_progress=arguments.file_friendly_logging,
    )
    device = arguments.device
    if device is None and arguments.cuda_device >= 0:
        device = f"cuda:{arguments.cuda_device}"
    team = Team() if int(os.environ.get("WORLD_SIZE", "1")) > 1 else None
    if team is not None and device in (None, team.device.type):
        device = team.device

    own_rules: list[str] = []

    def load() -> Embedder:
        embedder = Embedder(
            source,
            device,
            arguments.precision,
            word_splitting=arguments.word_splitting or "whitespace",
            batch_words=arguments.batch_words,
            batch_size=arguments.batch_size,
            implementation=arguments.implementation,
        )
        own_rules.append(embedder.tokenizer.word_splitting)
        return embedder

    if team is not None and not team.is_first:
        team.serve(lambda: load()._batcher, job.selection)
        return
    try:
        count = job.run(load, team)
    finally:
        if team is not None:
            team.dismiss()
    shared = "" if team is None else f", from {team.size} processes"
    print(f"{arguments.output} holds {count:,} sentences, read as {job.sentences.format}{shared}")
    is_raw = job.sentences.format in ("text", "jsonl", *TABLES)
    if is_raw and arguments.word_splitting is None and (other := set(own_rules) - {"whitespace"}):
        print(f"Text was split at white space. The model's own rule: --word-splitting {min(other)}")
