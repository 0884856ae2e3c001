"""A text file cut into words, held as four bytes a word."""

from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.words import MARKERS, word_splitter
from .text_files import text_dataset


@dataclass(frozen=True)
class Corpus:
    path: Path
    distinct: list[str]  # the markers, then each word in order of first use
    words: NDArray[np.int32]  # the whole text, as indices into `distinct`
    line_lengths: NDArray[np.int64]  # words in each line

    def counts(self) -> NDArray[np.int64]:
        """How often each of `distinct` occurs."""
        return np.bincount(self.words, minlength=len(self.distinct))


def read_corpus(path: Path, word_splitting: str, max_words: int | None = None) -> Corpus:
    """Read a sentence or paragraph a line, up to `max_words`. Blank lines are skipped."""
    split = word_splitter(word_splitting).pre_tokenize_str
    numbers = {marker: index for index, marker in enumerate(MARKERS)}
    words, line_lengths = array("i"), []
    for row in text_dataset(path):
        pieces = split(row["text"])[: None if max_words is None else max_words - len(words)]
        words.extend([numbers.setdefault(word, len(numbers)) for word, _ in pieces])
        line_lengths.append(len(pieces))
        if len(words) == max_words:
            break
    if not words:
        raise InputError(f"{path} has no words. Give a text file with a sentence on each line.")
    return Corpus(
        path, list(numbers), np.frombuffer(words, np.int32), np.array(line_lengths, np.int64)
    )
