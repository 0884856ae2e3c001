"""Gradient checkpointing, which saves memory by computing a part again in the backward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class CheckpointedModule(nn.Module):
    gradient_checkpointing = False  # The model's `gradient_checkpointing_enable` sets this.

    def call(self, part: Callable[..., Any], *arguments: Any) -> Any:
        """Return `part(*arguments)`, with checkpointing if that is turned on."""
        if self.gradient_checkpointing and self.training and torch.is_grad_enabled():
            # The reentrant kind would silently lose the gradient of a state in a tuple.
            return checkpoint(part, *arguments, use_reentrant=False)
        return part(*arguments)
