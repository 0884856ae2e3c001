"""`ElmoForLanguageModeling`: the biLM with the softmax that it is trained through."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import GenerationMixin
from transformers.utils import ModelOutput, can_return_tuple

from ..ops.transfers import download, upload
from .base_model import ElmoModel
from .bilm import State
from .configuration import ElmoConfig
from .errors import InputError
from .generation import Generates, NextWordOutput, Reading
from .pretrained import ElmoPreTrainedModel
from .softmax import new_softmax

IGNORED_LABEL = -100
NO_SOFTMAX = (
    "this model has no softmax, so it gives vectors but no probabilities. Train one with "
    "`elmo pretrain --model_name_or_path MODEL --train_file TEXT --output_dir NEW`."
)


@dataclass
class ElmoLanguageModelOutput(ModelOutput):
    """
    Attributes:
        loss: The mean of the two directions' losses a target, in nats, given `labels`.
        logits: At each position, for the next word. [batch, positions, vocabulary].
        backward_logits: At each position, for the previous word.
        hidden_states: Layers 0 to L, if asked for.
        state: The final LSTM state, if asked for or if one was given.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    backward_logits: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    state: State | None = None


# transformers looks for GenerationMixin among the direct bases.
class ElmoForLanguageModeling(ElmoPreTrainedModel, Generates, GenerationMixin):  # type: ignore[misc]
    """The forward top layer predicts the next word, and the backward one the previous word."""

    accepts_loss_kwargs = True
    _required_modules = (*ElmoPreTrainedModel._required_modules, "softmaxes")

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.elmo = ElmoModel(config)
        self._freeze()
        self.softmaxes = nn.ModuleList(
            new_softmax(config) for _ in range(1 if config.share_softmax else 2)
        )
        self.loss_type = "ForCausalLM"  # tells Trainer that a row's first label is not a target
        self.post_init()

    @property
    def forward_softmax(self) -> Any:
        return self.softmaxes[0]

    @property
    def backward_softmax(self) -> Any:
        return self.softmaxes[-1]

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        char_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        state: tuple[Tensor, Tensor] | None = None,
        return_state: bool = False,
        output_hidden_states: bool | None = None,
        num_items_in_batch: Tensor | int | None = None,
        reading: Reading | None = None,
        **kwargs: Any,
    ) -> ElmoLanguageModelOutput | NextWordOutput:
        """Takes the arguments of `ElmoModel`, and:

        Args:
            labels: The word ids, not shifted: usually `input_ids`. Padding and -100 are left out.
            num_items_in_batch: Targets a direction over all accumulated batches, from Trainer.
            reading: From `generate`.
        """
        if reading is not None:
            return self.next_word(input_ids, char_ids, attention_mask, reading)
        mask = self.elmo.real_positions(input_ids, char_ids, attention_mask)
        encoded = self.elmo(
            input_ids,
            char_ids,
            mask,
            token_type_ids,
            state=state,
            return_state=return_state,
            output_hidden_states=True,
            return_dict=True,
            **kwargs,
        )
        # Each half of the top layer alone: the mix has already seen the word to be predicted.
        ahead, behind = encoded.hidden_states[-1].chunk(2, dim=2)
        logits, backward_logits = self.forward_softmax(ahead), self.backward_softmax(behind)

        loss = None
        if labels is not None:
            if labels.shape != mask.shape:
                raise InputError(
                    f"labels is {list(labels.shape)}, but must be {list(mask.shape)} like the "
                    "input. Pass input_ids, not shifted."
                )
            left, right = _neighbours(mask, token_type_ids, logits.device)
            loss = (
                _loss(logits, left, labels.flatten()[right], num_items_in_batch)
                + _loss(backward_logits, right, labels.flatten()[left], num_items_in_batch)
            ) / 2
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        return ElmoLanguageModelOutput(
            loss=loss,
            logits=logits,
            backward_logits=backward_logits,
            hidden_states=encoded.hidden_states if output_hidden_states else None,
            state=encoded.state,
        )

    def resize_token_embeddings(self, new_num_tokens: int) -> None:  # type: ignore[override]
        softmaxes: Iterable[Any] = self.softmaxes
        for softmax in softmaxes:
            softmax.resize(new_num_tokens)
        self.elmo.resize_token_embeddings(new_num_tokens)

    def _freeze(self) -> None:
        # The loss never sees the mix, and a trainable weight with no gradient stops DDP.
        self.elmo.scalar_mix.requires_grad_(False)

    @classmethod
    def _loading_problem(cls, report: dict[str, Any], allows_new_shapes: bool) -> str | None:
        if any(name.startswith("softmaxes.0.") for name in report["missing_keys"]):
            return f"{NO_SOFTMAX} For vectors, load it with AutoModel."
        return super()._loading_problem(report, allows_new_shapes)


def _neighbours(mask: Tensor, token_type_ids: Tensor | None, device: torch.device) -> list[Tensor]:
    """Flat positions of all pairs of words that follow each other in one text."""
    texts = mask if token_type_ids is None else torch.stack([mask.long(), token_type_ids.long()])
    is_real, *types = download(texts).reshape(1 if token_type_ids is None else 2, -1)
    positions = np.flatnonzero(is_real)
    left, right = positions[:-1], positions[1:]
    together = left // max(mask.shape[1], 1) == right // max(mask.shape[1], 1)
    for ids in types:
        together &= ids[left] == ids[right]
    return upload([left[together], right[together]], device)


def _loss(logits: Tensor, positions: Tensor, targets: Tensor, count: Tensor | int | None) -> Tensor:
    scores = logits.flatten(0, 1).index_select(0, positions)  # [targets, vocabulary]
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    total = nn.functional.cross_entropy(
        scores, targets, ignore_index=IGNORED_LABEL, reduction="sum"
    )
    return total / ((targets != IGNORED_LABEL).sum().clamp(min=1) if count is None else count)
