"""One LSTM layer: its weights, and the forms of input that it takes."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import initialization

from ..ops.dispatch import fast_directions, fast_recurrence, repeated_product
from ..ops.reference_lstm import Clips, LayerState, in_blocks, recur
from .configuration import ElmoConfig
from .errors import InputError

# The input product is taken for up to this many words at once, which is enough for full speed.
_BLOCK_WORDS = 256
_ACCELERATOR_BLOCK_WORDS = 8192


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
        resets: Tensor | None = None,
    ) -> tuple[Tensor, LayerState]:
        """Return the outputs, laid out like the inputs, and each text's final state.

        Args:
            inputs: [texts, steps, size], or with `batch_sizes` packed as [words, size]: step by
                step, the longest text first.
            state: Where each text starts. None is zero.
            batch_sizes: How many texts are still running at each step.
            rows: [words]. Makes `inputs` a table, in which these are the packed words' rows.
            resets: Boolean [words]. True where a text goes on from a zero state.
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

        self._check_shapes(inputs, state, batch_sizes, rows)
        if fast := fast_recurrence(self, inputs, state, batch_sizes, rows, resets):
            return fast
        return recur(
            self._input_gates_by_step(inputs, batch_sizes, rows),
            state,
            repeated_product(self.state_gates, len(batch_sizes)),
            self.projection and repeated_product(self.projection, len(batch_sizes)),
            self.clips,
            resets,
        )

    @property
    def clips(self) -> Clips:
        return Clips(self.cell_clip, self.projection_clip)

    def _input_gates_by_step(
        self, inputs: Tensor, batch_sizes: list[int], rows: Tensor | None
    ) -> Iterator[Tensor]:
        """The input product does not depend on the state, so it is taken for many steps at once."""
        blocks = in_blocks(batch_sizes, _BLOCK_WORDS if inputs.is_cpu else _ACCELERATOR_BLOCK_WORDS)
        words = [sum(sizes) for sizes in blocks]
        products: Iterator[Tensor]
        if rows is None:
            products = map(repeated_product(self.input_gates, len(words)), inputs.split(words))
        else:
            table = repeated_product(self.input_gates, 1)(inputs)  # [distinct, 4 * cell_size]
            products = (table.index_select(0, block) for block in rows.split(words))
        for product, sizes in zip(products, blocks, strict=True):
            yield from product.split(sizes)

    def _check_shapes(
        self, inputs: Tensor, state: LayerState, batch_sizes: list[int], rows: Tensor | None
    ) -> None:
        """The kernels trust these, and would reach outside a tensor of another shape."""
        texts, words = batch_sizes[0], sum(batch_sizes)
        given = [(len(inputs if rows is None else rows), *inputs.shape[1:])]
        given += [tuple(part.shape) for part in state]
        wanted = [(words, self.size), (texts, self.size), (texts, self.cell_size)]
        if given != wanted:
            raise InputError(f"The inputs and state have shapes {given}, but must have {wanted}.")
        if batch_sizes[-1] < 1 or batch_sizes != sorted(batch_sizes, reverse=True):
            raise InputError("batch_sizes must be positive, and must never rise.")


def read_directions(
    layers: Sequence[Any],
    inputs: Tensor,
    state: LayerState,
    batch_sizes: list[int],
    rows: Tensor | None = None,
    resets: Tensor | None = None,
) -> tuple[Tensor, LayerState]:
    """One layer of each direction, on packed words. An accelerator runs them in one product.

    The arguments and results are a layer's, with an axis of directions in front. A table has none.
    """
    if fast := fast_directions(layers, LstmLayer, inputs, state, batch_sizes, rows, resets):
        return fast
    results = []
    for n, layer in enumerate(layers):
        words, own_rows = (inputs[n], None) if rows is None else (inputs, rows[n])
        more = () if resets is None else (resets[n],)
        outputs, end = layer(words, (state[0][n], state[1][n]), batch_sizes, own_rows, *more)
        results.append((outputs, *end))
    outputs, hidden, cell = map(torch.stack, zip(*results, strict=True))
    return outputs, (hidden, cell)
