"""The bidirectional language model's LSTMs, which give the layers R of section 3.2 of the paper.

One stack reads left to right and another right to left. Neither sees the other's outputs, or it
could see the very word that it is trained to predict.
"""

import torch
from torch import Tensor, nn

from .checkpointing import CheckpointedModule
from .configuration import ElmoConfig
from .errors import InputError
from .extensions import accelerated
from .lstm import LstmLayer
from .packing import Packing, State


class BiLM(nn.Module):
    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.forward_stack = LstmStack(config)
        self.backward_stack = LstmStack(config)

    @accelerated
    def forward(
        self,
        vectors: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        state: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[tuple[Tensor, ...], State]:
        """Return layers 0 to L, each [batch, positions, 2 * size], and the final state.

        Args:
            vectors: The token encoder's, [batch, positions, size].
            attention_mask: [batch, positions]. It is 0 at padding, where the layers are zero.
            token_type_ids: Shaped like the mask. Where it changes, a new text starts.
            state: Hidden [batch, 2, layers, size] and cell [batch, 2, layers, cell_size]. None
                means a fresh state.
        """
        mask = vectors.new_ones(vectors.shape[:2]) if attention_mask is None else attention_mask
        mask = mask.to(vectors.device, torch.bool)
        self.check_state(state, len(vectors))
        hidden, cell = state or self.fresh_state(len(vectors), vectors)

        forward_layers, forward_end = self.forward_stack(
            vectors, mask, token_type_ids, State(hidden[:, 0], cell[:, 0])
        )
        flipped = (x if x is None else x.flip(1) for x in (vectors, mask, token_type_ids))
        backward_layers, backward_end = self.backward_stack(
            *flipped, State(hidden[:, 1], cell[:, 1])
        )

        # Layer 0 is the token vector twice, so that it is as wide as the others.
        tokens = vectors.masked_fill(~mask.unsqueeze(2), 0)
        layers = [torch.cat([tokens, tokens], dim=2)]
        for forward, backward in zip(forward_layers, backward_layers, strict=True):
            layers.append(torch.cat([forward, backward.flip(1)], dim=2))
        return tuple(layers), _stack_states([forward_end, backward_end])

    def fresh_state(self, batch: int, like: Tensor) -> State:
        """Return the state from which new texts start, in the form that `forward` takes."""
        stacks = self.forward_stack, self.backward_stack
        return _stack_states([stack.fresh_state(batch, like) for stack in stacks])

    def check_state(self, state: tuple[Tensor, Tensor] | None, batch: int) -> None:
        stack = self.forward_stack
        wanted = [[batch, 2, len(stack.layers), width] for width in (stack.size, stack.cell_size)]
        if state is not None and (given := [list(part.shape) for part in state]) != wanted:
            raise InputError(
                f"state has shapes {given}, but this batch needs {wanted}. Pass a state that came "
                "from a batch with as many rows."
            )


class LstmStack(CheckpointedModule):
    """One direction's layers. It reads from left to right."""

    initial_hidden: Tensor | None  # [layers, projection_size], with `config.warm_start`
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

    @accelerated
    def forward(
        self,
        inputs: Tensor,
        mask: Tensor,
        text_ids: Tensor | None = None,
        state: State | None = None,
    ) -> tuple[list[Tensor], State]:
        """Return layers 1 to L, each [batch, positions, size], and the final state.

        The arguments are those of `BiLM` for one direction. `text_ids` are its `token_type_ids`.
        """
        fresh = self.fresh_state(len(inputs), inputs)
        state = state or fresh
        if not mask.any():
            return [torch.zeros_like(inputs) for _ in self.layers], state
        packing = Packing(mask, text_ids, inputs.device)
        hidden, cell = packing.state_by_text(state, fresh)  # [texts, layers, width]

        layers, ends = [], []
        for depth, layer in enumerate(self.layers):
            inputs, start = self._drop(inputs), (hidden[:, depth], cell[:, depth])
            packed, end = self.call(layer, packing.pack(inputs), start, packing.batch_sizes)
            if self.skip_connections and depth > 0:
                packed = packed + packing.pack(inputs)
            inputs = packing.unpack(packed)
            layers.append(inputs)
            ends.append(end)
        layers[-1] = self._drop(layers[-1])
        return layers, packing.state_by_row(_stack_states(ends), state)

    def fresh_state(self, texts: int, like: Tensor) -> State:
        """Return the state that was saved with the weights, or else zeros."""
        if self.initial_hidden is None or self.initial_cell is None:
            shape = texts, len(self.layers)
            return State(like.new_zeros(*shape, self.size), like.new_zeros(*shape, self.cell_size))
        parts = self.initial_hidden, self.initial_cell
        return State(*(part.to(like.dtype).expand(texts, -1, -1) for part in parts))

    def _drop(self, vectors: Tensor) -> Tensor:
        if self.variational_dropout:  # All positions of a row lose the same features.
            return vectors * self.dropout(torch.ones_like(vectors[:, :1]))
        return self.dropout(vectors)


def _stack_states(states: list[State]) -> State:
    """Join states along a new axis after the first."""
    return State(*(torch.stack(parts, dim=1) for parts in zip(*states, strict=True)))
