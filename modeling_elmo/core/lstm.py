"""One LSTM layer with ELMo's clips and projection.

This is the readable definition. `nn.LSTM` has no clips, so it is wrong for published weights.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from transformers import initialization

from .configuration import ElmoConfig
from .products import repeated_product

LayerState = tuple[Tensor, Tensor]  # hidden [texts, projection_size], cell [texts, cell_size]

# The input product is taken for about this many words at once, which is enough for full speed.
_BLOCK_WORDS = 256


class GateInputs(nn.Linear):
    """The input's share of the gates, in the order input, forget, candidate, output."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        # A forget bias of 1 lets a new layer remember.
        initialization.copy_(
            self.bias, torch.tensor([0.0, 1.0, 0.0, 0.0]).repeat_interleave(self.out_features // 4)
        )


class LstmLayer(nn.Module):
    """Reads vectors of `projection_size` in order, and gives one of the same size for each."""

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.size, self.cell_size = config.projection_size, config.cell_size
        self.input_gates = GateInputs(self.size, 4 * self.cell_size)
        self.state_gates = nn.Linear(self.size, 4 * self.cell_size, bias=False)
        self.projection = (
            nn.Linear(self.cell_size, self.size, bias=False) if config.lstm_projection else None
        )
        self.cell_clip = config.cell_clip
        self.projection_clip = config.projection_clip

    def forward(
        self,
        inputs: Tensor,
        state: LayerState | None = None,
        batch_sizes: list[int] | None = None,
        rows: Tensor | None = None,
    ) -> tuple[Tensor, LayerState]:
        """Return the outputs, laid out like the inputs, and each text's final state.

        Args:
            inputs: [texts, steps, size], or with `batch_sizes` packed as [words, size]: step by
                step, the longest text first.
            state: Where each text starts. None is zero.
            batch_sizes: How many texts are still running at each step.
            rows: [words]. Makes `inputs` a table, in which these are the packed words' rows.
        """
        if batch_sizes is None:
            texts, steps, _ = inputs.shape
            outputs, state = self.forward(
                inputs.transpose(0, 1).flatten(0, 1), state, [texts] * steps
            )
            return outputs.reshape(steps, texts, self.size).transpose(0, 1), state

        if state is None:
            texts = max(batch_sizes, default=0)
            state = inputs.new_zeros(texts, self.size), inputs.new_zeros(texts, self.cell_size)
        if not batch_sizes:
            return inputs.new_zeros(0, self.size), state

        state_gates = repeated_product(self.state_gates, len(batch_sizes))
        project = self.projection and repeated_product(self.projection, len(batch_sizes))
        hidden, cell = state
        hiddens, finished = [], []
        for input_gates in self._input_gates_by_step(inputs, batch_sizes, rows):
            running = len(input_gates)
            if running < len(hidden):
                # Copies, as a view would keep the whole step's memory alive.
                finished.append((hidden[running:].clone(), cell[running:].clone()))
                hidden, cell = hidden[:running], cell[:running]

            gates = input_gates + state_gates(hidden)  # [running, 4 * cell_size]
            write, forget, candidate, show = gates.chunk(4, dim=1)
            cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
            cell = _clip(cell, self.cell_clip)
            hidden = show.sigmoid() * cell.tanh()
            if project is not None:
                hidden = _clip(project(hidden), self.projection_clip)  # [running, size]
            hiddens.append(hidden)
        last_hiddens, last_cells = zip((hidden, cell), *reversed(finished), strict=True)
        return torch.cat(hiddens), (torch.cat(last_hiddens), torch.cat(last_cells))

    def _input_gates_by_step(
        self, inputs: Tensor, batch_sizes: list[int], rows: Tensor | None
    ) -> Iterator[Tensor]:
        """The input product does not depend on the state, so it is taken for many steps at once."""
        blocks: list[list[int]] = [[]]
        words = [0]
        for size in batch_sizes:
            if words[-1] >= _BLOCK_WORDS:
                blocks.append([])
                words.append(0)
            blocks[-1].append(size)
            words[-1] += size

        products: Iterator[Tensor]
        if rows is None:
            products = map(repeated_product(self.input_gates, len(words)), inputs.split(words))
        else:
            table = self.input_gates(inputs)  # [distinct, 4 * cell_size]
            products = (table.index_select(0, block) for block in rows.split(words))
        for product, sizes in zip(products, blocks, strict=True):
            yield from product.split(sizes)


def _clip(values: Tensor, limit: float | None) -> Tensor:
    return values if limit is None else values.clamp(-limit, limit)
