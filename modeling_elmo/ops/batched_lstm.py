"""An LSTM layer for accelerators, with both directions batched and a custom backward pass.

On an accelerator a step's time goes to launching kernels, so this launches few. It is plain
PyTorch, and `triton/lstm.py` replaces its two loops with Triton kernels. In shapes, D is the number
of directions, P the projection size and C the cell size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .fused_lstm import FusedLstm, Operands, StepGradients, Tape, contiguous_copy
from .reference_lstm import group_steps

# Inference holds at most this many elements of the inputs' contribution to the gates at once.
_BLOCK_GATES = 2**29
_NUM_WEIGHTS = 4  # for each direction, in the order of `Operands`


class Block(NamedTuple):
    """A run of consecutive steps: the tensors that its loop reads, and the outputs it fills."""

    sizes: list[int]
    inputs: Tensor  # [D, words, P]
    table: Tensor | None  # [D * distinct words, 4 C]: each one's contribution to the gates
    table_rows: Tensor | None  # [D, words]
    resets: Tensor | None  # [D, words]
    outputs: Tensor  # [D, words, P]


@dataclass(frozen=True)
class BatchedLstm(FusedLstm):
    """An LSTM kernel that runs all directions in each matrix product.

    It takes inputs [D, words, P], hidden and cell [D, texts, width], and each direction's weights.
    With `rows` [D, words], the inputs are one table [distinct words, P] for all directions.
    """

    dtype: torch.dtype  # the dtype of the products' operands; the cell is always float32

    def infer(self, inputs: Tensor, hidden: Tensor, cell: Tensor, *weights: Any) -> Any:
        if self.rows is not None and not self._uses_gate_table(inputs, cell):
            return replace(self, rows=None).infer(inputs[self.rows], hidden, cell, *weights)
        return self._run(self._infer, (inputs, hidden, cell, self.resets), weights)

    def forward(self, *inputs: Any) -> tuple[tuple[Tensor, ...], tuple[Tensor | None, ...]]:
        """Return the outputs, and a `Tape` followed by the three stacked and cast matrices."""
        hidden, cell, *tape = self._run(self._forward, (*inputs[:3], self.resets), inputs[3:])
        return (tape[0], hidden, cell), tuple(tape)

    def backward(
        self, inputs: list[Any], saved: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        stacked, directions = (self.stacked_gradients(inputs, saved, grads, needed), len(grads[0]))
        return *stacked[:3], *(
            g if g is None else g[n] for n in range(directions) for g in stacked[3:]
        )

    def stacked_gradients(
        self, inputs: list[Any], saved: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        """Return a gradient for each of `Operands`, with the directions as its first axis."""
        tape, (input_weight, state_weight, projection) = Tape(*saved[:4]), saved[4:]
        tensors = *grads, self.resets, state_weight, projection, *tape[:3]
        d = StepGradients(*self._run(self._backward, tensors, ()))
        vectors, hidden, cell, first_weight, bias = inputs[:5]
        x = Operands(
            vectors.to(self.dtype), hidden, cell, input_weight, bias, state_weight, projection
        )
        any_needs = [
            *needed[:3],
            *(any(needed[3 + n :: _NUM_WEIGHTS]) for n in range(_NUM_WEIGHTS)),
        ]
        with torch.autocast(first_weight.device.type, enabled=False):
            return self.gradients(x, tape, d, any_needs, self._gradient_matmul(first_weight))

    def reference(self, inputs: Tensor, hidden: Tensor, cell: Tensor, *weights: Any) -> Any:
        results = []
        for n, tensors in enumerate(zip(inputs, hidden, cell, strict=True)):
            resets = None if self.resets is None else self.resets[n]
            operands = (*tensors, *weights[_NUM_WEIGHTS * n : _NUM_WEIGHTS * (n + 1)])
            single = FusedLstm(self.batch_sizes, self.clips, None, resets=resets)
            results.append(
                single.reference(*(t if t is None else t.to(self.dtype) for t in operands))
            )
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
        for sizes in group_steps(self.batch_sizes, _BLOCK_GATES // gates_per_word(cell)):
            words = slice(end, end + sum(sizes))
            block_rows, block_resets = (
                t if t is None else t[:, words].contiguous() for t in (table_rows, resets)
            )
            block_inputs = x.inputs if self.rows is not None else x.inputs[:, words].contiguous()
            outputs.append(block_inputs.new_empty(directions, sum(sizes), block_inputs.shape[-1]))
            self._forward_steps(
                x, Block(sizes, block_inputs, table, block_rows, block_resets, outputs[-1]), None
            )
            end = words.stop
        joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)
        return joined, x.hidden, x.cell.to(cell.dtype)

    def _forward(
        self, inputs: Tensor, hidden: Tensor, cell: Tensor, resets: Any, *weights: Any
    ) -> tuple[Tensor | None, ...]:
        x = self._cast(inputs, hidden, cell, weights)
        cells_shape = *inputs.shape[:2], cell.shape[2]
        tape = Tape(
            outputs=torch.empty_like(x.inputs),
            # Each step overwrites its rows of `gates` with the activated gates.
            gates=torch.bmm(x.inputs, x.input_weight.mT),
            cells_before=x.cell.new_empty(cells_shape),
            cell_outputs=None if x.projection is None else x.inputs.new_empty(cells_shape),
        )
        resets = resets if resets is None else resets.contiguous()
        self._forward_steps(
            x, Block(self.batch_sizes, x.inputs, None, None, resets, tape.outputs), tape
        )
        matrices = x.input_weight, x.state_weight, x.projection
        return x.hidden, x.cell.to(cell.dtype), *tape, *matrices

    def _forward_steps(self, x: Operands, block: Block, tape: Tape | None) -> None:
        """Fill the block's outputs and the tape, and update `x.hidden` and `x.cell` in place."""
        if tape is not None:
            from_input = tape.gates
        elif block.table is None or block.table_rows is None:
            from_input = torch.bmm(block.inputs, x.input_weight.mT)
        else:
            from_input = torch.nn.functional.embedding(block.table_rows, block.table)
        (cell_clip, projection_clip), cells = self.clips.limits(), x.cell.shape[2]
        bias, state_weight = x.bias[:, None], x.state_weight.mT
        for rows, words in step_slices(block.sizes):
            hidden, cell = x.hidden[:, :rows], x.cell[:, :rows]
            if block.resets is not None:
                hidden.masked_fill_(block.resets[:, words, None], 0)
                cell.masked_fill_(block.resets[:, words, None], 0)
            # Adding the bias promotes the sum to float32.
            preactivations = torch.baddbmm(from_input[:, words], hidden, state_weight) + bias
            gates = preactivations.sigmoid()  # [D, rows, 4 C]
            input_gate, forget_gate, candidate, output_gate = gates.split(cells, dim=2)
            candidate.copy_(preactivations[..., 2 * cells : 3 * cells].tanh())
            if tape is not None:
                tape.gates[:, words], tape.cells_before[:, words] = gates, cell
            cell.mul_(forget_gate).addcmul_(input_gate, candidate).clamp_(-cell_clip, cell_clip)
            output = (output_gate * cell.tanh()).to(self.dtype)
            if x.projection is not None:
                if tape is not None and tape.cell_outputs is not None:
                    tape.cell_outputs[:, words] = output
                output = torch.bmm(output, x.projection.mT).clamp_(
                    -projection_clip, projection_clip
                )
            hidden[:] = block.outputs[:, words] = output

    def _backward(
        self, d_outputs: Tensor, d_hidden: Tensor, d_cell: Tensor, *others: Any
    ) -> StepGradients:
        contiguous: list[Any] = [t if t is None else t.contiguous() for t in others]
        resets, state_weight, projection, *saved = contiguous
        tape = Tape(saved[0], saved[1], saved[2], None)
        d_projected = contiguous_copy(d_outputs, self.dtype)
        d = StepGradients(
            torch.empty_like(tape.gates),
            d_projected,
            contiguous_copy(d_hidden),
            contiguous_copy(d_cell),
        )
        # The limit is cast to the outputs' dtype, so that a clipped output compares equal to it.
        limit = torch.inf if projection is None else self.clips.limits()[1]
        clipped = tape.outputs.abs() >= tape.outputs.new_full((), limit)
        self._backward_steps(d, tape, clipped, resets, state_weight, projection)
        return d

    def _backward_steps(
        self,
        d: StepGradients,
        tape: Tape,
        clipped: Tensor,
        resets: Tensor | None,
        state_weight: Tensor,
        projection: Tensor | None,
    ) -> None:
        """Run the steps in reverse, and fill `d.gates`.

        The rest of `d` starts as the gradients of the outputs and of the final state, and is
        updated in place.
        """
        # The local derivatives depend only on the tape, so they are computed for all words at once.
        # `a_by_b` is the derivative of a with respect to b.
        cell_clip, cell_before = self.clips.limits()[0], tape.cells_before
        input_gate, forget_gate, candidate, output_gate = tape.gates.float().chunk(4, dim=2)
        cell = (forget_gate * cell_before).addcmul_(input_gate, candidate)
        cell_clipped = cell.abs() > cell_clip
        tanh_cell = cell.clamp_(-cell_clip, cell_clip).tanh_()
        sigmoid_backward = torch.ops.aten.sigmoid_backward
        tanh_backward = torch.ops.aten.tanh_backward
        derivatives = (
            sigmoid_backward(candidate, input_gate),
            sigmoid_backward(cell_before, forget_gate),
            tanh_backward(input_gate, candidate),
        )
        cell_by_gates = torch.stack(derivatives, dim=2)  # [D, words, 3, C]
        output_by_gate = sigmoid_backward(tanh_cell, output_gate)
        output_by_cell = tanh_backward(output_gate, tanh_cell)
        del derivatives

        d_gates = d.gates.unflatten(2, (4, -1))
        for rows, words in reversed(step_slices(self.batch_sizes)):
            d_hidden, d_cell, d_output = d.hidden[:, :rows], d.cell[:, :rows], d.projected[:, words]
            d_output.add_(d_hidden).masked_fill_(clipped[:, words], 0)
            if projection is not None:
                d_output = torch.bmm(d_output, projection)
            d_cell.addcmul_(d_output, output_by_cell[:, words]).masked_fill_(
                cell_clipped[:, words], 0
            )
            d_gates[:, words, :3] = cell_by_gates[:, words] * d_cell[:, :, None]
            d_gates[:, words, 3] = output_by_gate[:, words] * d_output
            d_cell.mul_(forget_gate[:, words])
            d_hidden[:] = torch.bmm(d.gates[:, words], state_weight)
            if resets is not None:
                d_hidden.masked_fill_(resets[:, words, None], 0)
                d_cell.masked_fill_(resets[:, words, None], 0)

    def _run(
        self, function: Callable[..., Any], tensors: Sequence[Any], weights: Sequence[Any]
    ) -> Any:
        """Call `function(*tensors, *weights)` without autocast, as it does its own casting."""
        with torch.autocast(tensors[0].device.type, enabled=False):
            return function(*tensors, *weights)

    def _uses_gate_table(self, table: Tensor, cell: Tensor) -> bool:
        """Return whether each distinct word's contribution to the gates is computed just once."""
        return len(table) * gates_per_word(cell) <= _BLOCK_GATES

    def _gradient_matmul(self, weight: Tensor) -> Callable[..., Tensor]:
        """Return the batched matrix product with which to compute this weight's gradient."""
        return torch.bmm

    def _cast(self, inputs: Tensor, hidden: Tensor, cell: Tensor, weights: Any) -> Operands:
        """Return contiguous, cast operands, with the weights stacked and the state copied."""
        dtypes = self.dtype, torch.float32, self.dtype, self.dtype
        stacked = (_stack(weights[n::_NUM_WEIGHTS], dtype) for n, dtype in enumerate(dtypes))
        vectors = inputs.detach().to(self.dtype).contiguous()
        return Operands(
            vectors, contiguous_copy(hidden, self.dtype), contiguous_copy(cell), *stacked
        )


def step_slices(batch_sizes: list[int]) -> list[tuple[int, slice]]:
    """Return each step's number of rows, and its slice of the packed words."""
    ends = zip(batch_sizes, accumulate(batch_sizes), strict=True)
    return [(rows, slice(end - rows, end)) for rows, end in ends]


def gates_per_word(cell: Tensor) -> int:
    return 4 * cell.shape[0] * cell.shape[2]


def _stack(weights: Sequence[Any], dtype: torch.dtype) -> Any:
    """Cast and stack the weights in one pass over the memory."""
    if weights[0] is None:
        return None
    if len(weights) == 1:
        return weights[0].detach().to(dtype).contiguous()[None]
    stacked = weights[0].new_empty(len(weights), *weights[0].shape, dtype=dtype)
    for destination, weight in zip(stacked, weights, strict=True):
        destination.copy_(weight.detach())
    return stacked
