"""Frozen word vectors from another source, such as GloVe, beside the characters.

The tokenizer finds each word's rows in the table, and puts their numbers after the word's
characters in `char_ids`. So a model with word vectors takes the same inputs as any other. A word
has one row in the table of a vector file, and a row for each of its pieces in that of a Hub model.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from torch import Tensor, nn

from .words import without_surrogates

CENTROIDS = 256
_MAX_PIECES = 16  # A word with more, such as a long web address, has the mean of its first ones.


class WordVectors(nn.Module):
    """Turns row numbers [..., max_pieces] into the mean of those rows, [..., size].

    Row 0 fills the unused places, and is left out of the mean. A word with no row gets zeros.

    With `code_bytes`, the table is product-quantised (Jégou et al. 2011). A row is cut into that
    many parts, and each part is stored as one byte, which chooses among 256 centroids.
    """

    codes: Tensor | None  # [rows, code_bytes]

    def __init__(self, rows: int, size: int, max_pieces: int, code_bytes: int = 0) -> None:
        super().__init__()
        self.size, self.max_pieces = size, max_pieces
        # The weight is the table itself, or else the centroids of one part after another.
        shape = (code_bytes * CENTROIDS, -(-size // code_bytes)) if code_bytes else (rows, size)
        self.weight = nn.Parameter(torch.empty(shape), requires_grad=False)
        codes = torch.zeros(rows, code_bytes, dtype=torch.uint8) if code_bytes else None
        self.register_buffer("codes", codes)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    def forward(self, rows: Tensor) -> Tensor:
        flat, table = rows.reshape(-1, self.max_pieces), self.weight
        if self.codes is None:
            means = nn.functional.embedding_bag(flat, table, mode="mean", padding_idx=0)
            return means.view(*rows.shape[:-1], self.size)
        firsts = torch.arange(0, len(table), CENTROIDS, device=table.device)  # [code_bytes]
        codes = nn.functional.embedding(flat, self.codes)  # [words, max_pieces, code_bytes]
        vectors = nn.functional.embedding(codes + firsts, table).flatten(2)[..., : self.size]
        is_used = (flat > 0).unsqueeze(2)
        means = (vectors * is_used).sum(dim=1) / is_used.sum(dim=1).clamp(min=1)
        return means.view(*rows.shape[:-1], self.size)


class WordPieces:
    """Finds words' rows in a table. `tokenizer` is the source's, whose id 0 is row 1."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._has_whole_words = (
            isinstance(tokenizer.model, WordLevel) and tokenizer.pre_tokenizer is None
        )
        self.max_pieces = 1 if self._has_whole_words else _MAX_PIECES

    def rows(self, words: Sequence[str]) -> NDArray[np.int32]:
        """Return [words, max_pieces], filled up with 0."""
        rows = np.full((len(words), self.max_pieces), -1, np.int32)
        for row, ids in zip(rows, self._ids(list(map(without_surrogates, words))), strict=True):
            row[: len(ids)] = ids[: self.max_pieces]
        return rows + 1

    def _ids(self, words: list[str]) -> list[list[int]]:
        if self._has_whole_words:  # Many files, GloVe's among them, have only lower case.
            find = self.tokenizer.token_to_id
            found = ((find(word), find(word.lower())) for word in words)
            return [[number for number in pair if number is not None] for pair in found]
        # RoBERTa's and GPT-2's pieces include the space before a word.
        spaced = [f" {word}" if word else "" for word in words]
        return [
            found.ids for found in self.tokenizer.encode_batch(spaced, add_special_tokens=False)
        ]
