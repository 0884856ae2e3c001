"""An LSTM layer in the compiled kernels."""

from ctypes import pointer
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .cpu_library import Lstm, run, scratch
from .cpu_products import Matrix, address, matmul
from .fused_recurrence import FusedRecurrence, Operands, StepGradients, Tape, own_copy
from .recurrence import in_blocks

# The input's share of the gates is held for one block of steps, and for the most repeated words.
_BLOCK_BYTES = 2**24
_TABLE_BYTES = 2**25


@dataclass(frozen=True)
class CompiledRecurrence(FusedRecurrence):
    precision: str

    def infer(self, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        x = Operands(*inputs)
        words, row_bytes = sum(self.batch_sizes), 4 * len(x.bias)
        from_input = Matrix.of(x.input_weight, len(x.inputs), self.precision)
        matrices = self._matrices(x, self.precision)
        blocks = in_blocks(self.batch_sizes, _BLOCK_BYTES // row_bytes)
        table, slots = self._table(x.inputs, _TABLE_BYTES // row_bytes)
        gates = scratch(len(table) + max(map(sum, blocks)), len(x.bias))
        from_input(table, x.bias, gates)

        outputs = x.inputs.new_empty(words, x.inputs.shape[1])
        state = {"hidden": own_copy(x.hidden), "cell": own_copy(x.cell)}
        shown = scratch(*x.cell.shape)
        others = x.inputs if self.rows is None else x.inputs[self.rows[torch.from_numpy(slots < 0)]]
        resets = self._checked_resets()
        first = taken = 0
        for sizes in blocks:
            gate_rows = slots[first : first + sum(sizes)]
            own = np.flatnonzero(gate_rows < 0)
            gate_rows[own] = len(table) + np.arange(len(own))
            from_input(others[taken : taken + len(own)], x.bias, gates[len(table) :])
            arrays = {"outputs": outputs[first:], "gate_rows": torch.from_numpy(gate_rows)}
            if resets is not None:
                arrays["resets"] = resets[first:]
            self._run("forward", matrices, sizes, gates=gates, shown=shown, **arrays, **state)
            first, taken = first + len(gate_rows), taken + len(own)
        return outputs, state["hidden"], state["cell"]

    def forward(self, *inputs: Any) -> tuple[tuple[Tensor, Tensor, Tensor], Tape]:
        x = Operands(*inputs)
        words, cells = len(x.inputs), x.cell.shape[1]
        tape = Tape(
            outputs=x.inputs.new_empty(x.inputs.shape),
            gates=Matrix.of(x.input_weight, words)(x.inputs, x.bias, scratch(words, 4 * cells)),
            cells_before=scratch(words, cells),
            shown=None if x.projection is None else scratch(words, cells),
        )
        hidden, cell = own_copy(x.hidden), own_copy(x.cell)
        arrays = {"hidden": hidden, "cell": cell, "gate_rows": torch.arange(words, device="cpu")}
        given = tape._asdict() | arrays | {"resets": self._checked_resets()}
        self._run("forward", self._matrices(x), self.batch_sizes, **given)
        return (tape.outputs, hidden, cell), tape

    def backward(
        self, inputs: list[Any], saved: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        x, tape = Operands(*inputs), Tape._make(t if t is None else t.contiguous() for t in saved)
        d = StepGradients(scratch(*tape.gates.shape), *map(own_copy, grads))
        words = len(x.inputs)
        transposed = (
            Matrix.of(x.state_weight.T, words),
            None if x.projection is None else Matrix.of(x.projection.T, words),
        )
        arrays = {"d_gates": d.gates, "d_outputs": d.projected, "hidden": d.hidden, "cell": d.cell}
        given = tape._asdict() | arrays | {"resets": self._checked_resets()}
        self._run("backward", transposed, self.batch_sizes, **given)
        return self.gradients(x, tape, d, needed, matmul)

    def _checked_resets(self) -> Tensor | None:
        """The kernels read one byte for each word."""
        if self.resets is None:
            return None
        return self.resets.to("cpu", torch.bool).expand(sum(self.batch_sizes)).contiguous()

    def _matrices(self, x: Operands, precision: str = "fp32") -> tuple[Matrix, Matrix | None]:
        words = sum(self.batch_sizes)
        return (
            Matrix.of(x.state_weight, words, precision, groups=4),
            None if x.projection is None else Matrix.of(x.projection, words, precision),
        )

    def _table(self, inputs: Tensor, most: int) -> tuple[Tensor, NDArray[np.int64]]:
        """The vectors whose product is taken once, and each packed word's row in them, or -1."""
        if self.rows is None:
            return inputs[:0], np.full(len(inputs), -1)
        if len(inputs) <= most:
            return inputs, np.arange(len(inputs))[self.rows.numpy()]  # checks the range
        counts = self.rows.bincount(minlength=len(inputs))
        kept = counts.topk(min(most, int((counts > 1).sum()))).indices
        slots = torch.full_like(counts, -1)
        slots[kept] = torch.arange(len(kept), device="cpu")
        return inputs[kept], slots[self.rows].numpy()

    def _run(
        self,
        direction: str,
        matrices: tuple[Matrix, Matrix | None],
        batch_sizes: list[int],
        **arrays: Any,
    ) -> None:
        state_gates, projection = matrices
        row_room = max(matrix.row_room for matrix in matrices if matrix)
        arrays["room"] = scratch(batch_sizes[0], row_room)
        arrays["batch_sizes"] = torch.from_numpy(np.array(batch_sizes, np.int64))
        job = Lstm(
            pointer(state_gates.weights),
            None if projection is None else pointer(projection.weights),
            *self.limits(),
            len(batch_sizes),
            **{name: address(array) for name, array in arrays.items()},
        )
        run(f"elmo_lstm_{direction}", batch_sizes[0] * state_gates.size, job)
