"""Which words and characters a new model knows: from the training text alone, or from a file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...model.errors import InputError
from ...model.words import MARKERS, PAD
from ..formats.text import exact_lines
from .storage import Corpus

# Longer words stay unknown. Looking a word up takes time that grows with the square of its length,
# up to the length of the longest known word.
MAX_WORD_CHARACTERS = 100


def frequent_words(
    corpus: Corpus, min_count: int, max_size: int, markers: Sequence[str] = MARKERS
) -> list[str]:
    """At most `max_size` words that occur `min_count` times or more, most frequent first."""
    found = corpus.most_frequent(max_size + len(markers), min_count, MAX_WORD_CHARACTERS)
    words = [word for word in found if word not in markers]
    if not words:
        raise InputError(
            f"{corpus.name} has no word of up to {MAX_WORD_CHARACTERS} characters that occurs "
            f"{min_count} times, so there is nothing to predict. Use more text, a lower "
            "--min_count or another --word_splitting."
        )
    return words[:max_size]


def frequent_characters(corpus: Corpus, min_count: int) -> list[str]:
    """The code points that occur `min_count` times or more, most frequent first."""
    totals: Counter[str] = Counter()
    for words, counts in corpus.distinct():
        for word, count in zip(words, counts.tolist(), strict=True):
            for character in "" if word in MARKERS else word:
                totals[character] += count
    return [character for character, count in totals.most_common() if count >= min_count]


def read_vocabulary_file(path: Path) -> list[str]:
    """bilm-tf's: a word on each line, the markers among them."""
    words: dict[str, None] = {}
    for number, line in exact_lines(path):
        word = line.strip(" \t")  # a no-break space can be a word of its own
        if word in ("", "!!!MAXTERMID"):  # bilm-tf gives the second no row
            continue
        if word in words or word == PAD:
            raise InputError(
                f"{path}, line {number}: {word!r} is already a word. Give this row another name."
            )
        words[word] = None
    return list(words)


def given_words(path: Path, corpus: Corpus) -> list[str]:
    """A file's words, sorted by their counts in the corpus, as the softmaxes expect."""
    counts = {word: 0 for word in read_vocabulary_file(path) if word not in MARKERS}
    for words, found in corpus.distinct():
        counts.update(pair for pair in zip(words, found.tolist(), strict=True) if pair[0] in counts)
    if not any(counts.values()):
        raise InputError(
            f"No word of {path} occurs in {corpus.name}. Give a file with one word, and nothing "
            "else, on each line."
        )
    return sorted(counts, key=lambda word: -counts[word])
