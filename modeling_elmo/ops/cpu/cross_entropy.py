"""A softmax's product and loss in the compiled kernels, for training.

PyTorch's operators make four arrays as large as the logits. This makes one, and uses it again.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .library import CrossEntropy, run
from .linear import Matrix, address, matmul, sum_rows
from .scratch import scratch


@dataclass(frozen=True)
class CompiledCrossEntropy:
    """Takes what `nn.Linear` does. Gives each target's loss, and the least that a rival's is."""

    targets: Tensor  # [rows], int64 and contiguous, each a class
    rivals: int  # the first so many classes

    def infer(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward(*inputs)[0]

    def forward(self, *inputs: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """The tape is the logits' gradient times each row's total, and those totals."""
        rows, weight, bias = inputs
        logits = Matrix.of(weight, len(rows))(rows, bias, scratch(len(rows), len(weight)))
        target_gaps, rival_gaps, totals = results = rows.new_empty(3, len(rows))
        arrays = map(address, (self.targets, logits, *results))
        run("elmo_cross_entropy", logits.numel(), CrossEntropy(*logits.shape, self.rivals, *arrays))
        log_totals = totals.log()
        return (target_gaps + log_totals, rival_gaps + log_totals), (logits, totals)

    def backward(
        self, inputs: list[Tensor], tape: list[Tensor], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        """Only of the targets' losses. Each row's factor goes on the small side of a product."""
        (rows, weight, _), (unscaled, totals) = inputs, tape
        factors = (grads[0] / totals)[:, None]
        return (
            matmul(unscaled, weight) * factors if needed[0] else None,
            matmul(unscaled.T, rows * factors) if needed[1] else None,
            sum_rows(unscaled, factors.contiguous()) if needed[2] else None,
        )

    def readable(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        losses = -torch.log_softmax(nn.functional.linear(*inputs), dim=1)
        return losses.gather(1, self.targets[:, None])[:, 0], losses[:, : self.rivals].amin(dim=1)
