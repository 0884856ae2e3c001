"""The character CNN's convolutions and max pooling, in the C++ kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .library import Convolution, Pooling, run
from .linear import address, sum_rows
from .scratch import scratch


@dataclass(frozen=True)
class CpuPooling:
    """A kernel that returns each filter's maximum over each word [words, all filters].

    It takes the character embeddings [characters, size], each convolution's weight
    [filters, size, width], and then each convolution's bias.
    """

    ids: Tensor  # [words, length], int64
    word_lengths: Tensor  # [words], int64: each word's length, after which its ids are padding

    def is_in_bounds(self, table: Tensor, weights: list[Tensor], biases: list[Tensor]) -> bool:
        """Return whether the ids and shapes are in bounds, which the C++ does not check."""
        (words, length), (characters, size) = self.ids.shape, table.shape
        shapes = [(*w.shape, *b.shape) for w, b in zip(weights, biases, strict=True)]
        return (
            words > 0
            and self.word_lengths.shape == (words,)
            and all(s == (s[0], size, s[2], s[0]) and s[2] <= length for s in shapes)
            # Viewed as unsigned, negative numbers are huge, so one comparison checks both ends.
            and self.ids.numpy().view(np.uint64).max() < characters
            and self.word_lengths.numpy().view(np.uint64).max() <= length
        )

    def infer(self, *inputs: Tensor) -> tuple[Tensor]:
        maxima = self._new_maxima(inputs)
        self._run("forward", inputs, maxima)
        return (maxima,)

    def forward(self, *inputs: Tensor) -> tuple[tuple[Tensor], tuple[Tensor]]:
        maxima = self._new_maxima(inputs)
        argmax = torch.empty_like(maxima, dtype=torch.int32)
        self._run("forward", inputs, maxima, argmax)
        return (maxima,), (argmax,)

    def backward(
        self, inputs: list[Tensor], tape: list[Tensor], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor, ...]:
        (table, weights, biases), grad = _split_inputs(inputs), grads[0].contiguous()
        d_table, d_weights = table.new_zeros(table.shape), [w.new_empty(w.shape) for w in weights]
        self._run("backward", inputs, grad, tape[0].contiguous(), d_table, d_weights)
        return d_table, *d_weights, *sum_rows(grad).split([len(bias) for bias in biases])

    def reference(self, *inputs: Tensor) -> tuple[Tensor]:
        table, weights, biases = _split_inputs(inputs)
        characters = nn.functional.embedding(self.ids, table).mT  # [words, size, length]
        pairs = zip(weights, biases, strict=True)
        return (torch.cat([torch.conv1d(characters, *pair).amax(dim=2) for pair in pairs], dim=1),)

    def _new_maxima(self, inputs: Sequence[Tensor]) -> Tensor:
        table, weights, _ = _split_inputs(inputs)
        return table.new_empty(self.ids.shape[0], sum(weight.shape[0] for weight in weights))

    def _run(
        self,
        direction: str,
        inputs: Sequence[Tensor],
        maxima: Tensor,
        argmax: Tensor | None = None,
        d_table: Tensor | None = None,
        d_weights: Sequence[Tensor] = (),
    ) -> None:
        table, weights, biases = _split_inputs([tensor.contiguous() for tensor in inputs])
        ids, word_lengths = self.ids.contiguous(), self.word_lengths.contiguous()
        convolutions = [
            Convolution(len(weight), weight.shape[2], *map(address, (weight, bias, d_weight)))
            for weight, bias, d_weight in zip_longest(weights, biases, d_weights)
        ]
        widest = max(convolution.width for convolution in convolutions)
        job = Pooling(
            (Convolution * len(weights))(*convolutions),
            *(len(weights), maxima.shape[1], *table.shape, widest, *ids.shape),
            *map(address, (ids, word_lengths, table, maxima, argmax, None, d_table)),
        )
        work = maxima.numel() * widest * widest
        workspace = scratch(run("elmo_pooling_workspace", work, job))
        job.workspace, job.workspace_floats = workspace.data_ptr(), len(workspace)
        run(f"elmo_pool_{direction}", work, job)


def has_plain_convolutions(cnn: Any) -> bool:
    """Return whether the convolutions are of the kind that the kernels implement.

    They are, unless a user has replaced them.
    """
    size = cnn.embedding.weight.shape[1]
    return all(
        (conv.stride, conv.padding, conv.dilation, conv.groups) == ((1,), (0,), (1,), 1)
        and conv.bias is not None
        and (shape := conv.weight.shape)[1] == size
        and shape[2] <= cnn.widest_filter
        for conv in cnn.convolutions
    )


def is_plain_embedding(embedding: nn.Embedding) -> bool:
    """Return whether the embedding is a plain lookup, with none of `nn.Embedding`'s options."""
    return (
        embedding.padding_idx is None
        and embedding.max_norm is None
        and not (embedding.sparse or embedding.scale_grad_by_freq)
    )


def _split_inputs(inputs: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]:
    """Split a kernel's inputs into the embeddings, the weights and the biases."""
    middle = 1 + len(inputs) // 2
    return inputs[0], inputs[1:middle], inputs[middle:]
