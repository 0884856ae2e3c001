"""An LSTM layer in the compiled kernels."""

from collections.abc import Iterator
from ctypes import c_long, pointer
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .cpu_library import Gates, Lstm, run
from .cpu_products import PANEL, Matrix, address, matmul, room_for, sum_rows, view
from .cpu_scratch import scratch
from .fused_recurrence import FusedRecurrence, Operands, own_copy
from .recurrence import in_blocks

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


class _Block(NamedTuple):
    """Some steps, for which the input's share of the gates is ready."""

    batch_sizes: list[int]
    first_word: int
    gates: Tensor  # [panels, rows, PANEL]
    gate_rows: NDArray[np.int64] | None  # [words]: each word's row in `gates`, if not its own


@dataclass(frozen=True)
class CompiledRecurrence(FusedRecurrence):
    precision: str

    def infer(self, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        x = Operands(*inputs)
        words, size = sum(self.batch_sizes), x.inputs.shape[1]
        matrices, resets = _matrices(x, words, self.precision), self._checked_resets()
        outputs = x.inputs.new_empty(words, size)
        hidden, cell, shown = own_copy(x.hidden), own_copy(x.cell), scratch(*x.cell.shape)
        for sizes, first, gates, gate_rows in self._blocks(x, words):
            self._run(
                "elmo_lstm_forward",
                matrices,
                sizes,
                gates,
                gate_rows=None if gate_rows is None else gate_rows.ctypes.data,
                resets=None if resets is None else resets.data_ptr() + first,
                hidden=hidden.data_ptr(),
                cell=cell.data_ptr(),
                outputs=outputs.data_ptr() + 4 * first * size,
                shown=shown.data_ptr(),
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
        tape.read[:, :size] = x.inputs
        _fill_gates(tape.gates, 0, from_input, x.inputs, x.bias)
        hidden, cell = own_copy(x.hidden), own_copy(x.cell)
        arrays = {"hidden": hidden, "cell": cell, "hiddens_before": tape.read[:, size:]}
        self._run_on_tape("elmo_lstm_forward", _matrices(x, words), tape, arrays)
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
        self._run_on_tape("elmo_lstm_backward", transposed, tape, arrays)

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

    def _blocks(self, x: Operands, words: int) -> Iterator[_Block]:
        """Each overwrites the gates of the one before it."""
        given = x.inputs.shape[0]
        from_input = Matrix.of(x.input_weight, given, self.precision, groups=4)
        row_bytes = 4 * from_input.width
        # Indexing checks the range.
        rows = None if self.rows is None else np.arange(given)[self.rows.numpy()]
        if given * row_bytes <= (_BLOCK_BYTES if rows is None else _TABLE_BYTES):
            gates = scratch(from_input.panels, given, PANEL)
            _fill_gates(gates, 0, from_input, x.inputs, x.bias)
            yield _Block(self.batch_sizes, 0, gates, rows)
            return

        table, others, slots = x.inputs[:0], x.inputs, np.full(words, -1)
        if rows is not None:
            kept, slots = _most_repeated(rows, given, _TABLE_BYTES // row_bytes)
            picks = (torch.from_numpy(some) for some in (kept, rows[slots < 0]))
            table, others = (x.inputs.index_select(0, some) for some in picks)
        blocks = in_blocks(self.batch_sizes, _BLOCK_BYTES // row_bytes)
        gates = scratch(from_input.panels, len(table) + max(map(sum, blocks)), PANEL)
        _fill_gates(gates, 0, from_input, table, x.bias)
        first = taken = 0
        for sizes in blocks:
            gate_rows = slots[first : first + sum(sizes)]
            own = np.flatnonzero(gate_rows < 0)
            gate_rows[own] = len(table) + np.arange(len(own))
            _fill_gates(gates, len(table), from_input, others[taken : taken + len(own)], x.bias)
            yield _Block(sizes, first, gates, gate_rows)
            first, taken = first + len(gate_rows), taken + len(own)

    def _checked_resets(self) -> Tensor | None:
        """The kernels read one byte for each word."""
        if self.resets is None:
            return None
        return self.resets.to("cpu", torch.bool).expand(sum(self.batch_sizes)).contiguous()

    def _run_on_tape(
        self, kernel: str, matrices: Matrices, tape: _Tape, arrays: dict[str, Tensor]
    ) -> None:
        taped = {"outputs": tape.outputs, "cells_before": tape.cells_before, "shown": tape.shown}
        held = {**arrays, **taped, "resets": self._checked_resets()}
        addresses = {name: address(array) for name, array in held.items()}
        self._run(kernel, matrices, self.batch_sizes, tape.gates, **addresses)

    def _run(
        self,
        kernel: str,
        matrices: Matrices,
        batch_sizes: list[int],
        gates: Tensor,
        **addresses: int | None,
    ) -> None:
        state_gates, projection = matrices
        row_room = max(state_gates.row_room(), projection.row_room() if projection else 0)
        room = room_for(batch_sizes[0], row_room)
        job = Lstm(
            pointer(state_gates.weights),
            None if projection is None else pointer(projection.weights),
            *self.limits(),
            len(batch_sizes),
            (c_long * len(batch_sizes))(*batch_sizes),
            (gates.data_ptr(), gates.shape[1]),
            room=address(room),
            **addresses,
        )
        run(kernel, batch_sizes[0] * state_gates.size, job)


def _matrices(x: Operands, words: int, precision: str = "fp32") -> Matrices:
    return (
        Matrix.of(x.state_weight, words, precision, groups=4),
        None if x.projection is None else Matrix.of(x.projection, words, precision),
    )


def _fill_gates(gates: Tensor, first_row: int, matrix: Matrix, rows: Tensor, bias: Tensor) -> None:
    destination = Gates(gates.data_ptr(), gates.shape[1])
    matrix.multiply("elmo_lstm_inputs", view(rows), bias, destination, first_row)


def _most_repeated(
    rows: NDArray[np.int64], distinct: int, most: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Up to `most` values that recur in `rows`, and each row's place among them, or -1."""
    counts = np.bincount(rows, minlength=distinct)
    kept = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
    slots = np.full(distinct, -1)
    slots[kept] = np.arange(len(kept))
    return kept, slots[rows]
