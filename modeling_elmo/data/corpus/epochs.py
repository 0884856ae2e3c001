"""The order of the lines in one pass over a corpus.

Blocks are shuffled, and the lines inside each. Any part of that order can be read without the
rest, so a process reads only its own share, and a run resumes without reading anything again.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .storage import GAP, Corpus


class Epoch:
    dtype: Any = np.int32

    def __init__(
        self, corpus: Corpus, seed: tuple[int, int] | None = None, shuffles_lines: bool = True
    ) -> None:
        """Shuffle the corpus with `seed`, or keep its original order if there is none."""
        self.corpus, self._seed, self._shuffles_lines = corpus, seed, shuffles_lines
        self._order = np.arange(len(corpus.blocks) - 1)
        if seed is not None:
            np.random.default_rng([*seed, 0]).shuffle(self._order)
        sizes = np.diff(corpus.blocks, axis=0)[self._order]
        bounds = np.pad(sizes.cumsum(axis=0), ((1, 0), (0, 0)))  # [blocks + 1, 2]
        self._offsets, self._first_lines = bounds.T.copy()

    def text(self, start: int, stop: int) -> NDArray[np.int32]:
        """Return positions `start:stop` of the joined lines, with `GAP` between and around them."""
        parts = [
            self._read_block(rank, max(start - self._offsets[rank], 0), stop - self._offsets[rank])
            for rank in _overlapping_blocks(self._offsets, start, stop)
        ]
        closing = np.full(int(stop > self.corpus.num_targets), GAP, self.dtype)
        return np.concatenate([*parts, closing])

    def lines(self, start: int, stop: int) -> list[NDArray[np.int32]]:
        """Return lines `start:stop` of the epoch, each beginning with `GAP`."""
        found = []
        for rank in _overlapping_blocks(self._first_lines, start, stop):
            text = self._read_block(rank, 0, self.corpus.num_targets)
            first = self._first_lines[rank]
            gaps = np.append(np.flatnonzero(text == GAP), len(text))
            wanted = range(max(start - first, 0), min(stop - first, len(gaps) - 1))
            found += [text[gaps[line] : gaps[line + 1]].copy() for line in wanted]
        return found

    def _read_block(self, rank: int, start: int, stop: int) -> NDArray[np.int32]:
        """Return positions `start:stop` of the block at `rank` in this epoch's order."""
        block = int(self._order[rank])
        (first, first_line), (end, end_line) = self.corpus.blocks[block : block + 2].tolist()
        if self._seed is None or not self._shuffles_lines or end_line - first_line == 1:
            return self._read(first + start, min(first + stop, end))
        text = self._read(first, end)
        gaps = np.flatnonzero(text == GAP)
        order = np.random.default_rng([*self._seed, block + 1]).permutation(len(gaps))
        lengths = np.diff(gaps, append=len(text))[order]
        shifts = np.repeat(gaps[order] - (lengths.cumsum() - lengths), lengths)
        return text[(np.arange(len(text)) + shifts)[start:stop]]

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        return self.corpus.read(start, stop)


class EpochPositions(Epoch):
    """The same order, with each word's position in the corpus in place of the word.

    The corpus opens with a gap, so no word's position is equal to `GAP`.
    """

    dtype = np.int64

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        return np.arange(start, stop) * (self.corpus.read(start, stop) != GAP)


def _overlapping_blocks(bounds: NDArray[np.int64], start: int, stop: int) -> range:
    """Return the ranks, in the epoch's order, of the blocks that overlap `start:stop`."""
    first, last = np.searchsorted(bounds, [start, stop - 1], side="right") - 1
    return range(first, min(last + 1, len(bounds) - 1) if start < stop else first)
