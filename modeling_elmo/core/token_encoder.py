"""The token encoder: each word alone to a vector, from its characters, its id or both."""

import torch
from torch import Tensor, nn

from .char_cnn import CharacterCNN
from .checkpointing import Checkpoints
from .configuration import ElmoConfig
from .errors import InputError
from .twins import fast_linear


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

    def forward(self, input_ids: Tensor | None = None, char_ids: Tensor | None = None) -> Tensor:
        self.check_inputs(input_ids, char_ids)
        features = []
        if self.word_embedding is not None:
            features.append(self.word_embedding(input_ids))
        if self.char_cnn is not None:
            features.append(self.call(self.char_cnn, char_ids))
        return fast_linear(self.projection, torch.cat(features, dim=-1))

    def encode_distinct(
        self, input_ids: Tensor | None, char_ids: Tensor | None, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Encode each distinct word under the boolean `mask` once.

        Returns their vectors [distinct, projection_size], and for each position the row that holds
        its vector, shaped like `mask` and 0 outside it.
        """
        self.check_inputs(input_ids, char_ids)
        words = None if self.word_embedding is None or input_ids is None else input_ids[mask]
        spellings = None if self.char_cnn is None or char_ids is None else char_ids[mask]
        keys = torch.column_stack([ids for ids in (words, spellings) if ids is not None])
        examples, rows = _distinct_rows(keys)
        vectors = self(
            None if words is None else words[examples],
            None if spellings is None else spellings[examples],
        )
        return vectors, rows.new_zeros(mask.shape).masked_scatter(mask, rows)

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


def _distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """One index into `rows` for each distinct row, and for each row which of those it equals."""
    # unique(dim=0) compares rows one pair at a time. Sorting hashes is many times faster, and a
    # collision, which the comparison below would catch, only costs the slow way.
    seeded = torch.Generator().manual_seed(0)
    multipliers = torch.randint(2**62, rows.shape[1:], generator=seeded, device="cpu")
    hashes = (rows * multipliers.to(rows.device)).sum(dim=1)
    examples, inverse = _first_of_each(*hashes.unique(return_inverse=True))
    if torch.equal(rows[examples[inverse]], rows):
        return examples, inverse
    return _first_of_each(*rows.unique(dim=0, return_inverse=True))


def _first_of_each(distinct: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
    places = torch.arange(len(inverse), device=inverse.device)
    empty = inverse.new_zeros(len(distinct))
    return empty.scatter_reduce(0, inverse, places, "amin", include_self=False), inverse
