"""Weights of which a step touches few rows: a sampled softmax, and a word embedding beside it.

The step works on a copy of those rows, whose gradient is dense. DistributedDataParallel is kept
away from the tables, as it would sum all their rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..model.language_model import ElmoForLanguageModeling

Table = tuple[nn.Parameter, ...]  # weights whose rows go together


def sparse_tables(model: ElmoForLanguageModeling) -> list[Table]:
    """In the order of a `Plan`."""
    if model.config.softmax != "sampled":
        return []
    owners = [*model.softmaxes, *filter(None, [model.elmo.token_encoder.word_embedding])]
    return [tuple(owner.parameters()) for owner in owners]


class TouchedRows(NamedTuple):
    table: Table
    ids: Tensor  # [rows]. Padding repeats the first.
    copies: list[Tensor]  # of each weight, [rows, width]

    @classmethod
    def of(cls, table: Table, ids: Tensor) -> "TouchedRows":
        rows = (weight.detach().view(len(weight), -1).index_select(0, ids) for weight in table)
        return cls(table, ids, [own.requires_grad_() for own in rows])

    def read(self, slots: Tensor) -> list[Tensor]:
        # Its backward pass adds in a fixed order on a GPU, which that of indexing does not.
        return [nn.functional.embedding(slots, copy) for copy in self.copies]

    def gradients(self) -> list[Tensor]:
        """Zero at padding."""
        return [copy.grad for copy in self.copies]  # type: ignore[misc]

    def for_update(self) -> Iterator[tuple[nn.Parameter, Tensor, Tensor]]:
        """Each weight, its rows and their gradient.

        Padding gets the first row's gradient, so that all writes to that row agree.
        """
        sources = torch.arange(len(self.ids), device=self.ids.device) * (self.ids != self.ids[0])
        for weight, copy, grad in zip(self.table, self.copies, self.gradients(), strict=True):
            yield weight, copy.detach(), grad.index_select(0, sources)
