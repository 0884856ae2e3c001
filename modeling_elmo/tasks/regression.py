"""Giving a text a number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.labelled.examples import Example
from ..model.options import REGRESSION
from .base import Mistake, Prediction, Report, Scored, Task, Texts, blank_if_empty
from .classification import TextTask
from .labels import numeric_label
from .metrics import correlation_interval, regression_scores


class NumberTask(Task):
    """Trains on standardised targets, so that their unit does not matter."""

    problem_type = REGRESSION
    metrics = "r2", "mse", "pearson"
    error_metrics = ("mse",)

    def __init__(self, labels: Sequence[str] = ("score",), values: Sequence[float] = (0,)) -> None:
        """`values` are the training targets. A finished model needs none."""
        super().__init__(labels)
        self._mean, self._std = float(np.mean(values)), float(np.std(values)) or 1.0

    def standardised(self, value: float) -> float:
        return (value - self._mean) / self._std

    def numbers(self, output: Any) -> Tensor:
        """Return the logits in the targets' own unit."""
        return output.logits.cpu().double() * self._std + self._mean

    def interval(self, scores: dict[str, Any]) -> tuple[str, tuple[float, float]]:
        return "pearson", correlation_interval(scores["pearson"], scores["examples"])

    @torch.no_grad()
    def to_training_scale(self, model: Any) -> None:
        output_layer(model).weight.div_(self._std)
        output_layer(model).bias.sub_(self._mean).div_(self._std)

    @torch.no_grad()
    def to_final_scale(self, model: Any) -> None:
        output_layer(model).weight.mul_(self._std)
        output_layer(model).bias.mul_(self._std).add_(self._mean)


class Regression(NumberTask, TextTask):
    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Sequence[str] = ()) -> Task:
        return cls(values=list(map(numeric_label, examples)))

    def target(self, example: Example, texts: Texts) -> float:
        return numeric_label(example)

    def label_tensors(self, targets: Sequence[Any], batch: Sequence[Texts]) -> dict[str, Tensor]:
        return {"labels": torch.tensor(list(map(self.standardised, targets)))}

    def decode(self, output: Any, batch: Sequence[Texts]) -> list[Prediction]:
        """A head that was trained in another way may give several numbers, which stay a list."""
        return blank_if_empty(
            [{"score": x} for x in self.numbers(output).squeeze(1).tolist()], batch
        )

    def score(self, rows: Sequence[Scored]) -> Report:
        numbers = [
            Mistake(None, example.line, value, found["score"], example.shown_text)
            for example, value, found in rows
        ]
        return number_report(numbers)

    def columns(self, prediction: Prediction) -> dict[str, Any]:
        return {"prediction": prediction["score"]}


def number_report(rows: Sequence[Mistake]) -> Report:
    """Every number is a mistake, which is as large as its distance from the truth."""
    scores = regression_scores([x.predicted for x in rows], [x.expected for x in rows])
    return Report(scores, [x._replace(score=abs(x.predicted - x.expected)) for x in rows])


def output_layer(model: Any) -> torch.nn.Linear:
    return getattr(model.classifier, "tag_scores", None) or model.classifier.text_scores
