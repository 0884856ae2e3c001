"""The fast path of a whole tagger, for prediction on a CPU.

The model pads, stacks and mixes every layer, and a small model spends as long on that as on its
LSTMs. Here each direction stays packed. The mix and the linear layer after it are both linear, so
each direction's share of that layer is computed alone, and a word's own share only once.

In shapes, P is the projection size, and H is the width of the head's first linear layer.
"""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..model.options import label_names
from ..model.token_classification import (
    MARGIN,
    NEVER,
    ElmoForTokenClassification,
    allowed_transitions,
)
from .cpu.crf import crf_logits
from .cpu.linear import Matrix
from .dispatch import is_unedited
from .guards import can_bypass, can_use_cpu_kernels
from .lstm import layer_forward
from .packing import pack
from .precision import current_precision
from .reference_lstm import LayerState

_STOCK_MODULES = "torch.nn.modules.", ElmoForTokenClassification.__module__.rpartition(".")[0]


def can_pack(model: Any) -> bool:
    """Whether `PackedTagger` gives what calling this model gives."""
    return (
        type(model) is ElmoForTokenClassification
        and is_unedited(Path(inspect.getfile(type(model))).parent)
        and not model.scalar_mix.layer_norm
        and all(
            type(module).__module__.startswith(_STOCK_MODULES)
            and not module.training
            and can_bypass([module], type(module))
            for module in model.modules()
        )
        and can_use_cpu_kernels(model, list(model.parameters()))
    )


