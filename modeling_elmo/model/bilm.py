"""The biLM: two independent stacks of LSTM layers, one a direction."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..ops.dispatch import can_bypass, fast_text
from ..ops.packing import pack
from .checkpointing import Checkpoints
from .configuration import ElmoConfig
from .errors import InputError
from .lstm import LstmLayer, read_directions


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
        start = None if state is None else State(*(part.unsqueeze(1) for part in state))
        layers, end = _read_padded([self], vectors, word_rows, mask, text_ids, start, True)
        assert end is not None
        return layers[1:], State(*(part.squeeze(1) for part in end))

    @property
    def is_dropping(self) -> bool:
        return self.dropout.training and self.dropout.p > 0

    def drop(self, packed: Tensor, texts: Tensor, num_texts: int) -> Tensor:
        """Dropout on [D, words, size]. The variational kind has one mask for each of `texts`."""
        if not self.is_dropping:
            return packed
        if not self.variational_dropout:
            return self.dropout(packed)
        return packed * self.dropout(packed.new_ones(len(packed), num_texts, self.size))[:, texts]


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
        return_state: bool = True,
    ) -> tuple[tuple[Tensor, ...], Any]:
        """Return layers 0 to L, each [batch, positions, 2 * size], and the final state.

        Args:
            vectors: [batch, positions, size], or with `word_rows` [distinct words, size].
            attention_mask: [batch, positions], 0 at padding, which may be anywhere.
            token_type_ids: Like the mask. Where it changes, a new text starts from a fresh state.
            state: Hidden and cell, each [batch, 2, layers, width]. None is a fresh state.
            word_rows: Like the mask: each position's row in `vectors`.
            return_state: False gives None for it, and saves the work.
        """
        if word_rows is None:
            batch, positions, _ = vectors.shape
            vectors = vectors.flatten(0, 1)
            word_rows = torch.arange(len(vectors), device=vectors.device).reshape(batch, positions)
        if attention_mask is None:
            attention_mask = torch.ones(word_rows.shape, device="cpu")
        mask, start = attention_mask.bool(), self._checked(state, len(word_rows))
        stacks = self.forward_stack, self.backward_stack
        if not (can_bypass(stacks, LstmStack) and _settings(stacks[0]) == _settings(stacks[1])):
            return self._call_each_stack(vectors, word_rows, mask, token_type_ids, start)
        if token_type_ids is None and (
            fast := fast_text(stacks, LstmLayer, vectors, word_rows, mask, start)
        ):
            return tuple(fast[0]), State(*fast[1]) if return_state else None
        layers, end = _read_padded(
            stacks, vectors, word_rows, mask, token_type_ids, start, return_state
        )
        return tuple(layers), end

    def fresh_state(self, batch: int, like: Tensor) -> State:
        """Both stacks' fresh states, in the form that `forward` takes."""
        return _fresh_state([self.forward_stack, self.backward_stack], batch, like, axis=1)

    def _call_each_stack(
        self,
        vectors: Tensor,
        word_rows: Tensor,
        mask: Tensor,
        text_ids: Tensor | None,
        state: State | None,
    ) -> tuple[tuple[Tensor, ...], State]:
        """The same result, for stacks that have hooks or have been changed."""
        starts = [state and State(state.hidden[:, n], state.cell[:, n]) for n in range(2)]
        ahead, ahead_end = self.forward_stack(vectors, word_rows, mask, text_ids, starts[0])
        # The mask is flipped with the words, so the padding is still skipped.
        flipped = (ids if ids is None else ids.flip(1) for ids in (word_rows, mask, text_ids))
        behind, behind_end = self.backward_stack(vectors, *flipped, starts[1])

        tokens = vectors.new_zeros(*mask.shape, vectors.shape[1])
        tokens[mask] = vectors.index_select(0, word_rows[mask])
        halves = zip([tokens, *ahead], [tokens, *(layer.flip(1) for layer in behind)], strict=True)
        ends = zip(ahead_end, behind_end, strict=True)
        layers = tuple(torch.cat(pair, dim=2) for pair in halves)
        return layers, State(*(torch.stack(pair, dim=1) for pair in ends))

    def _checked(self, state: tuple[Tensor, Tensor] | None, batch: int) -> State | None:
        if state is None:
            return None
        stack = self.forward_stack
        wanted = [[batch, 2, len(stack.layers), width] for width in (stack.size, stack.cell_size)]
        given = [list(part.shape) for part in state]
        if given != wanted:
            raise InputError(
                f"state has shapes {given}, but this batch needs {wanted}. Pass a state that came "
                "from a batch with as many rows."
            )
        return State(*state)


