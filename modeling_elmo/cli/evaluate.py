"""Measure a language model's perplexity on a text file, in both directions."""

import argparse
import json

from ..data.formats.sentence_files import FORMATS
from ..flags import Parser


def add_arguments(parser: Parser) -> None:
    flag = parser.flag
    parser.add_argument("file", nargs="+", help="Read these files, globs or folders.")
    parser.model_flags("Use this folder, Hub id or checkpoint. It needs a softmax.", required=True)
    flag("input_format", "Read the text in this format, whatever its ending.", choices=FORMATS)
    flag("column", "Take the text from these columns of a table.", nargs="+", default=())
    flag("json", "Print the figures as one JSON object.", action="store_true")
    text = "Start each line from a zero state, instead of carrying the state from line to line."
    flag("reset_state", text, action="store_true")
    text = "Read this many stretches side by side. That is faster, but each starts from zero."
    flag("batch_size", text, type=int, default=1, least=1)
    parser.device_flag()


def run(arguments: argparse.Namespace) -> None:
    from ..data.corpus.cache import temporary_corpus
    from ..data.corpus.sources import Files, find_files
    from ..data.corpus.windows import EncodedCorpus
    from ..data.corpus.writer import Preprocessing
    from ..evaluation.perplexity import evaluate
    from ..evaluation.window_scorer import DIRECTIONS, describe_direction
    from ..loading import import_language_model
    from ..ops.devices import check_device

    check_device(device := arguments.device or "cpu")
    files = Files(find_files(arguments.file), arguments.input_format, arguments.column)
    model, tokenizer = import_language_model(arguments.model, arguments.revision)
    corpus = temporary_corpus(files, Preprocessing(tokenizer.word_splitting))
    model.to(device)  # type: ignore[arg-type]
    metrics = evaluate(
        model, EncodedCorpus(corpus, tokenizer), arguments.reset_state, arguments.batch_size
    )
    if arguments.json:
        print(json.dumps(metrics))
        return
    for direction in DIRECTIONS:
        print(describe_direction(metrics, direction))
    print(
        f"{metrics['targets']} targets in {metrics['lines']} lines, {metrics['unknown_words']} of "
        f"them outside the vocabulary; state {metrics['state']} between lines"
    )
