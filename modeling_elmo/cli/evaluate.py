"""Measure a language model's perplexity on a text file, in both directions."""

import argparse
import json

from ..data.formats.sentence_files import FORMATS
from ..model.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="+", help="files, globs or folders, as for pretraining")
    parser.add_argument("--input_format", choices=FORMATS, help="by default, each file's ending")
    parser.add_argument("--column", nargs="+", default=[], help="a table's text columns")
    parser.add_argument("--model", required=True, help="a model folder or a Hub id")
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    parser.add_argument(
        "--reset_state",
        action="store_true",
        help="start each line from a zero state, instead of carrying the state from line to line",
    )
    parser.add_argument(
        "--batch_size",
        type=int,
        default=1,
        help="with carried state, read this many stretches of the file side by side: faster, but "
        "each starts from a zero state (default: 1)",
    )
    parser.add_argument("--device", default="cpu", help="a PyTorch device (default: cpu)")


def run(arguments: argparse.Namespace) -> None:
    from ..data.corpus.cache import temporary_corpus
    from ..data.corpus.sources import Files, find_files
    from ..data.corpus.windows import EncodedCorpus
    from ..data.corpus.writer import Preprocessing
    from ..evaluation.perplexity import evaluate
    from ..evaluation.window_scorer import DIRECTIONS, describe_direction
    from ..hub.saved_models import load_saved
    from ..model.language_model import ElmoForLanguageModeling
    from ..ops.devices import check_device

    if arguments.batch_size < 1:
        raise InputError(f"--batch_size is {arguments.batch_size}, but must be 1 or more.")
    check_device(arguments.device)
    files = Files(find_files(arguments.file), arguments.input_format, arguments.column)
    model, tokenizer = load_saved(arguments.model, ElmoForLanguageModeling)
    corpus = temporary_corpus(files, Preprocessing(tokenizer.word_splitting))
    model.to(arguments.device)
    figures = evaluate(
        model, EncodedCorpus(corpus, tokenizer), arguments.reset_state, arguments.batch_size
    )
    if arguments.json:
        print(json.dumps(figures))
        return
    for direction in DIRECTIONS:
        print(describe_direction(figures, direction))
    print(
        f"{figures['targets']} targets in {figures['lines']} lines, {figures['unknown_words']} of "
        f"them outside the vocabulary; state {figures['state']} between lines"
    )
