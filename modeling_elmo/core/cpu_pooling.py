"""The character CNN's convolutions and their maxima, in the compiled kernels."""

from ctypes import pointer
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .cpu_library import Pooling, run
from .cpu_products import Matrix


@dataclass(frozen=True)
class CompiledPooling:
    """Gives each filter's maximum [words, all filters], without its bias.

    It takes all words' embedded characters end to end [characters, size], and then a convolution's
    weight [filters, size, width] for each width.
    """

    starts: Tensor  # [words + 1]
    windows: Tensor  # [words]: those that start on a character, and one of pure filler

    def infer(self, *inputs: Tensor) -> tuple[Tensor]:
        return self.forward(*inputs)[0]

    def forward(
        self, characters: Tensor, *weights: Tensor
    ) -> tuple[tuple[Tensor], tuple[Tensor, ...]]:
        maxima = [characters.new_empty(len(self.windows), len(weight)) for weight in weights]
        places = tuple(torch.empty_like(some, dtype=torch.int32) for some in maxima)
        for weight, some, where in zip(weights, maxima, places, strict=True):
            self._run("forward", Matrix(_by_window(weight), "fp32"), characters, some, where)
        return (torch.cat(maxima, dim=1),), places

    def backward(
        self, inputs: list[Tensor], places: list[Tensor], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor, ...]:
        characters, *weights = inputs
        d_characters, d_weights = characters.new_zeros(characters.shape), []
        parts = grads[0].split([len(weight) for weight in weights], dim=1)
        for weight, grad, where in zip(weights, parts, places, strict=True):
            d_weight = weight.new_zeros(weight.mT.shape)
            filters = Matrix(_by_window(weight), "in place")
            self._run("backward", filters, characters, grad, where, d_characters, d_weight)
            d_weights.append(d_weight.mT.contiguous())
        return d_characters, *d_weights

    def readable(self, characters: Tensor, *weights: Tensor) -> tuple[Tensor]:
        words = [word.T for word in characters.split(self.starts.diff().tolist())]
        maxima = [
            torch.stack([nn.functional.conv1d(word, weight).amax(dim=1) for word in words])
            for weight in weights
        ]
        return (torch.cat(maxima, dim=1),)

    def _run(self, direction: str, filters: Matrix, characters: Tensor, *arrays: Any) -> None:
        held = [array.contiguous() for array in (characters, self.starts, self.windows, *arrays)]
        first, *others = (array.data_ptr() for array in held)
        sizes = characters.shape[1], len(self.windows)
        job = Pooling(pointer(filters.weights), first, *sizes, *others)
        run(f"elmo_pool_{direction}", len(characters) * filters.size, job)


def slides_plainly(cnn: Any) -> bool:
    """It does unless its convolutions have been replaced."""
    return all(
        (conv.stride, conv.padding, conv.dilation, conv.groups) == ((1,), (0,), (1,), 1)
        and conv.bias is not None
        and conv.weight.shape[1] == cnn.embedding.weight.shape[1]
        and conv.weight.shape[2] <= cnn.widest_filter
        for conv in cnn.convolutions
    )


def _by_window(weight: Tensor) -> Tensor:
    """[filters, width * size], in the order in which a window lies in memory."""
    return weight.detach().mT.flatten(1).contiguous()
