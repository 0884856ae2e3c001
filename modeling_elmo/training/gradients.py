"""Summing gradients over the processes: the dense ones in one piece, tables by their used rows.

DistributedDataParallel would not do, as NCCL cannot sum sparse gradients.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .team import Team


class Gradients:
    def __init__(
        self, dense: Sequence[nn.Parameter], tables: Sequence[nn.Parameter], team: Team
    ) -> None:
        self._tables, self._team = tables, team
        # Autograd adds into these views, so a weight that a process did not use has zeros.
        self._flat = dense[0].new_zeros(sum(weight.numel() for weight in dense))
        for weight, part in zip(dense, self._flat.split([w.numel() for w in dense]), strict=True):
            weight.grad = part.view_as(weight)
        self.bytes_summed = 0  # at the latest step

    def clear(self) -> None:
        self._flat.zero_()
        for table in self._tables:
            table.grad = None

    def sum_over_processes(self) -> None:
        if self._team.size > 1:
            self._flat.copy_(self._team.sum(self._flat))
        for table in self._tables:
            table.grad = self._sum_rows(table)
        self.bytes_summed = sum(values.nbytes for values in self._values())

    def norm(self) -> float:
        # Not one sum over all, in which float32 would lose the small terms.
        parts = [part for values in self._values() for part in values.flatten().split(2**20)]
        return float(torch.nn.utils.get_total_norm(parts))

    def multiply(self, factor: float) -> None:
        for values in self._values():
            values.mul_(factor)

    def _values(self) -> list[Tensor]:
        return [self._flat, *(t.grad._values() for t in self._tables if t.grad is not None)]

    def _sum_rows(self, table: nn.Parameter) -> Tensor:
        ids = table.new_zeros(0, dtype=torch.int64)
        rows = table.new_zeros(0, *table.shape[1:])
        if table.grad is not None:
            own = table.grad.coalesce()
            ids, rows = own.indices()[0], own.values()
        if self._team.size > 1:
            # The processes share their negatives and their frequent words, so the rows that any
            # of them touched are few more than one's own.
            accelerator = self._team.accelerator
            never_empty = nn.functional.pad(ids, (1, 0), value=-1)
            padded = accelerator.pad_across_processes(never_empty, pad_index=-1)
            touched = accelerator.gather(padded).unique()[1:]
            spread = rows.new_zeros(len(touched), *table.shape[1:])
            spread.index_copy_(0, torch.searchsorted(touched, ids), rows)
            ids, rows = touched, self._team.sum(spread)
        return torch.sparse_coo_tensor(
            ids[None], rows, table.shape, is_coalesced=True, check_invariants=False
        )
