"""Turns a task model's logits into the dictionaries that `TaskPredictor` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from torch import Tensor

from ..data.formats.records import Text
from ..evaluation.task_metrics import are_entity_tags, entities
from ..model.question_answering import best_span
from ..model.words import warn_if_protein, word_offsets

Prediction = dict[str, Any]

REGRESSION, MULTI_LABEL = "regression", "multi_label_classification"


@dataclass
class SplitText:
    """A text and its words. Given only words, the text is those, joined."""

    given: Text
    rule: str

    @cached_property
    def words(self) -> list[str]:
        if not isinstance(self.given, str):
            return self.given
        warn_if_protein(self.given, self.rule)
        return [self.given[start:end] for start, end in self._offsets]

    def span(self, first: int, stop: int) -> tuple[str, int, int]:
        """Return the text from word `first` to before word `stop`, and its character offsets."""
        start, end = self._offsets[first][0], self._offsets[stop - 1][1]
        return self._text[start:end], start, end

    @property
    def _separator(self) -> str:
        return "" if self.rule == "character" else " "

    @cached_property
    def _text(self) -> str:
        return self.given if isinstance(self.given, str) else self._separator.join(self.given)

    @cached_property
    def _offsets(self) -> list[tuple[int, int]]:
        if isinstance(self.given, str):
            return word_offsets(self.given, self.rule)
        starts = accumulate((len(word + self._separator) for word in self.given), initial=0)
        return [(start, start + len(word)) for start, word in zip(starts, self.given, strict=False)]


def tagged(logits: Tensor, texts: Sequence[SplitText], names: Sequence[str]) -> list[Prediction]:
    """`logits` is [batch, positions, tags], with the markers."""
    logits, has_entities = logits.float(), are_entity_tags(names)
    best, chances = logits.argmax(dim=2).tolist(), logits.softmax(dim=2).amax(dim=2).tolist()
    results = []
    for text, numbers, scores in zip(texts, best, chances, strict=True):
        inner = slice(1, 1 + len(text.words))
        tags, scores = [names[number] for number in numbers[inner]], scores[inner]
        result: Prediction = {"words": text.words, "tags": tags, "scores": scores}
        if has_entities:
            result["entities"] = [
                {
                    "label": kind,
                    **dict(zip(("text", "start", "end"), text.span(first, stop), strict=True)),
                    "score": sum(scores[first:stop]) / (stop - first),
                }
                for first, stop, kind in entities(tags)
            ]
        results.append(result)
    return results


def numbered(values: Tensor, text: SplitText) -> Prediction:
    """`values` is one example's, [positions, 1]."""
    return {"words": text.words, "tags": values[1 : 1 + len(text.words), 0].tolist()}


def classified(logits: Tensor, names: Sequence[str], problem_type: str | None) -> Prediction:
    """`logits` is one example's, [labels]."""
    if problem_type == REGRESSION:
        return {"score": logits.tolist() if len(logits) > 1 else logits.item()}
    if problem_type == MULTI_LABEL:
        chosen = (logits > 0).nonzero()[:, 0]
        labels = [names[number] for number in chosen.tolist()]
        return {"label": labels, "score": logits[chosen].sigmoid().tolist()}
    return {"label": names[int(logits.argmax())], "score": logits.softmax(dim=0).max().item()}


def answered(starts: Tensor, ends: Tensor, question: SplitText, context: SplitText) -> Prediction:
    first = len(question.words) + 3  # The context comes after <S> question </S> <S>.
    span, score = best_span(starts, ends, range(first, first + len(context.words)))
    answer, start, end = context.span(span.start, span.stop) if span else ("", None, None)
    return {"answer": answer, "start": start, "end": end, "score": score}
