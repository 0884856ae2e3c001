"""Adagrad, and Adam for the rows of a table. Both can skip a step without a host sync."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Adam's usual 1e-8 turns the rounding error in a tiny gradient into a step.
ADAM_EPSILON = 1e-6
_BETAS = 0.9, 0.999
_ADAGRAD_EPSILON = 1e-10


class Update(NamedTuple):
    """Holds the scalars of one update, as float32 tensors on the device."""

    rate: Tensor
    divisor: Tensor  # Dividing the gradients by it undoes the loss scale and clips them.
    is_skipped: Tensor  # 0 or 1


def adagrad(
    weights: Sequence[Tensor], grads: Sequence[Tensor], sums: Sequence[Tensor], update: Update
) -> None:
    if weights[0].is_cpu:
        # The fused kernel makes one pass over the memory. PyTorch 2.11 has it only for the CPU.
        torch._fused_adagrad_(
            *map(list, (weights, grads, sums)),  # type: ignore[call-overload]
            [torch.ones_like(update.rate)] * len(weights),
            lr=update.rate,
            **dict.fromkeys(["lr_decay", "weight_decay"], 0.0),
            eps=_ADAGRAD_EPSILON,
            maximize=False,
            grad_scale=update.divisor,
            found_inf=update.is_skipped,
        )
        return
    # A skipped step's gradients become zero.
    steps = torch._foreach_div(
        list(grads), torch.where(update.is_skipped.bool(), torch.inf, update.divisor)
    )
    for step in steps:
        step.nan_to_num_(0, 0, 0)
    torch._foreach_addcmul_(list(sums), steps, steps)
    torch._foreach_mul_(steps, -update.rate)
    # The sums start at 1, beside which the epsilon is lost to rounding.
    torch._foreach_addcdiv_(list(weights), steps, torch._foreach_sqrt(list(sums)))


def adam(
    rows: Tensor, grad: Tensor, mean: Tensor, square: Tensor, step: Tensor, update: Update
) -> None:
    """Update `rows` like `torch.optim.SparseAdam`. `step` includes this step unless skipped."""
    grad = torch.where(update.is_skipped.bool(), 0, grad / update.divisor)
    is_taken = 1 - update.is_skipped
    mean.lerp_(grad, is_taken * (1 - _BETAS[0]))
    square.lerp_(grad.square(), is_taken * (1 - _BETAS[1]))
    first, second = (-(step.clamp(min=1) * math.log(beta)).expm1() for beta in _BETAS)
    length = is_taken * update.rate * second.sqrt() / first
    rows.addcdiv_(mean * length, square.sqrt().add_(ADAM_EPSILON), value=-1)
