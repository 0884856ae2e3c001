"""Batches that are bounded by their number of words, for every command that only reads a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

Words = TypeVar("Words")

BATCH_WORDS = 4096  # These are positions, so markers and padding count.


def plan_batches(
    lengths: Sequence[int], batch_words: int = BATCH_WORDS, batch_size: int | None = None
) -> Iterator[list[int]]:
    """Yield each batch's indices. Texts of similar length go together, the longest first."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    first = 0
    while first < len(order):
        count = max(1, batch_words // lengths[order[first]])
        count = min(count, batch_size or count)
        yield order[first : first + count]
        first += count


def read_ahead(
    sentences: Iterable[Words],
    positions: int,
    length: Callable[[Any], int] = lambda words: len(words) + 2,
) -> Iterator[list[Words]]:
    """Yield consecutive sentences in groups of about this many positions, to plan batches in."""
    group, count = [], 0
    for words in sentences:
        group.append(words)
        count += length(words)
        if count >= positions:
            yield group
            group, count = [], 0
    if group:
        yield group
