"""The network through which each direction learns a teacher's vectors. The model does not keep it.

A direction knows a word and one side of it, so it can only estimate a vector that was computed
from both. That is enough: a task head, which has both directions, puts the estimates together.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..model.configuration import ElmoConfig
from ..ops.linear import fast_linear


class TeacherHead(nn.Module):
    def __init__(self, config: ElmoConfig, vector_size: int) -> None:
        super().__init__()
        inputs = (config.num_hidden_layers + 1) * config.projection_size
        self.hidden = nn.ModuleList(nn.Linear(inputs, vector_size) for _ in range(2))
        self.output = nn.ModuleList(nn.Linear(vector_size, vector_size) for _ in range(2))

    def forward(self, layers: Sequence[Tensor], targets: Tensor) -> Tensor:
        """Return the cosine distance [2, words] of each estimate, or 0 where the target is zero.

        Args:
            layers: Layers 0 to L, each [2, words, projection_size].
            targets: The teacher's vectors, [2, words, vector_size].
        """
        directions = zip(torch.cat(list(layers), dim=2), self.hidden, self.output, strict=True)
        estimates = torch.stack(
            [fast_linear(output, fast_linear(hidden, x).relu()) for x, hidden, output in directions]
        ).float()
        targets = targets.float()
        lengths = torch.linalg.vector_norm(estimates, dim=2).clamp(min=1e-6)
        target_lengths = torch.linalg.vector_norm(targets, dim=2)
        cosines = (estimates * targets).sum(dim=2) / (lengths * target_lengths.clamp(min=1))
        return (1 - cosines) * (target_lengths > 0)
