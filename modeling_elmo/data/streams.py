"""A corpus as two streams of words, one a direction, cut into windows.

Lines lie end to end. For each line, a direction reads its opening marker and the words, and
predicts the words and its closing marker. A stream is cut into as many stretches as a batch has
rows, and each window goes on in every row where the one before it stopped.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.tokenization import ElmoTokenizer
from ..core.words import BOS_ID, EOS_ID
from .corpus import Corpus
from .vocabulary import word_ids


class Window(NamedTuple):
    """Each tensor starts with [2, rows, steps]: forward, then backward, both in reading order."""

    input_ids: Tensor
    char_ids: Tensor
    targets: Tensor
    mask: Tensor  # False past the end of a row's stretch
    fresh: Tensor  # True where a line starts from a zero state

    def rows(self, start: int, stop: int) -> "Window":
        return Window(*(part[:, start:stop] for part in self))

    def to(self, device: torch.device) -> "Window":
        return Window(*(part.to(device) for part in self))


class Streams:
    def __init__(self, corpus: Corpus, tokenizer: ElmoTokenizer, rows: int, steps: int) -> None:
        self.corpus, self.rows, self.steps = corpus, rows, steps
        self.word_ids = word_ids(corpus, tokenizer)
        self.spellings = tokenizer.spell(corpus.distinct)
        self.num_targets = len(corpus.words) + len(corpus.line_lengths)  # in each direction

    def __len__(self) -> int:
        """The number of windows in one pass."""
        return -(-self.num_targets // (self.rows * self.steps))

    def windows(
        self, fresh_share: float = 0.0, shuffler: np.random.Generator | None = None
    ) -> Iterator[Window]:
        """One pass, in which each direction predicts every target once.

        Args:
            fresh_share: The share of lines that start from a zero state, evenly spread.
            shuffler: Draws the order of the lines. Without one, it is the file's.
        """
        num_lines = len(self.corpus.line_lengths)
        order = np.arange(num_lines) if shuffler is None else shuffler.permutation(num_lines)
        text = self._join_lines(order)
        # Going backward, each line's words are reversed, and so is the order of the lines.
        streams = [(text, BOS_ID, EOS_ID), (text[::-1], EOS_ID, BOS_ID)]
        is_fresh = np.zeros((2, len(text)), dtype=bool)
        chosen = np.diff(np.floor(np.arange(num_lines + 1) * fresh_share)) > 0
        for direction, (stream, _, _) in enumerate(streams):
            is_fresh[direction, np.flatnonzero(stream < 0)[:-1][chosen]] = True

        bounds = np.arange(self.rows + 1) * self.num_targets // self.rows
        longest = -(-self.num_targets // self.rows)
        for start in range(0, longest, self.steps):
            places = bounds[:-1, None] + np.arange(start, min(start + self.steps, longest))
            mask = places < bounds[1:, None]  # [rows, steps]
            places = np.where(mask, places, 0)
            inputs = np.stack([_with_marker(s[places], opening) for s, opening, _ in streams])
            targets = np.stack([_with_marker(s[places + 1], closing) for s, _, closing in streams])
            yield Window(
                input_ids=torch.from_numpy(self.word_ids[inputs]),
                char_ids=torch.from_numpy(self.spellings[inputs]),
                targets=torch.from_numpy(self.word_ids[targets]),
                mask=torch.from_numpy(np.stack([mask, mask])),
                fresh=torch.from_numpy(is_fresh[:, places] & mask),
            )

    def _join_lines(self, order: NDArray[np.int64]) -> NDArray[np.int32]:
        """The lines in this order, with -1 before, between and after them."""
        lengths = self.corpus.line_lengths
        starts = np.cumsum(lengths) - lengths
        text = np.full(self.num_targets + 1, -1, dtype=np.int32)
        place = 1
        for start, length in zip(starts[order], lengths[order], strict=True):
            text[place : place + length] = self.corpus.words[start : start + length]
            place += length + 1
        return text


def _with_marker(words: NDArray[np.int32], marker: int) -> NDArray[np.int32]:
    """A gap between lines is read as the opening marker, and predicted as the closing one."""
    return np.where(words < 0, marker, words)
