"""An LSTM layer for accelerators: both directions in each product, and a backward pass by hand.

There a step costs its launches, so this has few. It is plain PyTorch, and `gpu_recurrence` replaces
its two loops with Triton kernels. D is the number of directions, P the outputs' width and C the
cells'.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .fused_lstm import FusedRecurrence, Operands, StepGradients, Tape, own_copy
from .reference_lstm import in_blocks

_BLOCK_GATES = 2**29  # the most numbers of the input's share that inference holds at once
_WEIGHTS = 4  # of each direction, as in `Operands`


class Block(NamedTuple):
    """Consecutive steps: what their loop reads, and what it fills."""

    sizes: list[int]
    inputs: Tensor  # [D, words, P]
    table: Tensor | None  # [D * distinct words, 4 C]: the input's share of the gates
    table_rows: Tensor | None  # [D, words]
    resets: Tensor | None  # [D, words]
    outputs: Tensor  # [D, words, P]


@dataclass(frozen=True)
class BatchedRecurrence(FusedRecurrence):
    """Takes inputs [D, words, P], hidden and cell [D, texts, width], and each direction's weights.

    With `rows` [D, words], the inputs are one table [distinct words, P] for all directions.
    """

    dtype: torch.dtype  # of the products' operands. The cell is always float32.

    def infer(self, inputs: Tensor, hidden: Tensor, cell: Tensor, *weights: Any) -> Any:
        if self.rows is not None and not self._shares_gates(inputs, cell):
            return replace(self, rows=None).infer(inputs[self.rows], hidden, cell, *weights)
        return self._run(self._infer, (inputs, hidden, cell, self.resets), weights)

    def forward(self, *inputs: Any) -> tuple[tuple[Tensor, ...], tuple[Tensor | None, ...]]:
        """The tape is a `Tape`, and then the three matrices as the products took them."""
        hidden, cell, *tape = self._run(self._forward, (*inputs[:3], self.resets), inputs[3:])
        return (tape[0], hidden, cell), tuple(tape)

    def backward(
        self, inputs: list[Any], saved: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        found, directions = self.stacked_gradients(inputs, saved, grads, needed), len(grads[0])
        return *found[:3], *(g if g is None else g[n] for n in range(directions) for g in found[3:])

    def stacked_gradients(
        self, inputs: list[Any], saved: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        """One for each of `Operands`, with the directions in front."""
        tape, (input_weight, state_weight, projection) = Tape(*saved[:4]), saved[4:]
        moving = *grads, self.resets, state_weight, projection, *tape[:3]
        d = StepGradients(*self._run(self._backward, moving, ()))
        vectors, hidden, cell, like, bias = inputs[:5]
        x = Operands(
            vectors.to(self.dtype), hidden, cell, input_weight, bias, state_weight, projection
        )
        by_any = [*needed[:3], *(any(needed[3 + n :: _WEIGHTS]) for n in range(_WEIGHTS))]
        with torch.autocast(like.device.type, enabled=False):
            return self.gradients(x, tape, d, by_any, self._weight_product(like))

    def readable(self, inputs: Tensor, hidden: Tensor, cell: Tensor, *weights: Any) -> Any:
        results = []
        for n, moving in enumerate(zip(inputs, hidden, cell, strict=True)):
            resets = None if self.resets is None else self.resets[n]
            own = *moving, *weights[_WEIGHTS * n : _WEIGHTS * (n + 1)]
            one = FusedRecurrence(self.batch_sizes, self.clips, None, resets=resets)
            results.append(one.readable(*(t if t is None else t.to(self.dtype) for t in own)))
        return tuple(torch.stack(parts) for parts in zip(*results, strict=True))

    def _infer(
        self, inputs: Tensor, hidden: Tensor, cell: Tensor, resets: Any, *weights: Any
    ) -> tuple[Tensor, ...]:
        x = self._cast(inputs, hidden, cell, weights)
        directions, table, table_rows = len(cell), None, None
        if self.rows is not None:
            table = torch.bmm(x.inputs.expand(directions, -1, -1), x.input_weight.mT).flatten(0, 1)
            offsets = torch.arange(directions, device=table.device)[:, None] * len(inputs)
            table_rows = self.rows + offsets
        outputs, end = [], 0
        for sizes in in_blocks(self.batch_sizes, _BLOCK_GATES // gates_a_word(cell)):
            words = slice(end, end + sum(sizes))
            own_rows, own_resets = (
                t if t is None else t[:, words].contiguous() for t in (table_rows, resets)
            )
            own = x.inputs if self.rows is not None else x.inputs[:, words].contiguous()
            outputs.append(own.new_empty(directions, sum(sizes), own.shape[-1]))
            self._steps(x, Block(sizes, own, table, own_rows, own_resets, outputs[-1]), None)
            end = words.stop
        joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)
        return joined, x.hidden, x.cell.to(cell.dtype)

    def _forward(
        self, inputs: Tensor, hidden: Tensor, cell: Tensor, resets: Any, *weights: Any
    ) -> tuple[Tensor | None, ...]:
        x = self._cast(inputs, hidden, cell, weights)
        of_cells = *inputs.shape[:2], cell.shape[2]
        tape = Tape(
            outputs=torch.empty_like(x.inputs),
            gates=torch.bmm(x.inputs, x.input_weight.mT),  # each step overwrites its own
            cells_before=x.cell.new_empty(of_cells),
            shown=None if x.projection is None else x.inputs.new_empty(of_cells),
        )
        resets = resets if resets is None else resets.contiguous()
        self._steps(x, Block(self.batch_sizes, x.inputs, None, None, resets, tape.outputs), tape)
        matrices = x.input_weight, x.state_weight, x.projection
        return x.hidden, x.cell.to(cell.dtype), *tape, *matrices

    def _steps(self, x: Operands, block: Block, tape: Tape | None) -> None:
        """Fills the block's outputs and the tape, and keeps `x.hidden` and `x.cell` up to date."""
        if tape is not None:
            from_input = tape.gates
        elif block.table is None or block.table_rows is None:
            from_input = torch.bmm(block.inputs, x.input_weight.mT)
        else:
            from_input = torch.nn.functional.embedding(block.table_rows, block.table)
        (cell_clip, projection_clip), cells = self.clips.limits(), x.cell.shape[2]
        bias, state_weight = x.bias[:, None], x.state_weight.mT
        for rows, words in steps_of(block.sizes):
            hidden, cell = x.hidden[:, :rows], x.cell[:, :rows]
            if block.resets is not None:
                hidden.masked_fill_(block.resets[:, words, None], 0)
                cell.masked_fill_(block.resets[:, words, None], 0)
            sums = torch.baddbmm(from_input[:, words], hidden, state_weight) + bias  # float32
            gates = sums.sigmoid()  # [D, rows, 4 C]
            write, forget, candidate, show = gates.split(cells, dim=2)
            candidate.copy_(sums[..., 2 * cells : 3 * cells].tanh())
            if tape is not None:
                tape.gates[:, words], tape.cells_before[:, words] = gates, cell
            cell.mul_(forget).addcmul_(write, candidate).clamp_(-cell_clip, cell_clip)
            shown = (show * cell.tanh()).to(self.dtype)
            if x.projection is not None:
                if tape is not None and tape.shown is not None:
                    tape.shown[:, words] = shown
                shown = torch.bmm(shown, x.projection.mT).clamp_(-projection_clip, projection_clip)
            hidden[:] = block.outputs[:, words] = shown

    def _backward(
        self, d_outputs: Tensor, d_hidden: Tensor, d_cell: Tensor, *others: Any
    ) -> StepGradients:
        contiguous: list[Any] = [t if t is None else t.contiguous() for t in others]
        resets, state_weight, projection, *saved = contiguous
        tape = Tape(saved[0], saved[1], saved[2], None)
        d_projected = own_copy(d_outputs, self.dtype)
        d = StepGradients(
            torch.empty_like(tape.gates), d_projected, own_copy(d_hidden), own_copy(d_cell)
        )
        # The limit is rounded as the outputs were.
        limit = torch.inf if projection is None else self.clips.limits()[1]
        clipped = tape.outputs.abs() >= tape.outputs.new_full((), limit)
        self._steps_back(d, tape, clipped, resets, state_weight, projection)
        return d

    def _steps_back(
        self,
        d: StepGradients,
        tape: Tape,
        clipped: Tensor,
        resets: Tensor | None,
        state_weight: Tensor,
        projection: Tensor | None,
    ) -> None:
        """Fills `d.gates`. The rest of `d` starts as the results' gradients, and is updated."""
        # Every slope that needs no gradient is taken for all words at once.
        limit, before = self.clips.limits()[0], tape.cells_before
        write, forget, candidate, show = tape.gates.float().chunk(4, dim=2)
        cell = (forget * before).addcmul_(write, candidate)
        is_full, squashed = cell.abs() > limit, cell.clamp_(-limit, limit).tanh_()
        by_sigmoid, by_tanh = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
        slopes = by_sigmoid(candidate, write), by_sigmoid(before, forget), by_tanh(write, candidate)
        of_cell_gates = torch.stack(slopes, dim=2)  # [D, words, 3, C]
        of_show, of_cell = by_sigmoid(squashed, show), by_tanh(show, squashed)
        del slopes

        d_gates = d.gates.unflatten(2, (4, -1))
        for rows, words in reversed(steps_of(self.batch_sizes)):
            d_hidden, d_cell, d_shown = d.hidden[:, :rows], d.cell[:, :rows], d.projected[:, words]
            d_shown.add_(d_hidden).masked_fill_(clipped[:, words], 0)
            if projection is not None:
                d_shown = torch.bmm(d_shown, projection)
            d_cell.addcmul_(d_shown, of_cell[:, words]).masked_fill_(is_full[:, words], 0)
            d_gates[:, words, :3] = of_cell_gates[:, words] * d_cell[:, :, None]
            d_gates[:, words, 3] = of_show[:, words] * d_shown
            d_cell.mul_(forget[:, words])
            d_hidden[:] = torch.bmm(d.gates[:, words], state_weight)
            if resets is not None:
                d_hidden.masked_fill_(resets[:, words, None], 0)
                d_cell.masked_fill_(resets[:, words, None], 0)

    def _run(
        self, function: Callable[..., Any], moving: Sequence[Any], weights: Sequence[Any]
    ) -> Any:
        """`function(*moving, *weights)`, which does its own rounding."""
        with torch.autocast(moving[0].device.type, enabled=False):
            return function(*moving, *weights)

    def _shares_gates(self, table: Tensor, cell: Tensor) -> bool:
        """Whether the input's share of the gates is computed just once for each distinct word."""
        return len(table) * gates_a_word(cell) <= _BLOCK_GATES

    def _weight_product(self, weight: Tensor) -> Callable[..., Tensor]:
        """For the gradient of such a weight."""
        return torch.bmm

    def _cast(self, inputs: Tensor, hidden: Tensor, cell: Tensor, weights: Any) -> Operands:
        """All contiguous, with the directions' weights stacked and the state a copy."""
        dtypes = self.dtype, torch.float32, self.dtype, self.dtype
        stacked = (_stack(weights[n::_WEIGHTS], dtype) for n, dtype in enumerate(dtypes))
        vectors = inputs.detach().to(self.dtype).contiguous()
        return Operands(vectors, own_copy(hidden, self.dtype), own_copy(cell), *stacked)


def steps_of(batch_sizes: list[int]) -> list[tuple[int, slice]]:
    """Each step's number of rows, and its place among the packed words."""
    ends = zip(batch_sizes, accumulate(batch_sizes), strict=True)
    return [(rows, slice(end - rows, end)) for rows, end in ends]


def gates_a_word(cell: Tensor) -> int:
    return 4 * cell.shape[0] * cell.shape[2]


def _stack(weights: Sequence[Any], dtype: torch.dtype) -> Any:
    """Rounds and stacks in one pass over the memory."""
    if weights[0] is None:
        return None
    if len(weights) == 1:
        return weights[0].detach().to(dtype).contiguous()[None]
    stacked = weights[0].new_empty(len(weights), *weights[0].shape, dtype=dtype)
    for own, weight in zip(stacked, weights, strict=True):
        own.copy_(weight.detach())
    return stacked
