"""Sparse tables are weights of which a step uses few rows: a sampled softmax and a word embedding.

The step works on a copy of those rows, whose gradient is dense. The tables are hidden from
DistributedDataParallel, which would all-reduce every row.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..model.language_model import ElmoForLanguageModeling

Table = tuple[nn.Parameter, ...]  # These weights are indexed by the same ids.


def sparse_tables(model: ElmoForLanguageModeling) -> list[Table]:
    """Return the model's sparse tables, in the order that `Plan` uses."""
    if model.config.softmax != "sampled":
        return []
    owners = [*model.softmaxes, *filter(None, [model.elmo.token_encoder.word_embedding])]
    return [tuple(owner.parameters()) for owner in owners]


class GatheredRows(NamedTuple):
    """Holds differentiable copies of the rows of a table that one step uses."""

    table: Table
    ids: Tensor  # [rows], padded by repeating the first id
    copies: list[Tensor]  # [rows, width] for each weight

    @classmethod
    def of(cls, table: Table, ids: Tensor) -> "GatheredRows":
        rows = (weight.detach().view(len(weight), -1).index_select(0, ids) for weight in table)
        return cls(table, ids, [copy.requires_grad_() for copy in rows])

    def read(self, slots: Tensor) -> list[Tensor]:
        # Unlike indexing, `embedding` has a backward pass that is deterministic on a GPU.
        return [nn.functional.embedding(slots, copy) for copy in self.copies]

    def gradients(self) -> list[Tensor]:
        """Return each copy's gradient, which is zero in the padding rows."""
        return [copy.grad for copy in self.copies]  # type: ignore[misc]

    def for_update(self) -> Iterator[tuple[nn.Parameter, Tensor, Tensor]]:
        """Yield each weight with its gathered rows and their gradient.

        Padding gets the first row's gradient, so that all writes to that row agree.
        """
        sources = torch.arange(len(self.ids), device=self.ids.device) * (self.ids != self.ids[0])
        for weight, copy, grad in zip(self.table, self.copies, self.gradients(), strict=True):
            yield weight, copy.detach(), grad.index_select(0, sources)
