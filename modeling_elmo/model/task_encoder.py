"""What the task heads share: their own mix, a small BiLSTM, and attention between two texts."""

from typing import Any

import torch
from torch import Tensor, nn

from .bilm import BiLM
from .configuration import ElmoConfig
from .lstm import LstmLayer
from .scalar_mix import ScalarMix


class HeadLstmLayer(LstmLayer):
    """Its parts have names of their own.

    peft finds the biLM's by name, and an adapter inside a head would be saved but never load.
    """

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        for name in ("input", "state"):
            self.add_module(f"from_{name}", self._modules.pop(f"{name}_gates"))

    input_gates: Any = property(lambda self: self.from_input)
    state_gates: Any = property(lambda self: self.from_state)


class SmallBiLstm(nn.Module):
    """One plain layer. It is a `BiLM`, which skips padding and reads each text of a pair alone."""

    def __init__(self, input_size: int, config: ElmoConfig) -> None:
        super().__init__()
        self.narrowing = nn.Linear(input_size, config.head_size)
        plain = ElmoConfig(
            num_hidden_layers=1,
            cell_size=config.head_size,
            projection_size=config.head_size,
            lstm_projection=False,
            cell_clip=None,
            dropout=0.0,
        )
        self.lstm = BiLM(plain)
        for stack in (self.lstm.forward_stack, self.lstm.backward_stack):
            stack.layers[0] = HeadLstmLayer(plain)
        self.dropout = nn.Dropout(config.head_dropout)

    def forward(self, vectors: Tensor, mask: Tensor, text_ids: Tensor | None) -> Tensor:
        layers, _ = self.lstm(self.narrowing(vectors), mask, text_ids)
        return self.dropout(layers[-1])


class TaskEncoder(nn.Module):
    """The biLM's layers [batch, positions, layers, hidden_size] to [batch, positions, width]."""

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        only = config.head_input_layer
        self.mixed = range(config.num_hidden_layers + 1) if only is None else [only]
        self.scalar_mix = ScalarMix(
            len(self.mixed), config.mix_dropout, config.mix_layer_norm, config.mix_l2_penalty
        )
        self.dropout = nn.Dropout(config.head_dropout)
        widths = [config.hidden_size] + [2 * config.head_size] * config.head_lstm_layers
        self.lstms = nn.ModuleList(SmallBiLstm(width, config) for width in widths[:-1])
        self.width = widths[-1]

    def forward(self, layers: Tensor, mask: Tensor, text_ids: Tensor | None) -> Tensor:
        vectors = self.dropout(self.scalar_mix([layers[:, :, depth] for depth in self.mixed]))
        for lstm in self.lstms:
            vectors = lstm(vectors, mask, text_ids)
        return vectors


class PairEncoder(TaskEncoder):
    """Each word also learns how it compares with the other text, in rows that have two."""

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.comparison = Comparison(self.width, config)

    def forward(self, layers: Tensor, mask: Tensor, text_ids: Tensor | None) -> Tensor:
        vectors = super().forward(layers, mask, text_ids)
        first, second = sides(mask, text_ids)
        is_pair = first.any(dim=1) & second.any(dim=1)
        if is_pair.any():
            compared = self.comparison(vectors, layers[:, :, 0], first, second)
            return vectors + compared * is_pair[:, None, None]
        if self.training:  # a trainable weight with no gradient stops DDP
            return vectors + 0 * sum(weight.sum() for weight in self.comparison.parameters())
        return vectors


class Comparison(nn.Module):
    """Soft alignment, as in ESIM (Chen et al. 2017), by meaning in context and by spelling."""

    def __init__(self, width: int, config: ElmoConfig) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.empty(2))  # of the two kinds of likeness
        self.from_vectors = nn.Linear(4 * width, width)
        self.from_match = nn.Linear(2, width)
        self.dropout = nn.Dropout(config.head_dropout)
        self.lstm = SmallBiLstm(width, config) if config.head_lstm_layers else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.sharpness, 5.0)

    def forward(self, vectors: Tensor, tokens: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """`tokens` is layer 0, and `first` and `second` are each text's mask."""
        features = self._attend(vectors, tokens, first, second)
        features = features + self._attend(vectors, tokens, second, first)
        aligned, match = features.split([vectors.shape[2], 2], dim=2)
        related = torch.cat([vectors, aligned, vectors - aligned, vectors * aligned], dim=2)
        compared = self.dropout((self.from_vectors(related) + self.from_match(match)).relu())
        return compared if self.lstm is None else self.lstm(compared, first | second, second)

    def _attend(self, vectors: Tensor, tokens: Tensor, own: Tensor, other: Tensor) -> Tensor:
        """Under `own`, the other text's aligned vector and two measures of its best match."""
        # Each text is gathered alone, or a long context would cost the square of its length.
        here, there = _places(own), _places(other)
        in_context, in_spelling = (
            _unit(_take(x, here)) @ _unit(_take(x, there)).mT for x in (vectors, tokens)
        )  # [batch, own words, other words]
        is_padding = ~other.gather(1, there.squeeze(2)).unsqueeze(1)
        likeness = self.sharpness[0] * in_context + self.sharpness[1] * in_spelling
        attention = likeness.masked_fill(is_padding, torch.finfo(likeness.dtype).min).softmax(2)
        aligned = attention @ _take(vectors, there)
        best = in_spelling.masked_fill(is_padding, -1).amax(dim=2, keepdim=True)
        is_same_word = (50 * (best - 1)).exp()
        found = torch.cat([aligned, best, is_same_word], dim=2)
        spread = found.new_zeros(*own.shape, found.shape[2])
        return spread.scatter(1, here.expand_as(found), found) * own.unsqueeze(2)


def sides(mask: Tensor, text_ids: Tensor | None) -> tuple[Tensor, Tensor]:
    """The masks of each row's first text and of its second, which may be empty."""
    second = torch.zeros_like(mask) if text_ids is None else mask & (text_ids != 0)
    return mask & ~second, second


def _places(mask: Tensor) -> Tensor:
    """[batch, most under the mask, 1]: each row's positions under the mask, and then others."""
    order = (~mask).byte().argsort(dim=1, stable=True)
    return order[:, : int(mask.sum(dim=1).max()), None]


def _take(vectors: Tensor, places: Tensor) -> Tensor:
    return vectors.gather(1, places.expand(-1, -1, vectors.shape[2]))


def _unit(vectors: Tensor) -> Tensor:
    return nn.functional.normalize(vectors, dim=-1, eps=1e-4)
