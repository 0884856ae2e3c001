"""What the task models share: a tuned or frozen biLM, and the first layers of a head.

A head holds all of a task's weights, its mix included, under the name that peft trains and saves.
It mixes the biLM's layers, reads them with a small BiLSTM, and for a pair compares the two texts.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .configuration import ElmoConfig
from .elmo import BiLM, ElmoModel, LstmLayer, ScalarMix
from .errors import InputError
from .pretrained import ElmoPreTrainedModel
from .tokenization import TASK_MODEL_SOURCES, place_of
from .word_vectors import WordVectors

_MAX_WORD_PAIRS = 2**22  # This many similarities are held at once.


class Encoded(NamedTuple):
    layers: Tensor  # [batch, positions, layers, hidden_size]
    mask: Tensor  # [batch, positions]
    hidden_states: Any  # These are the same layers as a tuple, if they were asked for.
    word_vectors: Tensor | None  # [batch, positions, size], if the head has a table


class ElmoTaskModel(ElmoPreTrainedModel):
    """An `ElmoModel` named `elmo`, under a head whose name is `head_name`."""

    _keys_to_ignore_on_load_unexpected = ElmoModel._keys_to_ignore_on_load_unexpected
    head_name = "classifier"

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.elmo = ElmoModel(config)
        # The table is outside the head, of which peft would train and save a copy.
        sizes = config.head_word_vectors
        self.head_vectors = WordVectors(**sizes) if sizes else None
        self._freeze()

    @property
    def scalar_mix(self) -> ScalarMix:
        """The mix that the head learns. The task does not use that of `elmo`."""
        return getattr(self, self.head_name).encoder.scalar_mix

    def _freeze(self) -> None:
        super()._freeze()
        (self.elmo if self.config.freeze_bilm else self.elmo.scalar_mix).requires_grad_(False)
        self.train(self.training)

    def train(self, mode: bool = True) -> Any:
        """Set the mode. A frozen biLM never drops out, so that its vectors can be cached."""
        super().train(mode)
        if self.config.freeze_bilm:
            self.elmo.eval()
        return self

    def encode(
        self,
        input_ids: Tensor | None,
        char_ids: Tensor | None,
        attention_mask: Tensor | None,
        token_type_ids: Tensor | None,
        layers: Tensor | None = None,
        output_hidden_states: bool | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> Encoded:
        """Run the biLM, unless its `layers` [batch, positions, layers, hidden_size] are given."""
        mask = self.elmo.real_positions(input_ids, char_ids, attention_mask, inputs_embeds)
        if layers is None:
            output = self.elmo(
                input_ids,
                char_ids,
                mask,
                token_type_ids,
                output_hidden_states=True,
                inputs_embeds=inputs_embeds,
                return_dict=True,
                **kwargs,
            )
            layers = torch.stack(output.hidden_states, dim=2)
        wanted = (*mask.shape, self.config.num_hidden_layers + 1, self.config.hidden_size)
        if layers.shape != wanted:
            raise InputError(f"layers is {list(layers.shape)}, but must be {list(wanted)}.")
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        hidden_states = layers.unbind(2) if output_hidden_states else None
        return Encoded(layers, mask, hidden_states, self._word_vectors(char_ids))

    def head_tables(self) -> list[tuple[WordVectors, int]]:
        """Return each table that the head reads, with the first of its columns in `char_ids`."""
        config, tables = self.config, []
        if config.share_word_vectors and (shared := self.elmo.token_encoder.frozen_vectors):
            tables.append((shared, config.max_word_length))
        if (own := self.head_vectors) is not None:
            tables.append((own, config.char_ids_width - own.max_pieces))
        return tables

    def _word_vectors(self, char_ids: Tensor | None) -> Tensor | None:
        if not (tables := self.head_tables()):
            return None
        if char_ids is None or char_ids.shape[-1] != self.config.char_ids_width:
            raise InputError(
                "This head reads word vectors, so it needs char_ids from the model's own tokenizer."
            )
        found = [table(char_ids.narrow(-1, first, table.max_pieces)) for table, first in tables]
        return torch.cat(found, dim=-1)

    def _finish_loading(self, place: Any, report: dict[str, Any], options: dict[str, Any]) -> None:
        super()._finish_loading(place, report, options)
        if place is not None and not self.reads_vocabulary:
            TASK_MODEL_SOURCES.add(place_of(place))

    @classmethod
    def _loading_problem(cls, report: dict[str, Any], allows_new_shapes: bool) -> str | None:
        names = [name for name, *_ in report["mismatched_keys"]]
        if names and not allows_new_shapes and all(n.startswith(cls.head_name) for n in names):
            return (
                "its head has other sizes or labels. To start a new one, pass "
                "ignore_mismatched_sizes=True."
            )
        return super()._loading_problem(report, allows_new_shapes)


class HeadLstmLayer(LstmLayer):
    """An LSTM layer whose weights have other names than the biLM's.

    peft finds the biLM's by name, and an adapter inside a head would be saved but never loaded.
    """

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        for name in ("input", "state"):
            self.add_module(f"from_{name}", self._modules.pop(f"{name}_gates"))

    input_gates: Any = property(lambda self: self.from_input)
    state_gates: Any = property(lambda self: self.from_state)


class SmallBiLstm(nn.Module):
    """One ordinary BiLSTM layer. It uses `BiLM`, which skips padding and separates a pair."""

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
    """Turns the layers [batch, positions, layers, hidden_size] into [batch, positions, width].

    Any word vectors are set beside the mix, as in section 3.3 of the paper.
    """

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        only = config.head_input_layer
        self.mixed = range(config.num_hidden_layers + 1) if only is None else [only]
        self.scalar_mix = ScalarMix(
            len(self.mixed),
            config.mix_dropout,
            config.mix_layer_norm,
            config.mix_l2_penalty,
            config.mix_norm_by_sentence,
        )
        self.dropout = nn.Dropout(config.head_dropout)
        widths = [config.hidden_size + config.head_vector_size]
        widths += [2 * config.head_size] * config.head_lstm_layers
        self.lstms = nn.ModuleList(SmallBiLstm(width, config) for width in widths[:-1])
        self.width = widths[-1]

    def forward(
        self,
        layers: Tensor,
        mask: Tensor,
        text_ids: Tensor | None,
        word_vectors: Tensor | None = None,
    ) -> Tensor:
        vectors = self.scalar_mix([layers[:, :, depth] for depth in self.mixed], text_ids)
        if word_vectors is not None:
            vectors = torch.cat([vectors, word_vectors.to(vectors.dtype)], dim=2)
        vectors = self.dropout(vectors)
        for lstm in self.lstms:
            vectors = lstm(vectors, mask, text_ids)
        return vectors


class PairEncoder(TaskEncoder):
    """Each word also learns how it compares with the other text, in rows that have two."""

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.comparison = Comparison(self.width, config)

    def forward(
        self,
        layers: Tensor,
        mask: Tensor,
        text_ids: Tensor | None,
        word_vectors: Tensor | None = None,
    ) -> Tensor:
        vectors = super().forward(layers, mask, text_ids, word_vectors)
        first, second = text_masks(mask, text_ids)
        is_pair = first.any(dim=1) & second.any(dim=1)
        if is_pair.any():
            compared = self.comparison(vectors, layers[:, :, 0], first, second)
            return vectors + compared * is_pair[:, None, None]
        if self.training:  # A trainable weight with no gradient would stop DDP.
            return vectors + 0 * sum(weight.sum() for weight in self.comparison.parameters())
        return vectors


class Comparison(nn.Module):
    """Aligns two texts softly, by meaning and by spelling, as ESIM does (Chen et al. 2017)."""

    def __init__(self, width: int, config: ElmoConfig) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.empty(2))  # These scale the two similarities.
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
        """Give each word under `own` an aligned vector and two measures of its best match."""
        # Each text is gathered alone, or a long context would cost the square of its length.
        here, there = _positions(own), _positions(other)
        is_padding = ~other.gather(1, there.squeeze(2)).unsqueeze(1)  # [batch, 1, other words]
        values = _gather(vectors, there)
        others = values, _normalize(values), _normalize(_gather(tokens, there)), is_padding
        # Two long texts are compared a part at a time, and again in the backward pass.
        size = max(1, _MAX_WORD_PAIRS // max(1, is_padding.numel()))
        own_parts = (_gather(x, here).split(size, dim=1) for x in (vectors, tokens))
        parts = list(zip(*own_parts, strict=True))
        align: Any = self._align
        if len(parts) > 1 and torch.is_grad_enabled():
            align = partial(checkpoint, align, use_reentrant=False)
        found = torch.cat([align(*part, *others) for part in parts], dim=1)
        spread = found.new_zeros(*own.shape, found.shape[2])
        return spread.scatter(1, here.expand_as(found), found) * own.unsqueeze(2)

    def _align(
        self,
        vectors: Tensor,
        tokens: Tensor,
        values: Tensor,
        other_vectors: Tensor,
        other_tokens: Tensor,
        is_padding: Tensor,
    ) -> Tensor:
        in_context = _normalize(vectors) @ other_vectors.mT  # [batch, own words, other words]
        in_spelling = _normalize(tokens) @ other_tokens.mT
        similarity = self.sharpness[0] * in_context + self.sharpness[1] * in_spelling
        attention = similarity.masked_fill(is_padding, torch.finfo(similarity.dtype).min).softmax(2)
        best = in_spelling.masked_fill(is_padding, -1).amax(dim=2, keepdim=True)
        is_same_word = (50 * (best - 1)).exp()
        return torch.cat([attention @ values, best, is_same_word], dim=2)


def text_masks(mask: Tensor, text_ids: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the masks of each row's first text and of its second, which may be empty."""
    second = torch.zeros_like(mask) if text_ids is None else mask & (text_ids != 0)
    return mask & ~second, second


def _positions(mask: Tensor) -> Tensor:
    """Return each row's positions under the mask, padded with others: [batch, longest, 1]."""
    order = (~mask).byte().argsort(dim=1, stable=True)
    return order[:, : int(mask.sum(dim=1).max()), None]


def _gather(vectors: Tensor, positions: Tensor) -> Tensor:
    return vectors.gather(1, positions.expand(-1, -1, vectors.shape[2]))


def _normalize(vectors: Tensor) -> Tensor:
    return nn.functional.normalize(vectors, dim=-1, eps=1e-4)
