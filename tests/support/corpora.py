"""Corpora from files, and back to text."""

import numpy as np

from modeling_elmo.data.corpus.cache import temporary_corpus
from modeling_elmo.data.corpus.sources import Files, find_files
from modeling_elmo.data.corpus.writer import Preprocessing
from modeling_elmo.data.formats.columns import Columns
from modeling_elmo.data.formats.input_file import InputFile


def texts_in(path, kind=None, *columns, **options):
    file = InputFile(path, kind, Columns(texts=columns), **options)
    return [text for _, text in file.single_texts()]


def corpus_of(*patterns, columns=(), **preprocessing):
    files = Files(find_files(patterns), columns=columns)
    return temporary_corpus(files, Preprocessing("whitespace", **preprocessing))


def lines_of(corpus, text=None):
    """`text` is by default the whole corpus in its own order."""
    words = np.array(["\n", *(word for some, _ in corpus.distinct() for word in some)], object)
    text = corpus.read(0, corpus.num_targets) if text is None else text
    return [line.strip() for line in " ".join(words[text]).split("\n") if line.strip()]
