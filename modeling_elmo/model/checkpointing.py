"""Gradient checkpointing: computing a part again in the backward pass instead of keeping it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Checkpoints(nn.Module):
    gradient_checkpointing = False  # set by the model's `gradient_checkpointing_enable`

    def call(self, part: Callable[..., Any], *arguments: Any) -> Any:
        if self.gradient_checkpointing and self.training and torch.is_grad_enabled():
            # Never the reentrant kind, which silently loses the gradient of a state in a tuple.
            return checkpoint(part, *arguments, use_reentrant=False)
        return part(*arguments)
