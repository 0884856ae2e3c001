"""The types and the gradient code that the CPU's and the accelerators' LSTM kernels share.

In shapes, P is the projection size and C the cell size. On an accelerator, every tensor here has an
extra first axis for the directions.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from .reference_lstm import Clips, lstm_loop


class Operands(NamedTuple):
    """An LSTM kernel's inputs. It returns the outputs [words, P], and the final hidden and cell."""

    inputs: Tensor  # [words, P], packed, or a table for `rows`
    hidden: Tensor  # [texts, P]
    cell: Tensor  # [texts, C]
    input_weight: Tensor  # [4 C, P]
    bias: Tensor  # [4 C]
    state_weight: Tensor  # [4 C, P]
    projection: Tensor | None  # [P, C]


class Tape(NamedTuple):
    """What the forward pass saves for the backward pass."""

    outputs: Tensor  # [words, P]
    gates: Tensor  # [words, 4 C], after their sigmoid or tanh
    cells_before: Tensor  # [words, C]
    cell_outputs: Tensor | None  # [words, C]: before the projection


class StepGradients(NamedTuple):
    """The gradients that the backward loop over the steps produces."""

    gates: Tensor  # [words, 4 C], before their sigmoid or tanh
    projected: Tensor  # [words, P], before the clip
    hidden: Tensor  # [texts, P]: of the starting state
    cell: Tensor  # [texts, C]


@dataclass(frozen=True)
class FusedLstm:
    """The base of the kernels that run an LSTM layer over packed words."""

    batch_sizes: list[int]
    clips: Clips
    # If the inputs are a table of distinct words, this is each packed word's row in it. Only
    # `infer` accepts a table.
    rows: Tensor | None
    # [words], boolean. Where it is true, the text's state is zeroed just before that word.
    resets: Tensor | None = field(default=None, kw_only=True)

    def reference(self, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        x = Operands(*inputs)
        input_gates = linear(x.inputs, x.input_weight, x.bias).split(self.batch_sizes)
        state_gates = partial(linear, weight=x.state_weight)
        project = None if x.projection is None else partial(linear, weight=x.projection)
        state = x.hidden, x.cell
        outputs, state = lstm_loop(
            input_gates, state, state_gates, project, self.clips, self.resets
        )
        return outputs, *state

    def gradients(
        self,
        x: Operands,
        tape: Tape,
        d: StepGradients,
        needed: list[bool],
        matmul: Callable[[Tensor, Tensor], Tensor],
    ) -> tuple[Tensor | None, ...]:
        """Return each operand's gradient. A weight's takes one product over all steps' words."""
        need = Operands(*needed)  # type: ignore[arg-type]
        return (
            matmul(d.gates, x.input_weight) if need.inputs else None,
            d.hidden,
            d.cell,
            matmul(d.gates.mT, x.inputs) if need.input_weight else None,
            d.gates.sum(dim=-2, dtype=torch.float32) if need.bias else None,
            matmul(d.gates.mT, self._hiddens_before(x, tape)) if need.state_weight else None,
            matmul(d.projected.mT, tape.cell_outputs) if need.projection else None,  # type: ignore[arg-type]
        )

    def _hiddens_before(self, x: Operands, tape: Tape) -> Tensor:
        """Return the hidden state [words, P] that each packed word's step started from."""
        steps = zip(tape.outputs.split(self.batch_sizes, -2), self.batch_sizes[1:], strict=False)
        earlier = (outputs[..., :running, :] for outputs, running in steps)
        hiddens = torch.cat([x.hidden.to(tape.outputs.dtype), *earlier], dim=-2)
        return hiddens if self.resets is None else hiddens.masked_fill_(self.resets[..., None], 0)


def contiguous_copy(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return a detached, contiguous copy that a kernel may overwrite."""
    return tensor.detach().to(dtype, memory_format=torch.contiguous_format, copy=True)
