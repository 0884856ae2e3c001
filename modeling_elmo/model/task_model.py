"""What the task models share: a biLM that is tuned or frozen, under a head.

A head holds all of a task's weights, its mix too, under the name that peft trains and saves.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .base_model import ElmoModel
from .configuration import ElmoConfig
from .errors import InputError
from .pretrained import ElmoPreTrainedModel
from .scalar_mix import ScalarMix


class Encoded(NamedTuple):
    layers: Tensor  # [batch, positions, layers, hidden_size]
    mask: Tensor  # [batch, positions]
    hidden_states: Any  # the same layers as a tuple, if they were asked for


class ElmoTaskModel(ElmoPreTrainedModel):
    _keys_to_ignore_on_load_unexpected = ElmoModel._keys_to_ignore_on_load_unexpected
    head_name = "classifier"

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.elmo = ElmoModel(config)
        self._freeze()

    @property
    def scalar_mix(self) -> ScalarMix:
        """The task's own. That of `elmo` is not used."""
        return getattr(self, self.head_name).encoder.scalar_mix

    def _freeze(self) -> None:
        (self.elmo if self.config.freeze_bilm else self.elmo.scalar_mix).requires_grad_(False)
        self.train(self.training)

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        if self.config.freeze_bilm:  # no dropout either, so that its vectors can be kept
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
        **kwargs: Any,
    ) -> Encoded:
        mask = self.elmo.real_positions(input_ids, char_ids, attention_mask)
        if layers is None:
            output = self.elmo(
                input_ids,
                char_ids,
                mask,
                token_type_ids,
                output_hidden_states=True,
                return_dict=True,
                **kwargs,
            )
            layers = torch.stack(output.hidden_states, dim=2)
        wanted = (*mask.shape, self.config.num_hidden_layers + 1, self.config.hidden_size)
        if layers.shape != wanted:
            raise InputError(f"layers is {list(layers.shape)}, but must be {list(wanted)}.")
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        return Encoded(layers, mask, layers.unbind(2) if output_hidden_states else None)

    @classmethod
    def _loading_problem(cls, report: dict[str, Any], allows_new_shapes: bool) -> str | None:
        names = [name for name, *_ in report["mismatched_keys"]]
        if names and not allows_new_shapes and all(n.startswith(cls.head_name) for n in names):
            return (
                "its head has other sizes or labels. To start a new one, pass "
                "ignore_mismatched_sizes=True."
            )
        return super()._loading_problem(report, allows_new_shapes)
