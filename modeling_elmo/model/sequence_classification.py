"""`ElmoForSequenceClassification` gives a text, or a pair of texts, labels or numbers."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import can_return_tuple

from .configuration import ElmoConfig
from .task_model import ElmoTaskModel, PairEncoder, text_masks


class SequenceHead(nn.Module):
    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.encoder = PairEncoder(config)
        self.text_scores = nn.Linear(8 * self.encoder.width, config.num_labels)

    def forward(
        self,
        layers: Tensor,
        mask: Tensor,
        text_ids: Tensor | None,
        word_vectors: Tensor | None = None,
    ) -> Tensor:
        return self.text_scores(self.features(layers, mask, text_ids, word_vectors))

    def features(
        self, layers: Tensor, mask: Tensor, text_ids: Tensor | None, word_vectors: Tensor | None
    ) -> Tensor:
        """Return [batch, 8 * width], which starts with the mean of the first text's vectors."""
        vectors = self.encoder(layers, mask, text_ids, word_vectors)
        first, second = (_pool(vectors, side) for side in text_masks(mask, text_ids))
        return torch.cat([first, second, (first - second).abs(), first * second], dim=1)


class ElmoForSequenceClassification(ElmoTaskModel):
    """A classifier or a regressor of texts, or of pairs of texts.

    Args:
        config: The model's sizes and options. `num_labels` and `problem_type` are as for BERT.

    Examples:
        >>> from modeling_elmo import ElmoConfig, ElmoForSequenceClassification, ElmoTokenizer
        >>> model = ElmoForSequenceClassification(ElmoConfig.from_preset("tiny", num_labels=3))
        >>> model(**ElmoTokenizer()(["A fine film."], return_tensors="pt")).logits.shape
        torch.Size([1, 3])
    """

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
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        """Score every label for every row. The other arguments are those of `ElmoModel`.

        Args:
            labels: A class or a number for each row, [batch], or several, [batch, num_labels].
                With `single_label_classification`, those are each class's probability.

        Returns:
            `logits` [batch, num_labels], and with labels the `loss`.
        """
        encoded = self.encode(
            input_ids,
            char_ids,
            attention_mask,
            token_type_ids,
            inputs_embeds=inputs_embeds,
            **kwargs,
        )
        logits = self.classifier(encoded.layers, encoded.mask, token_type_ids, encoded.word_vectors)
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
        are_probabilities = labels.is_floating_point() and labels.shape == logits.shape
        return nn.functional.cross_entropy(
            logits, labels if are_probabilities else labels.flatten()
        )


def _pool(vectors: Tensor, mask: Tensor) -> Tensor:
    """Return the mean and the maximum under the mask, or zeros: [batch, 2 * width]."""
    mask = mask.unsqueeze(2)
    count = mask.sum(dim=1)
    mean = (vectors * mask / count.clamp(min=1).unsqueeze(1)).sum(dim=1)
    highest = vectors.masked_fill(~mask, -torch.inf).max(dim=1).values
    return torch.cat([mean, highest.masked_fill(count == 0, 0)], dim=1)
