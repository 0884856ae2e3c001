"""Making room in a weight for words that were added to the tokenizer."""

import torch
from torch import nn


def with_rows(weight: torch.Tensor, rows: int) -> nn.Parameter:
    """`weight` cut or extended to this many rows. New ones are the mean of the old."""
    old = weight.detach()
    new = old.mean(dim=0).expand(max(0, rows - len(old)), *old.shape[1:])
    return nn.Parameter(torch.cat([old[:rows], new]), requires_grad=weight.requires_grad)
