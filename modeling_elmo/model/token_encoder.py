"""The token encoder: each word alone to a vector, from its characters, its id or both."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..ops.dispatch import fast_linear
from ..ops.transfers import download, upload
from .char_cnn import CharacterCNN
from .checkpointing import Checkpoints
from .configuration import ElmoConfig
from .errors import InputError

# Among so few words, looking for repeats costs more than encoding them again.
_FEW_WORDS = 24


class TokenProjection(nn.Linear):
    """Starts four times as large as a stock layer, which makes early training faster."""

    def reset_parameters(self) -> None:
        bound = 4 / self.in_features**0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.zeros_(self.bias)


class TokenEncoder(Checkpoints):
    """`input_ids` [...] and `char_ids` [..., max_word_length] to vectors [..., projection_size].

    It needs only the input that its config uses.
    """

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.max_word_length = config.max_word_length
        self.word_embedding = (
            nn.Embedding(config.vocab_size, config.word_embedding_size)
            if config.word_embedding_size
            else None
        )
        self.char_cnn = CharacterCNN(config) if config.char_embedding_size else None
        self.projection = (
            TokenProjection(config.token_feature_size, config.projection_size)
            if config.token_projection
            else nn.Identity()
        )

    def forward(
        self,
        input_ids: Tensor | None = None,
        char_ids: Tensor | None = None,
        word_vectors: Tensor | None = None,
    ) -> Tensor:
        """`word_vectors` are the word embedding's rows, if the caller has looked them up."""
        self.check_inputs(input_ids, char_ids)
        features = []
        if self.word_embedding is not None:
            features.append(
                self.word_embedding(input_ids) if word_vectors is None else word_vectors
            )
        if self.char_cnn is not None:
            features.append(self.call(self.char_cnn, char_ids))
        return fast_linear(
            self.projection, torch.cat(features, dim=-1) if features[1:] else features[0]
        )

    def encode_distinct(
        self, input_ids: Tensor | None, char_ids: Tensor | None, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Encode each distinct word under the boolean `mask` once. The mask may be on the CPU.

        Returns their vectors [distinct, projection_size], and for each position the row that holds
        its vector, shaped like `mask` and 0 outside it.
        """
        self.check_inputs(input_ids, char_ids)
        words = None if self.word_embedding is None or input_ids is None else input_ids.flatten()
        spellings = None if self.char_cnn is None or char_ids is None else char_ids.flatten(0, -2)
        given = [ids for ids in (words, spellings) if ids is not None]
        real, device = np.flatnonzero(download(mask)), given[0].device
        if len(real) == mask.numel() <= _FEW_WORDS:  # nothing is left out
            return self(words, spellings), upload([real.reshape(mask.shape)], device)[0]
        places, multipliers = upload([real, _multipliers(self.max_word_length + 1)], device)
        if len(places) <= _FEW_WORDS:
            examples, rows = places, torch.arange(len(places), device=places.device)
        else:
            keys = torch.column_stack([ids.index_select(0, places) for ids in given])
            firsts, rows = _distinct_rows(keys, multipliers)
            examples = places[firsts]
        vectors = self(*(ids if ids is None else ids[examples] for ids in (words, spellings)))
        return vectors, rows.new_zeros(mask.numel()).index_copy(0, places, rows).view(mask.shape)

    def check_inputs(self, input_ids: Tensor | None, char_ids: Tensor | None) -> None:
        if not all(ids is None or torch.is_tensor(ids) for ids in (input_ids, char_ids)):
            raise InputError('The model takes tensors. Tokenize with return_tensors="pt".')
        if self.word_embedding is not None and input_ids is None:
            raise InputError("This model reads words, so it needs the tokenizer's input_ids.")
        if self.char_cnn is None:
            return
        if char_ids is None:
            raise InputError(
                "This model reads characters, so it needs char_ids. Pass all that the tokenizer "
                "returns: model(**batch)."
            )
        if char_ids.shape[-1] != self.max_word_length:
            raise InputError(
                f"char_ids has {char_ids.shape[-1]} characters a word, but the model's "
                f"max_word_length is {self.max_word_length}. Use the model's own tokenizer."
            )


@cache
def _multipliers(count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(2**62, size=count)


def _distinct_rows(rows: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
    """One index into `rows` for each distinct row, and for each row which of those it equals."""
    # unique(dim=0) compares rows one pair at a time. Sorting hashes is many times faster, and as
    # the rows themselves are then compared, a collision only has a word encoded twice.
    order = (rows * multipliers[: rows.shape[1]]).sum(dim=1).argsort(stable=True)
    ordered = rows.index_select(0, order)
    is_new = nn.functional.pad((ordered[1:] != ordered[:-1]).any(dim=1), (1, 0), value=True)
    return order[is_new], torch.empty_like(order).index_copy(0, order, is_new.cumsum(0) - 1)
