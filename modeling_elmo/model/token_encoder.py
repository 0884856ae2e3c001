"""The token encoder gives each word a vector that does not depend on its sentence.

This is x in section 3.1 of the paper: a CNN over the word's characters, highway layers, and a
projection. A model may have a word embedding too, or in place of the characters, and frozen word
vectors beside them.
"""

import torch
from torch import Tensor, nn

from .checkpointing import CheckpointedModule
from .configuration import ElmoConfig
from .errors import InputError
from .extensions import accelerated
from .spelling import special_char_ids
from .word_vectors import WordVectors

# Words are convolved this many at a time, as each one's feature maps take up to 400 kB.
_BLOCK_WORDS = 64


class TokenEncoder(CheckpointedModule):
    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.max_word_length, self.char_ids_width = config.max_word_length, config.char_ids_width
        self.word_embedding = (
            nn.Embedding(config.vocab_size, config.word_embedding_size)
            if config.word_embedding_size
            else None
        )
        self.char_cnn = CharacterCNN(config) if config.char_embedding_size else None
        self.frozen_vectors = WordVectors(**config.word_vectors) if config.word_vectors else None
        self.projection = (
            TokenProjection(config.token_feature_size, config.projection_size)
            if config.token_projection
            else nn.Identity()
        )

    @accelerated
    def forward(
        self,
        input_ids: Tensor | None = None,
        char_ids: Tensor | None = None,
        word_vectors: Tensor | None = None,
    ) -> Tensor:
        """Return a vector for each word: [..., projection_size].

        Args:
            input_ids: [...]. Only a model with a word embedding needs them.
            char_ids: [..., max_word_length]. Only a model with a character CNN needs them.
            word_vectors: The word embedding's rows, if the caller has already looked them up.
        """
        self.check_inputs(input_ids, char_ids)
        features = []
        if self.word_embedding is not None:
            features.append(
                self.word_embedding(input_ids) if word_vectors is None else word_vectors
            )
        if self.char_cnn is not None:
            assert char_ids is not None
            features.append(self.call(self.char_cnn, char_ids[..., : self.max_word_length]))
            if (table := self.frozen_vectors) is not None:
                features.append(table(char_ids.narrow(-1, self.max_word_length, table.max_pieces)))
        return self.projection(torch.cat(features, dim=-1))

    def check_inputs(self, input_ids: Tensor | None, char_ids: Tensor | None) -> None:
        if not all(ids is None or torch.is_tensor(ids) for ids in (input_ids, char_ids)):
            raise InputError('The model takes tensors. Tokenize with return_tensors="pt".')
        if self.word_embedding is not None and input_ids is None:
            raise InputError("This model reads words, so it needs the tokenizer's input_ids.")
        if self.char_cnn is None:
            return
        if char_ids is None:
            raise InputError(
                "This model reads characters, so it needs char_ids. Pass them beside input_ids, "
                "or pass all that the tokenizer returns: model(**batch)."
            )
        if char_ids.shape[-1] != self.char_ids_width:
            raise InputError(
                f"char_ids has {char_ids.shape[-1]} ids a word, but the model's max_word_length "
                f"and word vectors make {self.char_ids_width}. Use the model's own tokenizer."
            )


class CharacterCNN(nn.Module):
    """Turns character ids [..., max_word_length] into features [..., all filters]."""

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        assert config.char_embedding_size is not None
        self.embedding = nn.Embedding(config.char_vocab_size, config.char_embedding_size)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(config.char_embedding_size, count, width)
            for width, count in config.char_filters
        )
        self.activation = nn.ReLU() if config.char_activation == "relu" else nn.Tanh()
        self.output_size = sum(count for _, count in config.char_filters)
        self.highways = nn.Sequential(
            *(Highway(self.output_size) for _ in range(config.num_highways))
        )
        self.widest_filter = max(width for width, _ in config.char_filters)
        self.filler = special_char_ids(config.char_vocab_size).filler

    def forward(self, char_ids: Tensor) -> Tensor:
        if char_ids.dim() == 2:  # [words, max_word_length]
            return self.highways(self.activation(self.pool(char_ids)))
        # Most words of a batch of texts are repeats, so each spelling is encoded only once.
        spellings, rows = char_ids.reshape(-1, char_ids.shape[-1]).unique(
            dim=0, return_inverse=True
        )
        return nn.functional.embedding(rows.view(char_ids.shape[:-1]), self.forward(spellings))

    @accelerated
    def pool(self, words: Tensor) -> Tensor:
        """Slide each filter over each word, and keep its maximum: [words, all filters]."""
        maxima = []
        for block in words.split(_BLOCK_WORDS):
            # Spellings end in filler. One window of it gives the same maximum as many do.
            last = max((block != self.filler).any(dim=0).nonzero().flatten().tolist(), default=0)
            block = block[:, : last + 1 + self.widest_filter]
            characters = self.embedding(block).transpose(1, 2)  # [words, embedding, length]
            maxima.append(torch.cat([conv(characters).amax(2) for conv in self.convolutions], 1))
        return torch.cat(maxima)


class Highway(nn.Module):
    """A gate chooses, feature by feature, between a transform of the input and the input itself."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.transform = nn.Linear(size, size)
        self.gate = HighwayGate(size, size)

    @accelerated
    def forward(self, features: Tensor) -> Tensor:
        gate = self.gate(features).sigmoid()
        return gate * self.transform(features).relu() + (1 - gate) * features


class HighwayGate(nn.Linear):
    def reset_parameters(self) -> None:
        """Start nearly shut, so that a new highway passes its input on."""
        super().reset_parameters()
        nn.init.constant_(self.bias, -2.0)


class TokenProjection(nn.Linear):
    def reset_parameters(self) -> None:
        """Start four times as large as `nn.Linear` does, which makes early training faster."""
        bound = 4 / self.in_features**0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.zeros_(self.bias)
