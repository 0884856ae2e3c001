"""Reads the text files of GloVe, word2vec and fastText: a word and its numbers on each line.

Those of word2vec and fastText open with a header, which has the count of words and their size.
"""

import re
from array import array
from collections.abc import Container
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...console import progress_bar
from ...model.errors import InputError
from .records import LineError, errors_with_filename
from .text import NumberedLines, all_lines

_HEADER = re.compile(r"([0-9]+)[ \t]+([0-9]+)")
_BINARY_EXTENSIONS = {".bin", ".ftz", ".kv", ".model", ".npy"}


def read_word_vectors(
    path: Path, max_words: int, wanted: Container[str] = ()
) -> tuple[list[str], NDArray[np.float32], int]:
    """Return the first `max_words` words and any `wanted` ones, their vectors, and the word count.

    All the lines are checked. A word that is listed twice keeps its first vector.
    """
    if _BINARY_EXTENSIONS & {suffix.lower() for suffix in path.suffixes[-2:]}:
        raise InputError(f"{path} is a binary file. Give the vectors as text: .txt or .vec.")
    # Only spaces and tabs separate, as a no-break space can be a word.
    lines = ((n, text) for n, line in all_lines(path) if (text := line.rstrip(" \t")))
    with errors_with_filename(path):
        return _read(lines, max_words, wanted)


def _read(
    lines: NumberedLines, max_words: int, wanted: Container[str]
) -> tuple[list[str], NDArray[np.float32], int]:
    number, first = next(lines, (1, ""))
    promised = None
    if header := _HEADER.fullmatch(first.strip()):
        promised, size = map(int, header.groups())
    else:
        size, lines = len(_fields(first)) - 1, chain([(number, first)], lines)
    if size < 1 or promised == 0:
        raise LineError(number, "a word and its numbers belong here, with spaces between them.")

    words: dict[str, None] = {}
    values, count = array("f"), 0
    for number, line in progress_bar(lines, "Reading vectors", promised, leave=False):
        word, numbers = _split(number, line, size)
        count += 1
        if (len(words) < max_words or word in wanted) and word not in words:
            words[word] = None
            values.frombytes(_parse(number, numbers).tobytes())
    if promised is not None and count != promised:
        cure = "The file is cut short: fetch it again." if count < promised else "Fix the header."
        raise LineError(number, f"the header promises {promised:,} words, not {count:,}. {cure}")
    return list(words), np.frombuffer(values, np.float32).reshape(-1, size), count


def _fields(line: str) -> list[str]:
    return list(filter(None, line.replace("\t", " ").split(" ")))


def _split(number: int, line: str, size: int) -> tuple[str, list[str]]:
    fields = _fields(line)
    if len(fields) == size and line[0] in " \t":  # Some tools list a blank as a word.
        return " ", fields
    parts, numbers = fields[:-size], fields[-size:]
    # A few of GloVe's words have spaces, as ". . ." does. A further number is a mistake.
    if not parts or (len(parts) > 1 and re.fullmatch(r"[-+]?\.?[0-9][-+.0-9eE]*", parts[-1])):
        raise LineError(
            number,
            f"there are {len(fields) - 1} numbers after the word, where the first line sets "
            f"{size}. The file is ragged or cut short: fix it, or fetch it again.",
        )
    return " ".join(parts), numbers


def _parse(number: int, numbers: list[str]) -> NDArray[np.float32]:
    try:
        vector = np.array(numbers, np.float64)
    except ValueError as error:
        problem = f"only numbers such as -0.25 may follow the word ({str(error)[:80]})."
        raise LineError(number, f"{problem} Fix the line, or remove it.") from error
    if not np.abs(vector).max() < 1e15:  # This is also true of NaN.
        raise LineError(number, "a number is not finite. Fix the line, or remove it.")
    return vector.astype(np.float32)
