"""Tags a stream of batches, and encodes each distinct word of the whole stream only once."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..model.tokenization import ElmoTokenizer
from ..ops.tagger import PackedTagger
from .tensors import Words

# This holds 32,768 words of a built-in model. A full cache is emptied, and soon has the commonest
# words again.
_CACHE_BYTES = 2**25


class CachingTagger:
    """It serves one call of `predict`, so it never outlives a change to the model's weights."""

    def __init__(self, model: Any, tokenizer: ElmoTokenizer, batch_words: int) -> None:
        self._tagger, self._tokenizer = PackedTagger(model), tokenizer
        self._reads_ids = bool(model.config.word_embedding_size)
        self._most = max(batch_words, _CACHE_BYTES // (4 * self._tagger.word_width))
        self._rows: dict[str, int] = {}
        self._table = torch.empty(0, self._tagger.word_width, dtype=torch.float32, device="cpu")

    def logits(self, texts: Sequence[Words]) -> Tensor | None:
        """Return [batch, positions, tags], or None if the model itself must read these texts."""
        _, opening, closing, *_ = self._tokenizer.markers
        words = list(chain.from_iterable((opening, *text, closing) for text in texts))
        if words.count(opening) + words.count(closing) > 2 * len(texts):
            return None  # A CRF skips any word that is spelled like a marker.
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        lengths = np.array([len(text) + 2 for text in texts])
        rows = np.zeros((len(texts), lengths.max()), np.int64)
        rows[np.arange(rows.shape[1]) < lengths[:, None]] = list(map(numbers.__getitem__, words))
        return self._tagger.logits(self._encoded(list(numbers)), torch.from_numpy(rows), lengths)

    def _encoded(self, distinct: list[str]) -> Tensor:
        new = [word for word in distinct if word not in self._rows]
        if len(self._rows) + len(new) > self._most:
            self._rows, new = {}, distinct
        if new:
            self._add(new)
        rows = np.fromiter(map(self._rows.__getitem__, distinct), np.int64, len(distinct))
        return self._table.index_select(0, torch.from_numpy(rows))

    def _add(self, words: list[str]) -> None:
        first, stop = len(self._rows), len(self._rows) + len(words)
        if stop > len(self._table):  # A short text should not pay for a large table.
            larger = self._table.new_empty(min(8 * stop, self._most), self._table.shape[1])
            larger[:first] = self._table[:first]
            self._table = larger
        ids = list(map(self._tokenizer.look_up, words)) if self._reads_ids else [0] * len(words)
        arrays = np.array(ids), self._tokenizer.spell(words).astype(np.int64)
        self._table[first:stop] = self._tagger.encode(*map(torch.from_numpy, arrays))
        self._rows.update(zip(words, range(first, stop), strict=True))
