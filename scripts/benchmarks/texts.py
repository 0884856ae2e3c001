"""Text for the benchmarks."""

import random
import re
from pathlib import Path
from pydoc_data.topics import topics

from modeling_elmo.core.errors import InputError
from modeling_elmo.core.words import split_words
from modeling_elmo.data.text_files import read_lines

Sentences = list[list[str]]


def read_sentences(path: Path | None) -> Sentences:
    """The distinct sentences of a file, a line each, or else of Python's own manual, shuffled."""
    if path is None:
        pieces = re.split(r"(?<=[.?!])\s+|\n\n", "\n\n".join(topics.values()))
        lists = [split_words(piece, "punctuation") for piece in pieces]
        lists = [words for words in lists if 5 <= len(words) <= 60 and words[-1] == "."]
    else:
        try:
            lists = [line.split() for _, line in read_lines(path)]
        except InputError as error:
            raise SystemExit(str(error)) from error
    sentences = [list(words) for words in dict.fromkeys(map(tuple, lists))]
    if not sentences:
        raise SystemExit(f"{path} has no sentences. Give a file with one on each line.")
    random.Random(0).shuffle(sentences)
    return sentences


def windows(sentences: Sentences, rows: int, words: int, first_row: int = 0) -> Sentences:
    """Rows of equal length, cut from the sentences laid end to end, and round again if need be."""
    stream = [word for sentence in sentences for word in sentence]
    return [
        [stream[(row * words + place) % len(stream)] for place in range(words)]
        for row in range(first_row, first_row + rows)
    ]