def read_packed(
    stacks: Sequence[LstmStack],
    vectors: Tensor,
    rows: Tensor,
    state: State,
    batch_sizes: list[int],
    drop: Callable[[Tensor], Tensor],
    resets: Tensor | None = None,
    read: Callable[..., Any] = read_directions,
) -> tuple[list[Tensor], list[State]]:
    """Run D stacks side by side. Return each layer's outputs [D, words, size], and final state.

    Args:
        vectors: [distinct words, size].
        rows: [D, words]: each packed word's row in `vectors`.
        state: Where the texts start, [D, texts, layers, width].
        resets: Boolean, like `rows`. True where a text goes on from a zero state.
    """
    # Without dropout, equal words have equal inputs, and the first layer needs each just once.
    first, inputs, table_rows = stacks[0], vectors, rows
    if first.is_dropping:
        inputs, table_rows = nn.functional.embedding(rows, vectors), None  # type: ignore[assignment]
    packed_layers, ends = [], []
    for depth, layers in enumerate(zip(*(stack.layers for stack in stacks), strict=True)):
        inputs, start = drop(inputs), (state.hidden[:, :, depth], state.cell[:, :, depth])
        outputs, end = first.call(read, layers, inputs, start, batch_sizes, table_rows, resets)
        if first.skip_connections and depth > 0:
            outputs = outputs + inputs
        packed_layers.append(outputs)
        ends.append(State(*end))
        inputs, table_rows = outputs, None  # type: ignore[assignment]
    packed_layers[-1] = drop(packed_layers[-1])
    return packed_layers, ends


def _read_padded(
    stacks: Sequence[LstmStack],
    vectors: Tensor,
    word_rows: Tensor,
    mask: Tensor,
    text_ids: Tensor | None,
    state: State | None,
    return_state: bool,
) -> tuple[list[Tensor], State | None]:
    """Return layers 0 to L, each [batch, positions, D * size], and the state [batch, D, ...]."""
    (batch, positions), directions, size = mask.shape, len(stacks), vectors.shape[1]
    packing = pack(mask, text_ids, directions, vectors.device)
    start = _fresh_state(stacks, packing.num_texts, vectors, axis=0)
    if state is not None:
        start = _put(start, packing.first_texts, state, packing.rows)

    def drop(packed: Tensor) -> Tensor:
        if not stacks[0].is_dropping:
            return packed
        return stacks[0].drop(packed, packing.positions[0] // positions, batch)

    rows = word_rows.flatten()[packing.positions]
    tokens = nn.functional.embedding(rows, vectors)
    packed_layers, ends = read_packed(stacks, vectors, rows, start, packing.batch_sizes, drop)
    layers = [
        packed.new_zeros(batch * positions * directions, size)
        .index_copy_(0, packing.places, packed.flatten(0, 1))
        .view(batch, positions, directions * size)
        for packed in (tokens, *packed_layers)
    ]
    if not return_state:
        return layers, None
    # A row with no words keeps the state that it came with.
    before = state or _fresh_state(stacks, batch, vectors, axis=1)
    after = State(*(torch.stack(parts, dim=2) for parts in zip(*ends, strict=True)))
    return layers, _put(before, packing.rows, after, packing.last_texts)


def _fresh_state(stacks: Sequence[LstmStack], texts: int, like: Tensor, axis: int) -> State:
    """With the directions on `axis`, 0 or 1, and the texts on the other."""
    parts = zip(*(stack.fresh_state(texts, like) for stack in stacks), strict=True)
    return State(*(torch.stack(each, dim=axis) for each in parts))


def _settings(stack: LstmStack) -> tuple[Any, ...]:
    dropout = stack.is_dropping and (stack.dropout.p, stack.variational_dropout)
    return len(stack.layers), stack.skip_connections, dropout


def _put(base: State, places: Tensor, source: State, sources: Tensor) -> State:
    """A copy of `base` with some of `source`. Both indices run over the first two axes."""
    # Under autocast, the two types can differ.
    return State(
        *(
            old.to(new.dtype)
            .flatten(0, 1)
            .index_copy(0, places, new.flatten(0, 1).index_select(0, sources))
            .view(old.shape)
            for old, new in zip(base, source, strict=True)
        )
    )
