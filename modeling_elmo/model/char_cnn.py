"""The character CNN and its highway layers: a word's spelling to its features."""

import torch
from torch import Tensor, nn

from ..ops.dispatch import fast_highway, fast_linear, fast_pooling, triton_pooling
from .configuration import ElmoConfig
from .spelling import special_char_ids

# Spellings are cut to a multiple of this, as every group costs one call of each convolution.
_LENGTH_STEP = 4
# The most characters convolved at once, which bounds the memory of the feature maps.
_BLOCK_CHARACTERS = 4096
_ACCELERATOR_BLOCK_CHARACTERS = 2**18


class CharacterConvolution(nn.Conv1d):
    """A plain product on an accelerator, as cuDNN's convolution rounds float32 to TF32 unasked."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if input.is_cpu:
            return super()._conv_forward(input, weight, bias)
        windows = input.mT.unfold(-2, weight.shape[2], 1).flatten(-2)  # [words, places, window]
        return nn.functional.linear(windows, weight.flatten(1), bias).mT


class HighwayGate(nn.Linear):
    """A linear layer that starts nearly shut, so that a new highway passes its input on."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.constant_(self.bias, -2.0)


class Highway(nn.Module):
    """`g * relu(W x) + (1 - g) * x`, where `g` is a learned gate."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.transform = nn.Linear(size, size)
        self.gate = HighwayGate(size, size)

    def forward(self, features: Tensor) -> Tensor:
        if (fast := fast_highway(self, features)) is not None:
            return fast
        gate = fast_linear(self.gate, features).sigmoid()
        return gate * fast_linear(self.transform, features).relu() + (1 - gate) * features


class CharacterCNN(nn.Module):
    """Character ids [..., max_word_length] to features [..., all filters]."""

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        assert config.char_embedding_size is not None
        self.embedding = nn.Embedding(config.char_vocab_size, config.char_embedding_size)
        self.convolutions = nn.ModuleList(
            CharacterConvolution(config.char_embedding_size, count, width)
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
        words = char_ids.reshape(-1, char_ids.shape[-1])  # [words, max_word_length]
        features = self.highways(self.activation(self._pool_quickly(words)))
        return features.reshape(*char_ids.shape[:-1], self.output_size)

    def pool(self, words: Tensor) -> Tensor:
        """Each filter's maximum over all positions, filler included: [words, all filters]."""
        characters = self.embedding(words).transpose(1, 2)  # [words, embedding, length]
        return torch.cat([conv(characters).amax(dim=2) for conv in self.convolutions], dim=1)

    def spelled_lengths(self, words: Tensor) -> Tensor:
        """[words]: where each word's filler begins."""
        places = torch.arange(1, words.shape[1] + 1, device=words.device)
        return (places * (words != self.filler)).amax(dim=1)

    def _pool_quickly(self, words: Tensor) -> Tensor:
        if len(words) == 0:
            return self.pool(words)
        if (fast := triton_pooling(self, words)) is not None:
            return fast
        if words.is_cpu and not torch.compiler.is_compiling():
            return self._pool_by_length(words)
        # An accelerator convolves the filler sooner than the host could learn the lengths.
        blocks = words.split(max(1, _ACCELERATOR_BLOCK_CHARACTERS // words.shape[1]))
        return torch.cat([self.pool(block) for block in blocks])

    def _pool_by_length(self, words: Tensor) -> Tensor:
        """The same as `pool`, without most of the filler.

        All windows of pure filler give the same value, so one of them keeps the maximum exact.
        """
        full, spelled = words.shape[1], self.spelled_lengths(words)
        if full >= self.widest_filter and (fast := fast_pooling(self, words, spelled)) is not None:
            return fast
        needed = spelled + self.widest_filter
        lengths = (needed + -needed % _LENGTH_STEP).clamp(max=full)

        lengths, order = lengths.sort()
        distinct, counts = lengths.unique_consecutive(return_counts=True)
        groups = zip(distinct.tolist(), words[order].split(counts.tolist()), strict=True)
        pooled = [
            self.pool(block[:, :length])
            for length, group in groups
            for block in group.split(max(1, _BLOCK_CHARACTERS // length))
        ]
        return torch.cat(pooled).index_select(0, order.argsort())
