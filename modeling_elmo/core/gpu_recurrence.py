"""An LSTM layer in Triton kernels. It has run in Triton's interpreter, but never on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .cuda_graphs import GRAPHS
from .fused_recurrence import FusedRecurrence, Operands, StepGradients, Tape, own_copy
from .gradients import is_ordinary
from .recurrence import Clips, in_blocks

_BLOCK_GATES = 2**28  # the most numbers of the input's share that inference holds at once
# With more gates a step, a kernel runs longer than its launch takes. More words would only fill
# the graphs' memory.
_GRAPH_STEP_GATES, _GRAPH_GATES = 2**23, 2**27
STAGES = 3  # of loads in flight. More would not fit the shared memory of older cards.


class Tile(NamedTuple):
    rows: int
    width: int
    depth: int
    warps: int


def tile_for(kernel: str, rows: int, dtype: torch.dtype, capability: int) -> Tile:
    """Few rows get narrow tiles, so that every multiprocessor has one. Not tuned on a GPU."""
    # Triton uses no tensor cores for these, and large tiles then spill their registers.
    if dtype == torch.float32 or capability < 8:
        return Tile(16, 16, 32, 4)
    small, middle, large = {
        "update_cells": (Tile(16, 16, 128, 4), Tile(64, 32, 64, 4), Tile(128, 32, 64, 8)),
        "project": (Tile(16, 16, 256, 4), Tile(32, 32, 128, 4), Tile(128, 64, 64, 4)),
        "cell_gradients": (Tile(16, 32, 64, 4), Tile(64, 32, 64, 4), Tile(64, 64, 64, 8)),
    }[kernel]
    return small if rows <= 32 else middle if rows <= 512 else large


@dataclass(frozen=True)
class TritonRecurrence(FusedRecurrence):
    dtype: torch.dtype  # of the products' operands
    capability: int  # the card's generation: 7 is Volta and Turing, 8 Ampere, 9 Hopper

    @staticmethod
    def serves(tensors: Sequence[Tensor | None]) -> bool:
        from .gpu_kernels import IS_INTERPRETED

        given = [tensor for tensor in tensors if tensor is not None]
        device = given[0].device
        return device.type == ("cpu" if IS_INTERPRETED else "cuda") and all(
            is_ordinary(t) and t.device == device and t.dtype != torch.float64 for t in given
        )

    @classmethod
    def of(
        cls, batch_sizes: list[int], clips: Clips, rows: Tensor | None, weight: Tensor
    ) -> "TritonRecurrence":
        kind = weight.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        capability = torch.cuda.get_device_properties(weight.device).major if weight.is_cuda else 9
        return cls(batch_sizes, clips, rows, dtype, capability)

    def infer(self, *inputs: Any) -> tuple[Tensor, ...]:
        x = Operands(*inputs)
        # A table's size changes from batch to batch, which a graph cannot follow.
        if self.rows is not None and (
            self._suits_a_graph(x) or len(x.inputs) * len(x.bias) > _BLOCK_GATES
        ):
            return replace(self, rows=None).infer(x.inputs[self.rows], *inputs[1:])
        return self._replayed(self._infer, x)

    def forward(self, *inputs: Any) -> tuple[tuple[Tensor, ...], Tape]:
        hidden, cell, *saved = self._replayed(self._forward, Operands(*inputs))
        return (saved[0], hidden, cell), Tape(*saved)

    def backward(
        self, inputs: list[Any], saved: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        x, tape = Operands(*inputs), Tape(*saved)
        arrays = tape.outputs, tape.gates, tape.cells_before, *grads
        d = StepGradients(*self._replayed(self._backward, x, *arrays))
        return self.gradients(
            x, tape, d, needed, lambda left, right: left.to(self.dtype) @ right.to(self.dtype)
        )

    def _infer(self, x: Operands) -> tuple[Tensor, ...]:
        inputs, hidden, cell, input_weight, bias, *weights = self._cast(x)
        table = None if self.rows is None else torch.addmm(bias, inputs, input_weight.T)
        outputs = inputs.new_empty(sum(self.batch_sizes), inputs.shape[1])
        end = 0
        for sizes in in_blocks(self.batch_sizes, _BLOCK_GATES // len(bias)):
            first, end = end, end + sum(sizes)
            if table is None or self.rows is None:
                gates = torch.addmm(bias, inputs[first:end], input_weight.T)
                gate_rows = torch.arange(end - first, device=gates.device)
            else:
                gates, gate_rows = table, self.rows[first:end].long().contiguous()
            self._steps(sizes, hidden, cell, weights, gates, gate_rows, outputs[first:end], None)
            hidden = outputs[end - sizes[-1] : end]
        return outputs, self._last_outputs(outputs), cell.to(x.cell.dtype)

    def _forward(self, x: Operands) -> tuple[Tensor | None, ...]:
        inputs, hidden, cell, input_weight, bias, *weights = self._cast(x)
        gates, outputs = torch.addmm(bias, inputs, input_weight.T), torch.empty_like(inputs)
        gate_rows = torch.arange(len(gates), device=gates.device)
        before = cell.new_empty(len(gates), cell.shape[1])
        shown = self._steps(
            self.batch_sizes, hidden, cell, weights, gates, gate_rows, outputs, before
        )
        tape = Tape(outputs, gates, before, None if x.projection is None else shown)
        return self._last_outputs(outputs), cell.to(x.cell.dtype), *tape

    def _steps(
        self,
        sizes: list[int],
        hidden: Tensor,
        cell: Tensor,
        weights: list[Any],
        gates: Tensor,
        gate_rows: Tensor,
        outputs: Tensor,
        cells_before: Tensor | None,
    ) -> Tensor:
        """Fills `outputs`, updates `cell`, and returns what was projected."""
        from .gpu_kernels import project, update_cells

        (state_weight, projection), (cell_clip, projection_clip) = weights, self.limits()
        size, cells = outputs.shape[1], cell.shape[1]
        shown = outputs if projection is None else outputs.new_empty(len(outputs), cells)
        arrays = state_weight, gates, gate_rows, cell, shown, cells_before
        previous = first = 0
        for rows in sizes:
            launch = self._launcher(update_cells, rows, cells, size, cells)
            launch(hidden, *arrays, previous, first, rows, cell_clip)
            if projection is not None:
                launch = self._launcher(project, rows, size, size, cells)
                launch(shown, projection, outputs, first, rows, projection_clip)
            hidden, previous, first = outputs, first, first + rows
        return shown

    def _backward(self, x: Operands, *arrays: Tensor) -> StepGradients:
        from .gpu_kernels import cell_gradients

        outputs, gates, before, d_outputs, d_hidden, d_cell = (a.contiguous() for a in arrays)
        state_weight, projection = map(self._operand, (x.state_weight, x.projection))
        cell_clip, projection_clip = self.limits()
        d = StepGradients(
            torch.empty_like(gates),
            torch.empty_like(outputs),
            own_copy(d_hidden, self.dtype),
            own_copy(d_cell),
        )
        # The limit is rounded as the outputs were.
        unclipped = ~(outputs.abs() >= outputs.new_full((), projection_clip))
        read = self._operand(d_outputs), d.hidden, unclipped, projection, gates, before
        size, cells, first = outputs.shape[1], before.shape[1], len(outputs)
        for rows in reversed(self.batch_sizes):
            first -= rows
            launch = self._launcher(cell_gradients, rows, cells, size, cells)
            launch(*read, d.cell, d.projected, d.gates, first, rows, cell_clip)
            # A long sum into few outputs, which cuBLAS knows how to split.
            torch.mm(d.gates[first : first + rows], state_weight, out=d.hidden[:rows])
        return d

    def _launcher(
        self, kernel: Any, rows: int, width: int, size: int, cells: int
    ) -> Callable[..., None]:
        tile = tile_for(kernel.__name__, rows, self.dtype, self.capability)
        launch = kernel[-(-rows // tile.rows), -(-width // tile.width)]
        return lambda *arguments: launch(
            *arguments, size, cells, *tile[:3], num_warps=tile.warps, num_stages=STAGES
        )

    def _replayed(self, function: Callable[..., Any], x: Operands, *arrays: Tensor) -> Any:
        """`function(x, *arrays)`, from a CUDA graph if launches would take most of its time."""
        with _on_device_without_autocast(x.inputs):
            if not self._suits_a_graph(x):
                return function(x, *arrays)
            weights = x[3:]
            key = function.__name__, tuple(self.batch_sizes), self.clips, self.dtype
            return GRAPHS.run(
                key,
                lambda *moving: function(Operands._make(moving[:3] + weights), *moving[3:]),
                moving=(*x[:3], *arrays),
                resident=weights,
            )

    def _suits_a_graph(self, x: Operands) -> bool:
        return (
            GRAPHS.serves(x.inputs)
            and self.batch_sizes[0] * len(x.bias) <= _GRAPH_STEP_GATES
            and sum(self.batch_sizes) * len(x.bias) <= _GRAPH_GATES
        )

    def _cast(self, x: Operands) -> list[Any]:
        """For the kernels: all contiguous, and the cell a float32 copy."""
        return [*map(self._operand, x[:2]), own_copy(x.cell), *map(self._operand, x[3:])]

    def _operand(self, tensor: Tensor | None) -> Any:
        return None if tensor is None else tensor.detach().to(self.dtype).contiguous()

    def _last_outputs(self, outputs: Tensor) -> Tensor:
        sizes = self.batch_sizes
        steps = zip(accumulate(sizes), sizes, [*sizes[1:], 0], strict=True)
        ended = [outputs[end - rows + left : end] for end, rows, left in steps if left < rows]
        return torch.cat(ended[::-1])


@contextmanager
def _on_device_without_autocast(tensor: Tensor) -> Iterator[None]:
    """Triton launches on the current GPU, wherever its arguments are."""
    with torch.cuda.device_of(tensor), torch.autocast(tensor.device.type, enabled=False):
        yield
