"""Turn a published checkpoint into a model folder."""

import argparse
from itertools import islice
from pathlib import Path
from typing import Any

from ..convert.catalogue import NAMES
from ..data.formats.sentence_files import FORMATS, SentenceFile
from ..embedding.options import WARM_UP_WORDS
from ..model.errors import InputError
from ..model.words import SPLITTING_RULES, split_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="+",
        help="a folder, an archive, a URL, an options file and a weights file, a model of your "
        f"own, or one of: {NAMES}",
    )
    parser.add_argument("out", type=Path, help="a new or empty folder for the model")
    parser.add_argument("--softmax-file", help="a bilm-tf softmax, which makes a language model")
    parser.add_argument("--vocab-file", help="the words of that softmax or of a word-level model")
    parser.add_argument(
        "--word-splitting",
        choices=SPLITTING_RULES,
        help="how the model's tokenizer cuts raw text (default: punctuation; character for SeqVec)",
    )
    parser.add_argument(
        "--warm-up",
        type=Path,
        metavar="FILE",
        help=f"start every text from the mean state over the first {WARM_UP_WORDS:,} words of "
        "this one, instead of from zero",
    )
    parser.add_argument("--input-format", choices=FORMATS, help="of that file (default: by ending)")


def run(arguments: argparse.Namespace) -> None:
    from .. import output_folder
    from ..embedding.warm_start import first_sentences, warm_up
    from ..hub.cards import add_provenance
    from ..loading import import_checkpoint

    output_folder.check_unused(arguments.out)
    text = arguments.warm_up and SentenceFile(arguments.warm_up, arguments.input_format)
    # Read before a long download. Each sentence has a word, so this many are enough.
    contents = list(islice(filter(None, (s.content for s in text or ())), WARM_UP_WORDS))
    if text and not contents:
        raise InputError(f"{text.name} has no words. Give a text like the model's training text.")
    model, tokenizer = import_checkpoint(
        arguments.source, softmax_file=arguments.softmax_file, vocab_file=arguments.vocab_file
    )
    if arguments.word_splitting:
        tokenizer = tokenizer.with_word_splitting(arguments.word_splitting)
    if text:
        sentences = first_sentences(
            split_words(content, tokenizer.word_splitting) if isinstance(content, str) else content
            for content in contents
        )
        encoder: Any = model.base_model
        warm_up(encoder, tokenizer, sentences)
        facts = {"text": arguments.warm_up.name, "words read": sum(map(len, sentences))}
        add_provenance(model, "warm start", facts)
    output_folder.save_model(model, tokenizer, arguments.out)
    print(f"The model is in {arguments.out}")
