"""The forward and backward loops of `BatchedLstm`, in three Triton launches a step each.

A small batch whose lengths recur is replayed as a CUDA graph. The kernels are imported on first
use, because Triton is optional.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd
from typing import Any

import torch
from torch import Tensor

from ..batched_lstm import BatchedLstm, Block, gates_per_word, step_slices
from ..cuda_graphs import GRAPHS
from ..fused_lstm import Operands, StepGradients, Tape
from .tiles import Tile, tile_for

# From this many rows, reading the input weights at every step costs less than writing the inputs'
# contribution to the gates to memory and reading it back.
_ROWS_TO_FUSE_INPUTS = 256
_SUM_WIDTH = 512
# These limit the gates in one step and in a whole batch for which a CUDA graph is used. In a larger
# step a kernel runs longer than its launch takes, and a larger batch would only fill the graphs'
# memory.
_GRAPH_STEP_GATES, _GRAPH_GATES = 2**23, 2**27


@dataclass(frozen=True)
class TritonLstm(BatchedLstm):
    capability: int  # the major compute capability: 7 is Volta and Turing, 8 Ampere, 9 Hopper

    def _forward_steps(self, x: Operands, block: Block, tape: Tape | None) -> None:
        from .lstm_kernels import finish_outputs, update_cells

        (directions, texts, cells), (_, words, size) = x.cell.shape, block.outputs.shape
        cell_clip, projection_clip = self.clips.limits()
        job, gates, inputs, cells_before = "update", block.table, (None, None), None
        if tape is not None:
            job, gates, cells_before = "update with tape", tape.gates, tape.cells_before
            cell_outputs = tape.outputs if tape.cell_outputs is None else tape.cell_outputs
        else:
            cell_outputs = x.hidden.new_empty(x.cell.shape)
            if gates is None and words >= _ROWS_TO_FUSE_INPUTS * len(block.sizes):
                job, inputs = "update from inputs", (block.inputs, x.input_weight)  # type: ignore[assignment]
            elif gates is None:
                gates = torch.bmm(block.inputs, x.input_weight.mT)
        arrays = x.hidden, x.cell, x.state_weight, x.bias, block.resets, gates, block.table_rows
        parts = self._split_k_workspace("project", block.sizes, x.hidden)
        for rows, span in step_slices(block.sizes):
            step, tile = (span.start, rows, words, texts), self._tile(job, rows)
            update_cells[_grid(tile, rows, cells, directions)](
                *(*arrays, *inputs, cell_outputs, cells_before, *step, cell_clip),
                *(size, cells, self._uses_approximate_tanh, *tile[:3]),
                **_options(tile),
            )
            first = 0 if tape is None else span.start
            if x.projection is None:
                x.hidden[:, :rows] = cell_outputs[:, first : first + rows]
                if tape is None:
                    block.outputs[:, span] = cell_outputs[:, :rows]
                continue
            splits = self._split_k_matmul("project", cell_outputs, x.projection, parts, first, rows)
            finish_outputs[rows, -(-size // _SUM_WIDTH), directions](
                parts, x.hidden, block.outputs, *step, projection_clip, size, splits, _SUM_WIDTH
            )

    def _backward_steps(
        self,
        d: StepGradients,
        tape: Tape,
        clipped: Tensor,
        resets: Tensor | None,
        state_weight: Tensor,
        projection: Tensor | None,
    ) -> None:
        from .lstm_kernels import cell_gradients, output_gradients

        (directions, texts, cells), (_, words, size) = d.cell.shape, d.projected.shape
        arrays = d.projected, projection, tape.gates, tape.cells_before, resets, d.cell, d.gates
        parts = self._split_k_workspace("hidden gradients", self.batch_sizes, d.hidden)
        next_rows, splits = 0, 1
        for rows, span in reversed(step_slices(self.batch_sizes)):
            output_gradients[rows, -(-size // _SUM_WIDTH), directions](
                *(parts, d.hidden, resets, clipped, d.projected),
                *(span.start, rows, next_rows, words, texts, size, splits, _SUM_WIDTH),
            )
            tile = self._tile("cell gradients", rows)
            cell_gradients[_grid(tile, rows, cells, directions)](
                *(*arrays, span.start, rows, words, texts, self.clips.limits()[0]),
                *(size, cells, self._uses_approximate_tanh, *tile[:3]),
                **_options(tile),
            )
            job, next_rows = "hidden gradients", rows
            splits = self._split_k_matmul(job, d.gates, state_weight, parts, span.start, rows)
        last_parts = parts[: splits * d.hidden.numel()].view(directions, splits, texts, size)
        torch.sum(last_parts, dim=1, out=d.hidden)
        if resets is not None:
            d.hidden.masked_fill_(resets[:, :texts, None], 0)

    def _run(
        self, function: Callable[..., Any], tensors: Sequence[Any], weights: Sequence[Any]
    ) -> Any:
        """Call `function`, from a CUDA graph if launches would take most of the time."""
        cell, run = tensors[2], super()._run
        with torch.cuda.device_of(cell):  # kernels launch on the current GPU
            if not self._suits_a_graph(cell):
                return run(function, tensors, weights)
            key = function.__name__, tuple(self.batch_sizes), self.clips, self.dtype
            return GRAPHS.run(key, lambda *static: run(function, static, weights), tensors, weights)

    def _suits_a_graph(self, cell: Tensor) -> bool:
        return (
            GRAPHS.can_capture(cell)
            and self.batch_sizes[0] * gates_per_word(cell) <= _GRAPH_STEP_GATES
            and sum(self.batch_sizes) * gates_per_word(cell) <= _GRAPH_GATES
        )

    def _uses_gate_table(self, table: Tensor, cell: Tensor) -> bool:
        # A table's size changes from batch to batch, which a graph cannot follow.
        return not self._suits_a_graph(cell) and super()._uses_gate_table(table, cell)

    def _gradient_matmul(self, weight: Tensor) -> Callable[..., Tensor]:
        if weight.is_cuda and weight.dtype == torch.float32 != self.dtype:
            return partial(torch.bmm, out_dtype=torch.float32)  # saves a pass over each weight
        return torch.bmm

    def _split_k_matmul(
        self, job: str, left: Tensor, right: Tensor, parts: Tensor, first: int, rows: int
    ) -> int:
        """Write a step's split-K product as partial sums in `parts`, and return their number."""
        from .lstm_kernels import partial_products

        (directions, words, depth), tile = left.shape, self._tile(job, rows)
        size = right.numel() // (directions * depth)
        # Each part is a whole number of tiles deep.
        splits = gcd(tile.splits, depth // tile.depth) if depth % tile.depth == 0 else 1
        partial_products[_grid(tile, rows, size, directions * splits)](
            *(left, right, parts, first, rows, words),
            *(size, depth, job == "project", splits, *tile[:3]),
            **_options(tile),
        )
        return splits

    def _split_k_workspace(self, job: str, sizes: list[int], hidden: Tensor) -> Tensor:
        most = max(rows * self._tile(job, rows).splits for rows in set(sizes))
        return hidden.new_empty(most * hidden.shape[0] * hidden.shape[2], dtype=torch.float32)

    def _tile(self, job: str, rows: int) -> Tile:
        return tile_for(job, rows, self.dtype, self.capability)

    @property
    def _uses_approximate_tanh(self) -> bool:
        return self.dtype == torch.bfloat16 and self.capability >= 8


def _grid(tile: Tile, rows: int, width: int, depth: int) -> tuple[int, int, int]:
    return -(-rows // tile.rows), -(-width // tile.width), depth


def _options(tile: Tile) -> dict[str, Any]:
    return {"num_warps": tile.warps, "num_stages": tile.stages}
