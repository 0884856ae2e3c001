"""`ElmoForQuestionAnswering` finds the span of a context that answers a question."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import QuestionAnsweringModelOutput
from transformers.utils import can_return_tuple

from .configuration import ElmoConfig
from .errors import InputError
from .language_model import IGNORED_LABEL
from .task_model import ElmoTaskModel, PairEncoder
from .tokenization import ElmoTokenizer

MAX_ANSWER_WORDS = 30


class SpanHead(nn.Module):
    def __init__(self, config: ElmoConfig) -> None:
        super().__init__()
        self.encoder = PairEncoder(config)
        self.span_scores = nn.Linear(self.encoder.width, 2)

    def forward(
        self,
        layers: Tensor,
        mask: Tensor,
        text_ids: Tensor | None,
        word_vectors: Tensor | None = None,
    ) -> Tensor:
        scores = self.span_scores(self.encoder(layers, mask, text_ids, word_vectors))
        return scores.masked_fill(~mask.unsqueeze(2), torch.finfo(scores.dtype).min)


class ElmoForQuestionAnswering(ElmoTaskModel):
    """Reads a question and a context as a pair. Position 0 stands for "no answer".

    Args:
        config: The model's sizes and options.

    Examples:
        >>> from modeling_elmo import ElmoConfig, ElmoForQuestionAnswering, ElmoTokenizer
        >>> model = ElmoForQuestionAnswering(ElmoConfig.from_preset("tiny"))
        >>> sorted(model.answer("Who won?", "Ada won.", tokenizer=ElmoTokenizer()))
        ['answer', 'end', 'score', 'start']
    """

    pipeline_tag = "question-answering"
    head_name = "qa_outputs"

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        self.qa_outputs = SpanHead(config)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        char_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> QuestionAnsweringModelOutput:
        """Score each position as an answer's end points. Other arguments are as in `ElmoModel`.

        Args:
            start_positions: The position of each answer's first word, [batch].
            end_positions: That of its last word. Positions past the end are left out of the loss.

        Returns:
            `start_logits` and `end_logits`, each [batch, positions], and with positions the `loss`.
        """
        if token_type_ids is None:  # peft drops them. The context opens with the third marker.
            if input_ids is None and char_ids is None and inputs_embeds is not None:
                raise InputError(
                    "inputs_embeds cannot show where the context starts. Pass token_type_ids too."
                )
            mask = self.elmo.real_positions(input_ids, char_ids, attention_mask, inputs_embeds)
            token_type_ids = (mask & self.elmo.is_marker(input_ids, char_ids)).cumsum(dim=1) > 2
        encoded = self.encode(
            input_ids,
            char_ids,
            attention_mask,
            token_type_ids,
            inputs_embeds=inputs_embeds,
            **kwargs,
        )
        scores = self.qa_outputs(encoded.layers, encoded.mask, token_type_ids, encoded.word_vectors)
        loss: Any = None
        if start_positions is not None and end_positions is not None:
            ends = torch.stack([start_positions.flatten(), end_positions.flatten()], dim=1)
            ends = ends.masked_fill(ends >= scores.shape[1], IGNORED_LABEL)
            total = nn.functional.cross_entropy(scores.float(), ends, reduction="sum")
            loss = total / (ends != IGNORED_LABEL).sum().clamp(min=1) + self.scalar_mix.penalty()
        start_logits, end_logits = (part.contiguous() for part in scores.unbind(2))
        return QuestionAnsweringModelOutput(loss, start_logits, end_logits, encoded.hidden_states)

    @torch.no_grad()
    def answer(
        self,
        question: str,
        context: str,
        *,
        tokenizer: ElmoTokenizer | None = None,
        max_answer_words: int = MAX_ANSWER_WORDS,
    ) -> dict[str, Any]:
        """Answer one question.

        Args:
            question: Raw text.
            context: The raw text that may hold the answer.
            tokenizer: By default, the one that was saved with the model.
            max_answer_words: The length of the longest answer to consider.

        Returns:
            The `answer`, which is empty if the model finds none, its `start` and `end` among the
            context's characters, and its probability as `score`.
        """
        if not all(isinstance(text, str) and text.strip() for text in (question, context)):
            raise InputError("The question and the context must each be a string with words.")
        if max_answer_words < 1:
            raise InputError(f"max_answer_words is {max_answer_words}, but must be 1 or more.")
        tokenizer = self.saved_tokenizer() if tokenizer is None else tokenizer
        if tokenizer is None:
            raise InputError("This model has no saved tokenizer. Pass tokenizer=tokenizer.")
        batch = tokenizer(question, context, return_offsets_mapping=True, return_tensors="pt")
        opening = batch.sequence_ids().index(1)
        offsets = batch.pop("offset_mapping")[0, opening:-1].tolist()
        modes = {module: module.training for module in self.modules()}  # Restored below.
        try:
            output = self.eval()(**batch.to(self.device), return_dict=True)
        finally:
            for module, mode in modes.items():
                module.training = mode
        words = range(opening, opening + len(offsets))
        span, score = best_span(
            output.start_logits[0], output.end_logits[0], words, max_answer_words
        )
        start, end = (offsets[span[0]][0], offsets[span[-1]][1]) if span else (0, 0)
        return {"answer": context[start:end], "start": start, "end": end, "score": score}


def best_span(
    start_logits: Tensor, end_logits: Tensor, context: range, max_words: int = MAX_ANSWER_WORDS
) -> tuple[range, float]:
    """Return one row's answer as a range of the context's words, and its probability."""
    starts, ends = (logits.float().log_softmax(dim=0) for logits in (start_logits, end_logits))
    inside, longest = slice(context.start, context.stop), min(max_words, len(context))
    following = nn.functional.pad(ends[inside], (0, longest - 1), value=-torch.inf)
    spans = starts[inside, None] + following.unfold(0, longest, 1)  # [first word, more words]
    if (no_answer := starts[0] + ends[0]) > spans.max():
        return range(0), no_answer.exp().item()
    first, more = divmod(int(spans.argmax()), longest)
    return range(first, first + more + 1), spans.max().exp().item()
