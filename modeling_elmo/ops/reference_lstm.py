"""The reference implementation of an LSTM's loop over packed words, with ELMo's clipping.

`nn.LSTM` clips neither the cell nor the projection, so it is wrong for the published weights.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

LayerState = tuple[Tensor, Tensor]  # hidden [texts, projection_size], cell [texts, cell_size]
Product = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Clips:
    cell: float | None
    projection: float | None

    def limits(self) -> tuple[float, float]:
        """Return both limits as floats, with infinity for None, as the kernels always clip."""
        return (
            torch.inf if self.cell is None else float(self.cell),
            torch.inf if self.projection is None else float(self.projection),
        )


def lstm_loop(
    input_gates: Iterable[Tensor],
    state: LayerState,
    state_gates: Product,
    project: Product | None,
    clips: Clips,
    resets: Tensor | None = None,
) -> tuple[Tensor, LayerState]:
    """Return the packed outputs [words, size], and each text's final state.

    `input_gates` has the input's contribution to each step's gates [running texts, 4 * cell_size].
    Where the boolean `resets` [words] is true, that text's state is zero just before that word.
    """
    hidden, cell = state
    # The cell accumulates over a whole text, for which half precision is too coarse.
    cell_dtype = torch.promote_types(cell.dtype, torch.float32)
    hiddens, finished, word = [], [], 0
    for from_input in input_gates:
        running = len(from_input)
        if running < len(hidden):
            # These are copied, because a view would keep the whole step's memory alive.
            finished.append((hidden[running:].clone(), cell[running:].clone()))
            hidden, cell = hidden[:running], cell[:running]
        if resets is not None:
            is_reset = resets[word : word + running, None]
            hidden, cell = hidden.masked_fill(is_reset, 0), cell.masked_fill(is_reset, 0)
            word += running

        gates = from_input.to(cell_dtype) + state_gates(hidden)  # [running, 4 * cell_size]
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        cell = _clip(cell, clips.cell)
        hidden = (output_gate.sigmoid() * cell.tanh()).to(from_input.dtype)
        if project is not None:
            hidden = _clip(project(hidden), clips.projection)  # [running, size]
        hiddens.append(hidden)
    last_hiddens, last_cells = zip((hidden, cell), *reversed(finished), strict=True)
    return torch.cat(hiddens), (torch.cat(last_hiddens), torch.cat(last_cells).to(state[1].dtype))


def group_steps(batch_sizes: list[int], words: int) -> list[list[int]]:
    """Group consecutive steps into blocks of at most `words` words. A larger step stands alone."""
    blocks: list[list[int]] = []
    remaining = 0
    for size in batch_sizes:
        if size > remaining:
            blocks.append([])
            remaining = words
        blocks[-1].append(size)
        remaining -= size
    return blocks


def _clip(values: Tensor, limit: float | None) -> Tensor:
    return values if limit is None else values.clamp(-limit, limit)
