"""The learned mix of the biLM's layers, which is equation 1 of the paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .errors import InputError


class ScalarMix(nn.Module):
    """Computes `gamma * sum(s[j] * layers[j])`, where `s = softmax(weights)`.

    Args:
        num_layers: The number of layers to mix. The mix starts as their mean.
        dropout: The rate of dropout on the result.
        layer_norm: Normalise each vector on its own before mixing.
        l2_penalty: The factor in `penalty()`.

    Examples:
        >>> import torch
        >>> from modeling_elmo import ScalarMix
        >>> ScalarMix(2)([torch.zeros(3), torch.ones(3)]).tolist()
        [0.5, 0.5, 0.5]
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
        """Make the mix the mean of the layers."""
        nn.init.zeros_(self.weights)
        nn.init.ones_(self.gamma)

    def forward(self, layers: Sequence[Tensor]) -> Tensor:
        """Mix `num_layers` tensors [..., width] into one. Padding, which is zero, stays zero."""
        if len(layers) != len(self.weights):
            raise InputError(f"This mix takes {len(self.weights)} layers, but got {len(layers)}.")
        if self.layer_norm:
            layers = [nn.functional.layer_norm(x, x.shape[-1:], eps=1e-12) for x in layers]
        first, *others = (self.gamma * self.weights.softmax(dim=0)).unbind()
        mix = first * layers[0]
        for weight, layer in zip(others, layers[1:], strict=True):
            mix = mix.addcmul(weight, layer)  # mix + weight * layer
        return self.dropout(mix)

    def penalty(self) -> Tensor:
        """Return `l2_penalty * sum(weights ** 2)`. In a loss, it pulls the mix toward the mean."""
        return self.l2_penalty * self.weights.square().sum()
