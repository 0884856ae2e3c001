"""An LSTM layer in the compiled kernels."""

from ctypes import c_long, pointer
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..fused_lstm import FusedRecurrence, Operands, own_copy
from .library import Lstm, LstmInputs, run
from .linear import PANEL, Matrix, matmul, room_for, sum_rows, view
from .scratch import scratch

# The input's share of the gates is held for one block of steps, and for the most repeated words.
_BLOCK_BYTES = 2**24
_TABLE_BYTES = 2**25

Matrices = tuple[Matrix, Matrix | None]  # the state's weights, and the projection


class _Tape(NamedTuple):
    outputs: Tensor  # [words, P]
    gates: Tensor  # [panels, words, PANEL], after their sigmoid or tanh
    cells_before: Tensor  # [words, C]
    shown: Tensor | None  # [words, C]: what is projected
    read: Tensor  # [words, 2 P]: each word's input, and the hidden state before it

    def written_by_steps(self) -> dict[str, Tensor | None]:
        return {"outputs": self.outputs, "cells_before": self.cells_before, "shown": self.shown}


class _Inputs(NamedTuple):
    """As `LstmInputs` in lstm.h. Each row's numbers lie side by side."""

    matrix: Matrix
    bias: Tensor
    table: Tensor
    others: Tensor | None


@dataclass(frozen=True)
class CompiledRecurrence(FusedRecurrence):
    precision: str

    def infer(self, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        x = Operands(*inputs)
        words, (given, size) = sum(self.batch_sizes), x.inputs.shape
        from_input = Matrix.of(x.input_weight, given, self.precision, groups=4)
        row_bytes = 4 * from_input.width
        table, others, gate_rows = self._split(x.inputs.contiguous(), words, row_bytes)
        capacity = table.shape[0]
        if others is not None:
            capacity += min(len(others), max(self.batch_sizes[0], _BLOCK_BYTES // row_bytes))
        outputs, hidden, cell = (
            x.inputs.new_empty(words, size),
            own_copy(x.hidden),
            own_copy(x.cell),
        )
        self._run(
            _matrices(x, words, self.precision),
            scratch(from_input.panels, capacity, PANEL),
            _Inputs(from_input, x.bias.contiguous(), table, others),
            gate_rows=gate_rows,
            hidden=hidden,
            cell=cell,
            outputs=outputs,
            shown=scratch(*cell.shape),
        )
        return outputs, hidden, cell

    def forward(self, *inputs: Any) -> tuple[tuple[Tensor, Tensor, Tensor], _Tape]:
        x = Operands(*inputs)
        (words, size), cells = x.inputs.shape, x.cell.shape[1]
        from_input = Matrix.of(x.input_weight, words, groups=4)
        tape = _Tape(
            outputs=x.inputs.new_empty(words, size),
            gates=scratch(from_input.panels, words, PANEL),
            cells_before=scratch(words, cells),
            shown=None if x.projection is None else scratch(words, cells),
            read=scratch(words, 2 * size),
        )
        table = tape.read[:, :size].copy_(x.inputs)
        hidden, cell = own_copy(x.hidden), own_copy(x.cell)
        self._run(
            _matrices(x, words),
            tape.gates,
            _Inputs(from_input, x.bias.contiguous(), table, None),
            hidden=hidden,
            cell=cell,
            hiddens_before=tape.read[:, size:],
            **tape.written_by_steps(),
        )
        return (tape.outputs, hidden, cell), tape

    def backward(
        self, inputs: list[Any], saved: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        x, tape = Operands(*inputs), _Tape._make(t if t is None else t.contiguous() for t in saved)
        need = Operands(*needed)  # type: ignore[arg-type]
        words, size = x.inputs.shape
        d_gates = scratch(words, len(x.bias))  # before their sigmoid or tanh
        d_outputs, d_hidden, d_cell = map(own_copy, grads)
        transposed = (
            Matrix.of(x.state_weight.T, words),
            None if x.projection is None else Matrix.of(x.projection.T, words),
        )
        arrays = {"d_gates": d_gates, "d_outputs": d_outputs, "hidden": d_hidden, "cell": d_cell}
        self._run(transposed, tape.gates, None, **arrays, **tape.written_by_steps())

        # A weight's gradient is one product over all words, and these two share theirs.
        d_input_weight = d_state_weight = None
        if need.input_weight or need.state_weight:
            d_input_weight, d_state_weight = matmul(d_gates.T, tape.read).split(size, dim=1)
        return (
            matmul(d_gates, x.input_weight) if need.inputs else None,
            d_hidden,
            d_cell,
            d_input_weight,
            sum_rows(d_gates) if need.bias else None,
            d_state_weight,
            matmul(d_outputs.T, tape.shown) if need.projection else None,  # type: ignore[arg-type]
        )

    def _split(
        self, inputs: Tensor, words: int, row_bytes: int
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """A table of inputs, those of all other words, and each word's row in the table or -1."""
        given = inputs.shape[0]
        if self.rows is None:
            if given * row_bytes <= _BLOCK_BYTES:
                return inputs, None, None
            return inputs[:0], inputs, torch.full((words,), -1, device="cpu")
        rows = np.arange(given)[self.rows.numpy()]  # checks the range
        if given * row_bytes <= _TABLE_BYTES:
            return inputs, None, torch.from_numpy(rows)
        kept, slots = _most_repeated(rows, given, _TABLE_BYTES // row_bytes)
        picks = kept, rows[slots < 0]
        table, others = (inputs.index_select(0, torch.from_numpy(some)) for some in picks)
        return table, others, torch.from_numpy(slots)

    def _run(
        self, matrices: Matrices, gates: Tensor, inputs: _Inputs | None, **arrays: Tensor | None
    ) -> None:
        """Go forward over the steps, or without `inputs` back over them."""
        (state_gates, projection), sizes, capacity = matrices, self.batch_sizes, gates.shape[1]
        if self.resets is not None:  # the kernels read one byte for each word
            arrays["resets"] = self.resets.to("cpu", torch.bool).expand(sum(sizes)).contiguous()
        rooms = [sizes[0] * matrix.row_room() for matrix in matrices if matrix]
        rooms.append(capacity * inputs.matrix.row_room() if inputs else 0)
        arrays["room"] = room_for(1, max(rooms))
        job = Lstm(
            pointer(state_gates.weights),
            None if projection is None else pointer(projection.weights),
            *self.clips.limits(),
            len(sizes),
            (c_long * len(sizes))(*sizes),
            (gates.data_ptr(), capacity),
            **{name: array.data_ptr() for name, array in arrays.items() if array is not None},
        )
        work = sizes[0] * state_gates.size
        if inputs is None:
            run("elmo_lstm_backward", work, job)
            return
        given = LstmInputs(inputs.matrix.weights, inputs.bias.data_ptr(), view(inputs.table))
        if inputs.others is not None:
            given.others = view(inputs.others)
        run("elmo_lstm_forward", work, job, given)


def _matrices(x: Operands, words: int, precision: str = "fp32") -> Matrices:
    return (
        Matrix.of(x.state_weight, words, precision, groups=4),
        None if x.projection is None else Matrix.of(x.projection, words, precision),
    )


def _most_repeated(
    rows: NDArray[np.int64], distinct: int, most: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Up to `most` values that recur in `rows`, and each row's place among them, or -1."""
    counts = np.bincount(rows, minlength=distinct)
    kept = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
    slots = np.full(distinct, -1)
    slots[kept] = np.arange(len(kept))
    return kept, slots[rows]
