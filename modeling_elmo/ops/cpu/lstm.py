"""LSTMs in the C++ kernels. In shapes, P is the projection size and C the cell size.

Calling each layer from Python would take several times as long as a small model's arithmetic.
"""

from collections.abc import Sequence
from ctypes import c_long, c_void_p, pointer
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..fused_lstm import FusedLstm, Operands, contiguous_copy
from ..reference_lstm import Clips
from .library import Lstm, LstmInputs, Text, TextLayer, Weights, run
from .linear import PANEL, Matrix, matmul, sum_rows, view, workspace_for
from .scratch import CACHE_LINE, scratch

# These limit the memory for the inputs' contribution to the gates, which is held for one block of
# steps and for a table of the most repeated words. A small model's block stays in the cache.
_BLOCK_WORDS = 256
_TABLE_BYTES = 2**25

Matrices = tuple[Matrix, Matrix | None]  # the state's weights, and the projection

MAX_WORDS = 128  # in a longer text, sharing the work of repeated words saves more


class _Tape(NamedTuple):
    outputs: Tensor  # [words, P]
    gates: Tensor  # [panels, words, PANEL], after their sigmoid or tanh
    cells_before: Tensor  # [words, C]
    cell_outputs: Tensor | None  # [words, C]: before the projection
    inputs_and_hiddens: Tensor  # [words, 2 P]: each word's input, and the hidden state before it

    def written_by_steps(self) -> dict[str, Tensor | None]:
        return {
            "outputs": self.outputs,
            "cells_before": self.cells_before,
            "cell_outputs": self.cell_outputs,
        }


class _Inputs(NamedTuple):
    """The fields of `LstmInputs` in `csrc/lstm.h`. Each row must be contiguous."""

    matrix: Matrix
    bias: Tensor
    table: Tensor
    others: Tensor | None


