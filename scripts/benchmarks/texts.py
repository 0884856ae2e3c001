"""Text for the benchmarks."""

import random
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from modeling_elmo.data.formats.text import read_lines
from modeling_elmo.model.errors import InputError
from modeling_elmo.model.words import split_words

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


def write_zipf_text(path: Path, words: int) -> None:
    """Lines of about 25 words. Each word is its rank in hexadecimal, drawn by Zipf's law."""
    generator = np.random.default_rng(0)
    with path.open("w") as file:
        for done in range(0, words, 100_000):
            ranks = generator.zipf(1.25, min(100_000, words - done)).tolist()
            ends = generator.random(len(ranks)) < 1 / 25
            file.writelines(
                f"{rank:x}" + ("\n" if is_end else " ")
                for rank, is_end in zip(ranks, ends.tolist(), strict=True)
            )
