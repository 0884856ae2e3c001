"""Which words and characters a new model knows. Only ever built from the training text."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.tokenization import ElmoTokenizer
from ..core.words import BOS_ID, EOS_ID, MARKERS
from .corpus import Corpus

# Longer words stay unknown. Looking a word up takes time that grows with the square of its length,
# up to the length of the longest known word.
MAX_WORD_CHARACTERS = 100


def frequent_words(corpus: Corpus, min_count: int, max_size: int) -> list[str]:
    """At most `max_size` words that occur `min_count` times or more, most frequent first."""
    counts = corpus.counts()
    words = [
        corpus.distinct[index]
        for index in np.argsort(-counts, kind="stable")
        if index >= len(MARKERS)
        and counts[index] >= min_count
        and len(corpus.distinct[index]) <= MAX_WORD_CHARACTERS
    ]
    if not words:
        raise InputError(
            f"{corpus.path} has no word of up to {MAX_WORD_CHARACTERS} characters that occurs "
            f"{min_count} times, so there is nothing to predict. Use more text, a lower "
            "--min_count or another --word_splitting."
        )
    return words[:max_size]


def frequent_characters(corpus: Corpus, min_count: int) -> list[str]:
    """The code points that occur `min_count` times or more, most frequent first."""
    totals: Counter[str] = Counter()
    skip = len(MARKERS)
    for word, count in zip(corpus.distinct[skip:], corpus.counts()[skip:].tolist(), strict=True):
        for character in word:
            totals[character] += count
    return [character for character, count in totals.most_common() if count >= min_count]


def word_ids(corpus: Corpus, tokenizer: ElmoTokenizer) -> NDArray[np.int64]:
    """The vocabulary's id for each of `corpus.distinct`."""
    return np.array(tokenizer.convert_tokens_to_ids(corpus.distinct), dtype=np.int64)


def target_counts(corpus: Corpus, tokenizer: ElmoTokenizer) -> NDArray[np.int64]:
    """How often each direction has to predict each word of the vocabulary: [2, vocabulary]."""
    counts = np.zeros((2, len(tokenizer)), dtype=np.int64)
    np.add.at(counts[0], word_ids(corpus, tokenizer), corpus.counts())
    counts[1] = counts[0]
    counts[0, EOS_ID] += len(corpus.line_lengths)
    counts[1, BOS_ID] += len(corpus.line_lengths)
    return counts