@dataclass(frozen=True)
class CpuLstm(FusedLstm):
    precision: str

    def infer(self, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        x = Operands(*inputs)
        words, (num_inputs, size) = sum(self.batch_sizes), x.inputs.shape
        from_input = Matrix.of(x.input_weight, num_inputs, self.precision, groups=4)
        row_bytes = 4 * from_input.width
        table, others, gate_rows = self._split_inputs(x.inputs.contiguous(), words, row_bytes)
        capacity = table.shape[0]
        if others is not None:
            capacity += min(len(others), max(self.batch_sizes[0], _BLOCK_WORDS))
        outputs = x.inputs.new_empty(words, size)
        hidden = contiguous_copy(x.hidden)
        cell = contiguous_copy(x.cell)
        self._run(
            _matrices(x, words, self.precision),
            scratch(from_input.panels, capacity, PANEL),
            _Inputs(from_input, x.bias.contiguous(), table, others),
            gate_rows=gate_rows,
            hidden=hidden,
            cell=cell,
            outputs=outputs,
            cell_outputs=scratch(*cell.shape),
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
            cell_outputs=None if x.projection is None else scratch(words, cells),
            inputs_and_hiddens=scratch(words, 2 * size),
        )
        table = tape.inputs_and_hiddens[:, :size].copy_(x.inputs)
        hidden, cell = contiguous_copy(x.hidden), contiguous_copy(x.cell)
        self._run(
            _matrices(x, words),
            tape.gates,
            _Inputs(from_input, x.bias.contiguous(), table, None),
            hidden=hidden,
            cell=cell,
            hiddens_before=tape.inputs_and_hiddens[:, size:],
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
        d_outputs, d_hidden, d_cell = map(contiguous_copy, grads)
        transposed = (
            Matrix.of(x.state_weight.T, words),
            None if x.projection is None else Matrix.of(x.projection.T, words),
        )
        arrays = {"d_gates": d_gates, "d_outputs": d_outputs, "hidden": d_hidden, "cell": d_cell}
        self._run(transposed, tape.gates, None, **arrays, **tape.written_by_steps())

        # One product over all words gives the gradients of both gate weights.
        d_input_weight = d_state_weight = None
        if need.input_weight or need.state_weight:
            d_input_weight, d_state_weight = matmul(d_gates.T, tape.inputs_and_hiddens).split(
                size, dim=1
            )
        return (
            matmul(d_gates, x.input_weight) if need.inputs else None,
            d_hidden,
            d_cell,
            d_input_weight,
            sum_rows(d_gates) if need.bias else None,
            d_state_weight,
            matmul(d_outputs.T, tape.cell_outputs) if need.projection else None,  # type: ignore[arg-type]
        )

    def _split_inputs(
        self, inputs: Tensor, words: int, row_bytes: int
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Choose the inputs whose contribution to the gates is computed once, ahead of the steps.

        Returns a table of those, the inputs of all other words, and each word's table row or -1.
        """
        num_inputs = inputs.shape[0]
        if self.rows is None:
            if num_inputs <= _BLOCK_WORDS:
                return inputs, None, None
            return inputs[:0], inputs, torch.full((words,), -1, device="cpu")
        rows = np.arange(num_inputs)[self.rows.numpy()]  # raises if a row is out of range
        if num_inputs * row_bytes <= _TABLE_BYTES:
            return inputs, None, torch.from_numpy(rows)
        repeated, slots = _most_repeated(rows, num_inputs, _TABLE_BYTES // row_bytes)
        picks = repeated, rows[slots < 0]
        table, others = (inputs.index_select(0, torch.from_numpy(indices)) for indices in picks)
        return table, others, torch.from_numpy(slots)

    def _run(
        self, matrices: Matrices, gates: Tensor, inputs: _Inputs | None, **arrays: Tensor | None
    ) -> None:
        """Run the forward loop over the steps, or the backward loop if `inputs` is None."""
        (state_gates, projection), sizes, capacity = matrices, self.batch_sizes, gates.shape[1]
        if self.resets is not None:  # the kernels read one byte for each word
            arrays["resets"] = self.resets.to("cpu", torch.bool).expand(sum(sizes)).contiguous()
        workspace_sizes = [sizes[0] * matrix.row_workspace() for matrix in matrices if matrix]
        workspace_sizes.append(capacity * inputs.matrix.row_workspace() if inputs else 0)
        arrays["workspace"] = workspace_for(1, max(workspace_sizes))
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
        job_inputs = LstmInputs(inputs.matrix.weights, inputs.bias.data_ptr(), view(inputs.table))
        if inputs.others is not None:
            job_inputs.others = view(inputs.others)
        run("elmo_lstm_forward", work, job, job_inputs)


def _matrices(x: Operands, words: int, precision: str = "fp32") -> Matrices:
    return (
        Matrix.of(x.state_weight, words, precision, groups=4),
        None if x.projection is None else Matrix.of(x.projection, words, precision),
    )


def _most_repeated(
    rows: NDArray[np.int64], distinct: int, most: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return up to `most` of the most repeated `rows`, and each row's index among them or -1."""
    counts = np.bincount(rows, minlength=distinct)
    repeated = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
    slots = np.full(distinct, -1)
    slots[repeated] = np.arange(len(repeated))
    return repeated, slots[rows]


def run_short_text(
    vectors: Tensor,
    state: Sequence[Tensor] | None,
    weights: Sequence[Sequence[Any]],
    clips: Sequence[Clips],
    has_skips: bool,
    precision: str,
) -> tuple[list[Tensor], list[Tensor]]:
    """Return layers 0 to L, each [1, words, 2 P], and the final state. It has no gradient.

    Args:
        vectors: [words, P], contiguous.
        state: The hidden and cell, each [1, 2, L, width], or None to start from zeros.
        weights: Each forward layer's and then each backward layer's, ordered as in `Operands`.
    """
    (words, size), depth, cells = vectors.shape, len(weights) // 2, weights[0][0].shape[0] // 4
    # These lists keep alive the memory that the kernels get pointers to.
    matrices, biases, layers = [], [], []
    for (input_weight, bias, state_weight, projection), layer_clips in zip(
        weights, clips, strict=True
    ):
        layer_matrices = [
            Matrix.of(weight, words, precision, 4) for weight in (input_weight, state_weight)
        ]
        layer_matrices += [] if projection is None else [Matrix.of(projection, words, precision)]
        matrices += layer_matrices
        biases.append(bias.contiguous())
        structs = [*(matrix.weights for matrix in layer_matrices), Weights()][:3]
        layers.append(TextLayer(*structs, biases[-1].data_ptr(), *layer_clips.limits()))

    if state is None:
        final_state = [vectors.new_zeros(1, 2, depth, width) for width in (size, cells)]
    else:
        final_state = list(map(contiguous_copy, state))
    results = [vectors.new_empty(1, words, 2 * size) for _ in range(depth + 1)]
    row_floats = (
        size,
        size,
        matrices[0].panels * PANEL,
        cells,
        max(m.row_workspace() for m in matrices),
    )
    starts = [0, *accumulate(words * count + -words * count % CACHE_LINE for count in row_floats)]
    workspace = scratch(starts.pop())
    job = Text(
        (TextLayer * len(layers))(*layers),
        *(depth, words, has_skips, (c_long * words)(*[1] * words)),
        *(vectors.data_ptr(), final_state[0].data_ptr(), final_state[1].data_ptr()),
        (c_void_p * len(results))(*(result.data_ptr() for result in results)),
        *(workspace.data_ptr() + 4 * start for start in starts),
    )
    run("elmo_read_text", matrices[1].size, job)
    return results, final_state
