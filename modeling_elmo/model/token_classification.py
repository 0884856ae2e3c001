"""`ElmoForTokenClassification`: a tag for each word."""

from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from .configuration import ElmoConfig
from .crf import Crf
from .errors import InputError
from .language_model import IGNORED_LABEL
from .task_encoder import TaskEncoder
from .task_model import ElmoTaskModel


class TokenHead(nn.Module):
    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.encoder = TaskEncoder(config)
        self.tag_scores = nn.Linear(self.encoder.width, config.num_labels)
        self.crf = Crf(config.num_labels) if config.use_crf else None

    def forward(self, layers: Tensor, mask: Tensor, text_ids: Tensor | None) -> Tensor:
        return self.tag_scores(self.encoder(layers, mask, text_ids))


class ElmoForTokenClassification(ElmoTaskModel):
    """With `config.use_crf`, in evaluation mode, `logits.argmax(-1)` is the best valid path."""

    pipeline_tag = "token-classification"

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.classifier = TokenHead(config)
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
    ) -> TokenClassifierOutput:
        """`labels` is [batch, positions], with -100 at the markers. The loss is a mean a word."""
        encoded = self.encode(input_ids, char_ids, attention_mask, token_type_ids, **kwargs)
        logits = self.classifier(encoded.layers, encoded.mask, token_type_ids)
        is_word = encoded.mask & ~self.elmo.is_marker(input_ids, char_ids)
        crf = self.classifier.crf

        loss: Any = None
        if labels is not None:
            if labels.shape != is_word.shape:
                raise InputError(
                    f"labels is {list(labels.shape)}, but must be {list(is_word.shape)} like the "
                    f"input. Put {IGNORED_LABEL} at the two markers."
                )
            labels = labels.masked_fill(~is_word, IGNORED_LABEL)
            if (labels >= self.config.num_labels).any():
                raise InputError(f"A label is {labels.max()}. Raise num_labels above that.")
            if crf is None:
                total = nn.functional.cross_entropy(logits.float().mT, labels, reduction="sum")
            else:
                total = crf.loss(logits, is_word, labels)
            loss = total / (labels != IGNORED_LABEL).sum().clamp(min=1) + self.scalar_mix.penalty()
        if crf is not None and not self.training:
            names: Any = self.config.id2label
            logits = crf.logits(logits, is_word, [str(names[tag]) for tag in range(len(names))])
        return TokenClassifierOutput(loss, logits, encoded.hidden_states)
