"""The task of finding a question's answer in a context."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ..data.tasks.examples import Example
from ..evaluation.task_metrics import answer_scores
from ..model.question_answering import ElmoForQuestionAnswering, best_span
from ..model.task_model import ElmoTaskModel
from ..model.words import word_offsets
from .task import Metrics, Split, Words


class Answering:
    """Targets and predictions are ranges of the context's words. An empty one means no answer."""

    model_class: type[ElmoTaskModel] = ElmoForQuestionAnswering
    main_metric = "f1"

    def __init__(self) -> None:
        self.options: dict[str, Any] = {}

    def target(self, example: Example, word_splitting: str) -> range:
        if not example.label:
            return range(0)
        text, start = example.label[0]
        offsets = word_offsets(str(example.texts[1]), word_splitting)
        overlapping = [n for n, (a, b) in enumerate(offsets) if a < start + len(text) and b > start]
        return range(overlapping[0], overlapping[-1] + 1)

    def labels(self, targets: Sequence[Any], words: Sequence[Words]) -> dict[str, Tensor]:
        ends = [
            (context[span[0]], context[span[-1]]) if span else (0, 0)
            for span, context in zip(targets, map(_context_positions, words), strict=True)
        ]
        return dict(zip(("start_positions", "end_positions"), torch.tensor(ends).T, strict=True))

    def predictions(self, output: Any, words: Sequence[Words]) -> list[Any]:
        rows = zip(output.start_logits, output.end_logits, words, strict=True)
        return [best_span(starts, ends, _context_positions(pair))[0] for starts, ends, pair in rows]

    def compute_metrics(self, predictions: Sequence[Any], split: Split) -> Metrics:
        scores = []
        for span, example in zip(predictions, split.examples, strict=True):
            offsets = word_offsets(context := str(example.texts[1]), split.word_splitting)
            text = context[offsets[span[0]][0] : offsets[span[-1]][1]] if span else ""
            scores.append(answer_scores(text, [answer.text for answer in example.label]))
        exact, f1 = map(fmean, zip(*scores, strict=True))
        return {"exact_match": exact, "f1": f1}


def _context_positions(words: Words) -> range:
    question, context = map(len, words)
    return range(question + 3, question + 3 + context)  # after <S> question </S> <S>
