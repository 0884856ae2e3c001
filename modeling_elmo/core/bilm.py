"""The biLM: two independent stacks of LSTM layers, one a direction."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .checkpointing import Checkpoints
from .configuration import ElmoConfig
from .errors import InputError
from .lstm import LstmLayer
from .packing import pack


class State(NamedTuple):
    """LSTM state. A biLM's has one more axis after the batch: forward, then backward."""

    hidden: Tensor  # [batch, layers, projection_size]
    cell: Tensor  # [batch, layers, cell_size]


class LstmStack(Checkpoints):
    """One direction's layers. It reads left to right, so the backward one's input is flipped."""

    initial_hidden: Tensor | None  # [layers, projection_size]
    initial_cell: Tensor | None  # [layers, cell_size]

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(LstmLayer(config) for _ in range(config.num_hidden_layers))
        self.dropout = nn.Dropout(config.dropout)
        self.variational_dropout = config.variational_dropout
        self.skip_connections = config.skip_connections
        self.size, self.cell_size = config.projection_size, config.cell_size
        for name, width in (("initial_hidden", self.size), ("initial_cell", self.cell_size)):
            warm = torch.zeros(len(self.layers), width) if config.warm_start else None
            self.register_buffer(name, warm)

    def fresh_state(self, texts: int, like: Tensor) -> State:
        """Where new texts start: the model's warm state, or else zero."""
        if self.initial_hidden is None or self.initial_cell is None:
            shape = texts, len(self.layers)
            return State(like.new_zeros(*shape, self.size), like.new_zeros(*shape, self.cell_size))
        parts = self.initial_hidden, self.initial_cell
        return State(*(part.to(like.dtype).expand(texts, -1, -1) for part in parts))

    def forward(
        self,
        vectors: Tensor,
        word_rows: Tensor,
        mask: Tensor,
        text_ids: Tensor | None = None,
        state: State | None = None,
    ) -> tuple[list[Tensor], State]:
        """Return each layer's outputs [batch, positions, size], zero at padding, and the state.

        Args:
            vectors: [distinct words, size].
            word_rows: [batch, positions]: each position's row in `vectors`.
            mask: Boolean, like `word_rows`.
            text_ids: Like `word_rows`. Where it changes, a new text starts from a fresh state.
            state: Where the first text of each row starts. None is a fresh state.
        """
        if state is None:
            state = self.fresh_state(len(mask), vectors)
        packing = pack(mask, text_ids)
        hidden, cell = (
            _put(fresh, packing.first_texts, part[packing.rows])
            for fresh, part in zip(self.fresh_state(packing.num_texts, vectors), state, strict=True)
        )  # [texts, layers, width]

        # Without dropout, equal words have equal inputs, and the first layer needs each just once.
        rows: Tensor | None = word_rows.flatten()[packing.positions]
        inputs = vectors
        if self.dropout.training and self.dropout.p > 0:
            inputs, rows = nn.functional.embedding(rows, vectors), None  # type: ignore[arg-type]

        packed_layers, final_states = [], []
        for depth, layer in enumerate(self.layers):
            inputs = self._drop(inputs, packing.positions, mask)
            start = hidden[:, depth], cell[:, depth]
            outputs, final_state = self.call(layer, inputs, start, packing.batch_sizes, rows)
            if self.skip_connections and depth > 0:
                outputs = outputs + inputs
            packed_layers.append(outputs)  # [words, size]
            final_states.append(final_state)
            inputs, rows = outputs, None
        packed_layers[-1] = self._drop(packed_layers[-1], packing.positions, mask)

        layers = [
            packed.new_zeros(mask.numel(), self.size)
            .index_copy_(0, packing.positions, packed)
            .reshape(*mask.shape, self.size)
            for packed in packed_layers
        ]
        # A row with no words keeps the state that it came with.
        final = (
            _put(before, packing.rows, torch.stack(after, dim=1)[packing.last_texts])
            for before, after in zip(state, zip(*final_states, strict=True), strict=True)
        )
        return layers, State(*final)

    def _drop(self, packed: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        if not (self.variational_dropout and self.dropout.training and self.dropout.p > 0):
            return self.dropout(packed)
        kept = self.dropout(packed.new_ones(len(mask), self.size))  # [batch, size]
        return packed * kept[positions // mask.shape[1]]


class BiLM(nn.Module):
    """Token vectors to all layers. It keeps nothing between calls."""

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.forward_stack = LstmStack(config)
        self.backward_stack = LstmStack(config)

    def forward(
        self,
        vectors: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        state: tuple[Tensor, Tensor] | None = None,
        word_rows: Tensor | None = None,
    ) -> tuple[tuple[Tensor, ...], State]:
        """Return layers 0 to L, each [batch, positions, 2 * size], and the final state.

        Args:
            vectors: [batch, positions, size], or with `word_rows` [distinct words, size].
            attention_mask: [batch, positions], 0 at padding, which may be anywhere.
            token_type_ids: Like the mask. Where it changes, a new text starts from a fresh state.
            state: Hidden and cell, each [batch, 2, layers, width]. None is a fresh state.
            word_rows: Like the mask: each position's row in `vectors`.
        """
        if word_rows is None:
            batch, positions, _ = vectors.shape
            vectors = vectors.flatten(0, 1)
            word_rows = torch.arange(len(vectors), device=vectors.device).reshape(batch, positions)
        mask = (torch.ones_like(word_rows) if attention_mask is None else attention_mask).bool()
        forward_start, backward_start = self._split_state(state, len(mask))

        forward_layers, forward_end = self.forward_stack(
            vectors, word_rows, mask, token_type_ids, forward_start
        )
        # The mask is flipped with the words, so the padding is still skipped.
        flipped_types = None if token_type_ids is None else token_type_ids.flip(1)
        backward_layers, backward_end = self.backward_stack(
            vectors, word_rows.flip(1), mask.flip(1), flipped_types, backward_start
        )

        tokens = vectors.new_zeros(*mask.shape, vectors.shape[1])
        tokens[mask] = vectors.index_select(0, word_rows[mask])
        layers = [torch.cat([tokens, tokens], dim=2)]
        for ahead, behind in zip(forward_layers, backward_layers, strict=True):
            layers.append(torch.cat([ahead, behind.flip(1)], dim=2))
        ends = zip(forward_end, backward_end, strict=True)
        return tuple(layers), State(*(torch.stack(pair, dim=1) for pair in ends))

    def fresh_state(self, batch: int, like: Tensor) -> State:
        """Both stacks' fresh states, in the form that `forward` takes."""
        stacks = self.forward_stack, self.backward_stack
        parts = zip(*(stack.fresh_state(batch, like) for stack in stacks), strict=True)
        return State(*(torch.stack(pair, dim=1) for pair in parts))

    def _split_state(
        self, state: tuple[Tensor, Tensor] | None, batch: int
    ) -> tuple[State | None, State | None]:
        if state is None:
            return None, None
        stack = self.forward_stack
        wanted = [[batch, 2, len(stack.layers), width] for width in (stack.size, stack.cell_size)]
        given = [list(part.shape) for part in state]
        if given != wanted:
            raise InputError(
                f"state has shapes {given}, but this batch needs {wanted}. Pass a state that came "
                "from a batch with as many rows."
            )
        hidden, cell = state
        return State(hidden[:, 0], cell[:, 0]), State(hidden[:, 1], cell[:, 1])


def _put(base: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """A copy of `base` with these rows replaced. Under autocast, the two types can differ."""
    return base.to(values.dtype).index_copy(0, index, values)
