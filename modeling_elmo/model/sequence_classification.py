"""`ElmoForSequenceClassification`: labels or numbers for a text or a pair of texts."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import can_return_tuple

from .configuration import ElmoConfig
from .task_encoder import PairEncoder, sides
from .task_model import ElmoTaskModel


class SequenceHead(nn.Module):
    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.encoder = PairEncoder(config)
        self.text_scores = nn.Linear(8 * self.encoder.width, config.num_labels)

    def forward(self, layers: Tensor, mask: Tensor, text_ids: Tensor | None) -> Tensor:
        vectors = self.encoder(layers, mask, text_ids)
        first, second = (_pool(vectors, side) for side in sides(mask, text_ids))
        both = torch.cat([first, second, (first - second).abs(), first * second], dim=1)
        return self.text_scores(both)


class ElmoForSequenceClassification(ElmoTaskModel):
    pipeline_tag = "text-classification"

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.classifier = SequenceHead(config)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        char_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        """`labels` and `config.problem_type` are as for BERT."""
        encoded = self.encode(input_ids, char_ids, attention_mask, token_type_ids, **kwargs)
        logits = self.classifier(encoded.layers, encoded.mask, token_type_ids)
        loss: Any = None
        if labels is not None:
            loss = self._loss(logits.float(), labels) + self.scalar_mix.penalty()
        return SequenceClassifierOutput(loss, logits, encoded.hidden_states)

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        config = self.config
        if config.problem_type is None and config.num_labels == 1:
            config.problem_type = "regression"
        elif config.problem_type is None and labels.shape == logits.shape:
            config.problem_type = "multi_label_classification"
        if config.problem_type == "regression":
            return nn.functional.mse_loss(logits, labels.to(logits.dtype).view_as(logits))
        if config.problem_type == "multi_label_classification":
            return nn.functional.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype))
        return nn.functional.cross_entropy(logits, labels.flatten())


def _pool(vectors: Tensor, mask: Tensor) -> Tensor:
    """The mean and the maximum under the mask, or zeros: [batch, 2 * width]."""
    mask = mask.unsqueeze(2)
    count = mask.sum(dim=1)
    mean = (vectors * mask / count.clamp(min=1).unsqueeze(1)).sum(dim=1)
    highest = vectors.masked_fill(~mask, -torch.inf).max(dim=1).values
    return torch.cat([mean, highest.masked_fill(count == 0, 0)], dim=1)