class PackedTagger:
    """It copies some of the weights, so make a new one after changing the model."""

    @torch.no_grad()
    def __init__(self, model: Any) -> None:
        head, encoder = model.classifier, model.classifier.encoder
        self._model, self._size = model, model.config.projection_size
        self._linears = [*(lstm.narrowing for lstm in encoder.lstms), head.tag_scores]
        self._bilstms = [lstm.lstm for lstm in encoder.lstms]
        shares = encoder.scalar_mix.gamma * encoder.scalar_mix.weights.softmax(dim=0)
        by_layer = dict(zip(encoder.mixed, shares.tolist(), strict=True))
        self._shares = [by_layer.get(n, 0.0) for n in range(model.config.num_hidden_layers + 1)]
        sizes = [self._size, *(bilstm.forward_stack.size for bilstm in self._bilstms)]
        # Each linear layer reads the forward outputs, the backward ones, and any word vectors.
        forms = [*(current_precision() for _ in self._bilstms), "fp32"]
        self._halves = [
            [Matrix(linear.weight[:, n * size : (n + 1) * size], form) for n in range(2)]
            for linear, size, form in zip(self._linears, sizes, forms, strict=True)
        ]
        forward, backward, vectors = self._linears[0].weight.tensor_split(
            [self._size, 2 * self._size], dim=1
        )
        own = torch.cat([self._shares[0] * (forward + backward), vectors], dim=1)
        self._from_word = Matrix(own, "fp32")
        self.word_width = self._size + self._from_word.width
        self._openings: dict[int, tuple[Tensor, list[LayerState]]] = {}
        self._transitions = None
        if head.crf is not None:
            is_allowed = allowed_transitions(label_names(model.config))
            self._transitions = head.crf.transitions.masked_fill(~is_allowed, NEVER)

    @torch.no_grad()
    def encode(self, input_ids: Tensor, char_ids: Tensor) -> Tensor:
        """Return all that depends on a word alone, [words, P + H]."""
        tokens = self._model.elmo.token_encoder(input_ids, char_ids)
        vectors = self._model._word_vectors(char_ids)
        features = tokens if vectors is None else torch.cat([tokens, vectors], dim=1)
        return torch.cat([tokens, self._from_word(features, self._linears[0].bias)], dim=1)

    @torch.no_grad()
    def logits(self, words: Tensor, word_rows: Tensor, lengths: NDArray[np.int64]) -> Tensor:
        """Return the model's logits, [batch, positions, tags]. Those of padding mean nothing.

        Args:
            words: What `encode` gave for the batch's distinct words.
            word_rows: [batch, positions]: each position's row in `words`, padded on the right.
            lengths: [batch]: each text's number of positions, with `<S>` and `</S>`.
        """
        batch, positions = word_rows.shape
        mask = torch.from_numpy(np.arange(positions) < lengths[:, None])
        order = pack(mask, None, 2, words.device)
        # Values are kept in the forward order. Reversing each text takes it to the backward order,
        # and back again.
        forward, backward = order.positions
        numbers = torch.arange(len(forward), device=words.device)
        reverse = numbers.new_empty(mask.numel()).index_copy_(0, forward, numbers)[backward]
        rows, sizes = word_rows.flatten()[order.positions], order.batch_sizes
        tokens = words[:, : self._size].contiguous()
        shares = [self._share(n, tokens, rows[n], sizes) for n in range(2)]
        values = shares[0].add_(words[:, self._size :].index_select(0, rows[0]))  # [positions, H]
        values += shares[1].index_select(0, reverse)
        following = zip(self._bilstms, self._linears[1:], self._halves[1:], strict=True)
        for bilstm, linear, halves in following:
            ahead, _ = _read(bilstm.forward_stack, values, None, sizes, None)
            behind, _ = _read(
                bilstm.backward_stack, values.index_select(0, reverse), None, sizes, None
            )
            values = halves[0](ahead[-1], linear.bias)
            values += halves[1](behind[-1]).index_select(0, reverse)
        values = values.new_zeros(mask.numel(), values.shape[1]).index_copy_(0, forward, values)
        if self._transitions is not None:  # The chain leaves the markers out.
            firsts = np.arange(batch) * positions
            bounds = np.stack([firsts + 1, firsts + lengths - 1], axis=1)
            values = crf_logits(values, bounds, self._transitions, MARGIN)
        return values.view(batch, positions, -1)

    def _share(self, direction: int, tokens: Tensor, rows: Tensor, sizes: list[int]) -> Tensor:
        """Return one direction's share of the head's first layer, [positions, H], in its order."""
        bilm, half, batch = self._model.elmo.bilm, self._halves[0][direction], sizes[0]
        stack = bilm.backward_stack if direction else bilm.forward_stack
        # Every text starts with the same marker, so that step is taken once for all of them.
        if direction not in self._openings:
            layers, end = _read(stack, tokens, rows[:1], [1], None)
            self._openings[direction] = half(self._mixed(layers)), end
        share = tokens.new_empty(len(rows), half.width)
        share[:batch], start = self._openings[direction]
        layers, _ = _read(stack, tokens, rows[batch:], sizes[1:], start)
        half(self._mixed(layers), out=share[batch:])
        return share

    def _mixed(self, layers: list[Tensor]) -> Tensor:
        mix = layers[0].mul_(self._shares[1])
        for layer, share in zip(layers[1:], self._shares[2:], strict=True):
            mix.add_(layer, alpha=share)
        return mix


def _read(
    stack: Any,
    inputs: Tensor,
    rows: Tensor | None,
    batch_sizes: list[int],
    start: list[LayerState] | None,
) -> tuple[list[Tensor], list[LayerState]]:
    """Return each layer's packed outputs and final state.

    With `rows`, `inputs` is a table of distinct words. `start` is one text's state, for all.
    """
    if start is None:
        start = list(zip(*(part.unbind(1) for part in stack.fresh_state(1, inputs)), strict=True))
    layers, ends = [], []
    for depth, (layer, (hidden, cell)) in enumerate(zip(stack.layers, start, strict=True)):
        state = hidden.expand(batch_sizes[0], -1), cell.expand(batch_sizes[0], -1)
        outputs, end = layer_forward(layer, inputs, state, batch_sizes, rows)  # type: ignore[misc]
        if stack.skip_connections and depth > 0:
            outputs += inputs
        layers.append(outputs)
        ends.append(end)
        inputs, rows = outputs, None
    return layers, ends
