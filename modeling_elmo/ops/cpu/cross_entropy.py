"""A linear layer fused with its cross-entropy loss in the C++ kernels, for training.

PyTorch's operators allocate four arrays as large as the logits. This allocates one, and reuses it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .library import CrossEntropy, run
from .linear import Matrix, address, matmul, sum_rows
from .scratch import scratch


@dataclass(frozen=True)
class CpuCrossEntropy:
    """A kernel that takes the rows, weight and bias of an `nn.Linear` whose outputs are logits.

    It returns each row's loss for its target, and its lowest loss among the first `top_classes`.
    Comparing the two tells whether the target is the top prediction.
    """

    targets: Tensor  # [rows] of class indices, int64 and contiguous
    top_classes: int  # the number of classes, from class 0, that the target is compared with

    def infer(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward(*inputs)[0]

    def forward(self, *inputs: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """Return the outputs and the tape.

        The tape is the logits' gradient times each row's softmax denominator, and the denominators.
        """
        rows, weight, bias = inputs
        logits = Matrix.of(weight, len(rows))(rows, bias, scratch(len(rows), len(weight)))
        target_gaps, top_gaps, exp_sums = results = rows.new_empty(3, len(rows))
        arrays = map(address, (self.targets, logits, *results))
        run(
            "elmo_cross_entropy",
            logits.numel(),
            CrossEntropy(*logits.shape, self.top_classes, *arrays),
        )
        log_sums = exp_sums.log()
        return (target_gaps + log_sums, top_gaps + log_sums), (logits, exp_sums)

    def backward(
        self, inputs: list[Tensor], tape: list[Tensor], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        """Return the gradients of the targets' losses. The second output has none.

        Each row's factor scales the small matrices, which saves a pass over the logits.
        """
        (rows, weight, _), (unscaled, exp_sums) = inputs, tape
        factors = (grads[0] / exp_sums)[:, None]
        return (
            matmul(unscaled, weight) * factors if needed[0] else None,
            matmul(unscaled.T, rows * factors) if needed[1] else None,
            sum_rows(unscaled, factors.contiguous()) if needed[2] else None,
        )

    def reference(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        losses = -torch.log_softmax(nn.functional.linear(*inputs), dim=1)
        return losses.gather(1, self.targets[:, None])[:, 0], losses[:, : self.top_classes].amin(
            dim=1
        )
