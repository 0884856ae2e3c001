"""The order of the lines in one pass over a corpus.

Blocks are shuffled, and the lines inside each. Any part of that order can be read without the
rest, so a process reads only its own share, and a run resumes without reading anything again.
"""

import numpy as np
from numpy.typing import NDArray

from .storage import GAP, Corpus


class Epoch:
    def __init__(
        self, corpus: Corpus, seed: tuple[int, int] | None = None, shuffles_lines: bool = True
    ) -> None:
        """Without a seed, the order is the corpus's own."""
        self.corpus, self._seed, self._shuffles_lines = corpus, seed, shuffles_lines
        self._order = np.arange(len(corpus.blocks) - 1)
        if seed is not None:
            np.random.default_rng([*seed, 0]).shuffle(self._order)
        sizes = np.diff(corpus.blocks, axis=0)[self._order]
        self._places, self._lines = np.pad(sizes.cumsum(axis=0), ((1, 0), (0, 0))).T.copy()

    def text(self, start: int, stop: int) -> NDArray[np.int32]:
        """These places of the lines laid end to end, with a gap before each and after the last."""
        parts = [
            self._read(turn, max(start - self._places[turn], 0), stop - self._places[turn])
            for turn in _turns(self._places, start, stop)
        ]
        closing = np.full(int(stop > self.corpus.num_targets), GAP, np.int32)
        return np.concatenate([*parts, closing])

    def lines(self, start: int, stop: int) -> list[NDArray[np.int32]]:
        """These lines, each with the gap before it."""
        found = []
        for turn in _turns(self._lines, start, stop):
            text, first = self._read(turn, 0, self.corpus.num_targets), self._lines[turn]
            gaps = np.append(np.flatnonzero(text == GAP), len(text))
            wanted = range(max(start - first, 0), min(stop - first, len(gaps) - 1))
            found += [text[gaps[line] : gaps[line + 1]].copy() for line in wanted]
        return found

    def _read(self, turn: int, start: int, stop: int) -> NDArray[np.int32]:
        """Part of the block whose turn this is."""
        block = int(self._order[turn])
        (first, first_line), (end, end_line) = self.corpus.blocks[block : block + 2].tolist()
        if self._seed is None or not self._shuffles_lines or end_line - first_line == 1:
            return self.corpus.read(first + start, min(first + stop, end))
        text = self.corpus.read(first, end)
        gaps = np.flatnonzero(text == GAP)
        order = np.random.default_rng([*self._seed, block + 1]).permutation(len(gaps))
        lengths = np.diff(gaps, append=len(text))[order]
        shifts = np.repeat(gaps[order] - (lengths.cumsum() - lengths), lengths)
        return text[(np.arange(len(text)) + shifts)[start:stop]]


def _turns(bounds: NDArray[np.int64], start: int, stop: int) -> range:
    """The turns of the blocks that hold anything from `start` up to `stop`."""
    first, last = np.searchsorted(bounds, [start, stop - 1], side="right") - 1
    return range(first, min(last + 1, len(bounds) - 1) if start < stop else first)
