"""One LSTM layer with a projection (Sak et al. 2014), as in section 3.4 of the paper.

`nn.LSTM` cannot take its place, because published weights need the two clips.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from transformers import initialization

from .configuration import ElmoConfig
from .extensions import accelerated

LayerState = tuple[Tensor, Tensor]  # hidden [texts, projection_size], cell [texts, cell_size]

_BLOCK_WORDS = 2048  # At the paper's size, this many words' gates take 128 MB.


class LstmLayer(nn.Module):
    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.size, self.cell_size = config.projection_size, config.cell_size
        self.cell_clip, self.projection_clip = config.cell_clip, config.projection_clip
        # These are W x + b and U h: what the input and the state each add to all four gates.
        self.input_gates = GateInputs(self.size, 4 * self.cell_size)
        self.state_gates = nn.Linear(self.size, 4 * self.cell_size, bias=False)
        self.projection = (
            nn.Linear(self.cell_size, self.size, bias=False) if config.lstm_projection else None
        )

    @accelerated
    def forward(
        self, inputs: Tensor, state: LayerState | None = None, batch_sizes: list[int] | None = None
    ) -> tuple[Tensor, LayerState]:
        """Return the outputs, shaped like the inputs, and each text's final state.

        Args:
            inputs: [texts, steps, size], or [words, size] in the order of a `PackedSequence`.
            state: The state from which each text starts. None means zero.
            batch_sizes: For packed inputs, the number of texts that have a word at each step.
        """
        if batch_sizes is None:
            texts, steps, _ = inputs.shape
            packed = inputs.transpose(0, 1).flatten(0, 1)
            outputs, state = self.forward(packed, state, [texts] * steps)
            return outputs.reshape(steps, texts, self.size).transpose(0, 1), state
        if state is None:
            texts = max(batch_sizes, default=0)
            state = inputs.new_zeros(texts, self.size), inputs.new_zeros(texts, self.cell_size)

        # The cell sums over a whole text, so it is kept in at least float32.
        hidden, cell = state[0], state[1].to(torch.promote_types(state[1].dtype, torch.float32))
        all_steps = []
        for from_input in self._input_gates_by_step(inputs, batch_sizes):
            n = len(from_input)  # The longest texts come first, and the others have ended.
            gates = from_input.to(cell.dtype) + self.state_gates(hidden[:n])
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)

            c = forget_gate.sigmoid() * cell[:n] + input_gate.sigmoid() * candidate.tanh()
            c = _clip(c, self.cell_clip)  # [n, cell_size]
            h = (output_gate.sigmoid() * c.tanh()).to(from_input.dtype)
            if self.projection is not None:
                h = _clip(self.projection(h), self.projection_clip)  # [n, size]

            all_steps.append(h)
            hidden, cell = torch.cat([h, hidden[n:]]), torch.cat([c, cell[n:]])
        return torch.cat(all_steps or [inputs]), (hidden, cell.to(state[1].dtype))

    def _input_gates_by_step(self, inputs: Tensor, batch_sizes: list[int]) -> Iterator[Tensor]:
        """W x + b does not depend on the state, so it is computed for several steps at once."""
        steps = inputs.split(batch_sizes)
        count = max(1, _BLOCK_WORDS // max([1, *batch_sizes]))
        for first in range(0, len(steps), count):
            block = slice(first, first + count)
            yield from self.input_gates(torch.cat(steps[block])).split(batch_sizes[block])


class GateInputs(nn.Linear):
    def reset_parameters(self) -> None:
        """Start the forget gate with a bias of 1, so that a new layer remembers."""
        super().reset_parameters()
        biases = torch.tensor([0.0, 1.0, 0.0, 0.0])  # input, forget, candidate, output
        initialization.copy_(self.bias, biases.repeat_interleave(self.out_features // 4))


def _clip(values: Tensor, limit: float | None) -> Tensor:
    return values if limit is None else values.clamp(-limit, limit)
