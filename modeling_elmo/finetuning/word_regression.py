"""The task of giving each word a number."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from ..data.tasks.examples import Example
from ..evaluation.task_metrics import regression_scores
from ..model.language_model import IGNORED_LABEL
from ..model.task_model import ElmoTaskModel
from ..model.token_classification import ElmoForTokenClassification
from .classification import Regression, numeric_label
from .task import Metrics, Split, Words


class WordRegression(Regression):
    model_class: type[ElmoTaskModel] = ElmoForTokenClassification

    def target(self, example: Example, word_splitting: str) -> Any:
        return word_numbers(example)

    def labels(self, targets: Sequence[Any], words: Sequence[Words]) -> dict[str, Tensor]:
        rows = [
            torch.tensor(
                [IGNORED_LABEL, *((x - self._mean) / self._std for x in row), IGNORED_LABEL]
            )
            for row in targets
        ]
        return {"labels": nn.utils.rnn.pad_sequence(rows, True, IGNORED_LABEL)}

    def predictions(self, output: Any, words: Sequence[Words]) -> list[Any]:
        rows = zip(super().predictions(output, words), words, strict=True)
        return [values[1 : 1 + len(text)] for values, (text,) in rows]

    def compute_metrics(self, predictions: Sequence[Any], split: Split) -> Metrics:
        return regression_scores([*chain(*predictions)], [*chain(*split.targets)])


def word_numbers(example: Example) -> list[float]:
    tags = zip(example.lines, example.label, strict=True)
    return [numeric_label(Example(line, (), tag)) for line, tag in tags]
