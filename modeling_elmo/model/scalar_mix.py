"""The learned mix of a biLM's layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .errors import InputError


class ScalarMix(nn.Module):
    """`gamma * sum(softmax(weights)[j] * layers[j])`, which starts as the layers' mean.

    Args:
        num_layers: How many layers are mixed.
        dropout: Applied to the result.
        layer_norm: Normalise each vector first. Each alone, so that the batch never matters.
        l2_penalty: The factor in `penalty()`.
    """

    def __init__(
        self,
        num_layers: int,
        dropout: float = 0.0,
        layer_norm: bool = False,
        l2_penalty: float = 0.0,
    ) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.empty(num_layers))
        self.gamma = nn.Parameter(torch.empty(1))
        self.dropout = nn.Dropout(dropout)
        self.layer_norm = layer_norm
        self.l2_penalty = l2_penalty
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weights)
        nn.init.ones_(self.gamma)

    def forward(self, layers: Sequence[Tensor]) -> Tensor:
        """Mix `num_layers` tensors [..., width] into one. Zero vectors (padding) stay zero."""
        if len(layers) != len(self.weights):
            raise InputError(f"This mix takes {len(self.weights)} layers, but got {len(layers)}.")
        if self.layer_norm:
            layers = [nn.functional.layer_norm(x, x.shape[-1:], eps=1e-12) for x in layers]
        first, *shares = (self.gamma * self.weights.softmax(dim=0)).unbind()
        mix = first * layers[0]
        for share, layer in zip(shares, layers[1:], strict=True):
            mix = mix.addcmul(share, layer)
        return self.dropout(mix)

    def penalty(self) -> Tensor:
        """`l2_penalty * sum(weights ** 2)`. Added to a task's loss, it pulls toward the mean."""
        return self.l2_penalty * self.weights.square().sum()
