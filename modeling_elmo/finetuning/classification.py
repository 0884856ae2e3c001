"""The tasks of giving a text, or a pair, one label, several, or a number."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.formats.sentences import LineError
from ..data.tasks.examples import Example, checked_label
from ..evaluation.task_metrics import accuracy, class_f1, f1
from ..model.sequence_classification import ElmoForSequenceClassification
from ..model.task_model import ElmoTaskModel
from .arguments import PROBLEM_TYPES
from .task import Figures, Labels, Split, Task, Words, check_case

SINGLE, MULTI, REGRESSION = PROBLEM_TYPES
_MOST_NUMBERED_CLASSES = 20  # past this, and with few examples each, they look like scores
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none")  # among numbers


class _OfTexts:
    model_class: type[ElmoTaskModel] = ElmoForSequenceClassification
    options: dict[str, Any]

    def labels(self, targets: Sequence[Any], words: Sequence[Words]) -> dict[str, Tensor]:
        return {"labels": torch.tensor(targets)}


class OneLabel(_OfTexts):
    main_figure = "accuracy"

    def __init__(self, examples: Sequence[Example]) -> None:
        names = [_only_label(example) for example in examples]
        self._labels, self._majority = Labels(names), Counter(names).most_common(1)[0][0]
        if len(self._labels.names) < 2:
            problem = f"every label is {names[0][:60]!r}. Add examples of another."
            raise LineError(examples[0].line, problem)
        self.options = {**self._labels.options, "problem_type": SINGLE}

    def target(self, example: Example, rule: str) -> int:
        return self._labels.number(_only_label(example), example.line)

    def predictions(self, output: Any, words: Sequence[Words]) -> list[Any]:
        return output.logits.argmax(dim=1).tolist()

    def figures(self, predictions: Sequence[Any], split: Split) -> Figures:
        names = self._labels.names
        ours, theirs = ([names[n] for n in numbers] for numbers in (predictions, split.targets))
        return {
            "accuracy": accuracy(ours, theirs),
            "f1": class_f1(ours, theirs, names),
            "majority_accuracy": theirs.count(self._majority) / len(theirs),
        }


class SeveralLabels(_OfTexts):
    main_figure = "f1"

    def __init__(self, examples: Sequence[Example]) -> None:
        # Rows of equal length, all of zeros and ones, have a flag for each label.
        rows = list(map(_all_labels, examples))
        are_flags = all(len(row) == len(rows[0]) > 1 and set(row) <= {"0", "1"} for row in rows)
        self._flags = [str(number) for number in range(len(rows[0]) * are_flags)]
        self._labels = Labels(self._flags or [name for row in rows for name in row])
        if not self._labels.names:
            raise LineError(examples[0].line, "no example has a label. Add some.")
        self.options = {**self._labels.options, "problem_type": MULTI}

    def target(self, example: Example, rule: str) -> list[float]:
        names = _all_labels(example)
        if self._flags:
            if len(names) != len(self._flags) or not set(names) <= {"0", "1"}:
                problem = f"the label must be {len(self._flags)} zeros and ones, as in training."
                raise LineError(example.line, problem)
            return list(map(float, names))
        numbers = {self._labels.number(name, example.line) for name in names}
        return [float(number in numbers) for number in range(len(self._labels.names))]

    def predictions(self, output: Any, words: Sequence[Words]) -> list[Any]:
        return (output.logits > 0).float().tolist()

    def figures(self, predictions: Sequence[Any], split: Split) -> Figures:
        ours, theirs = (np.flatnonzero(rows).tolist() for rows in (predictions, split.targets))
        return {"accuracy": accuracy(predictions, split.targets), "f1": f1(ours, theirs)}


class Regression(_OfTexts):
    """It learns standard scores, so that any unit will do. `restore_scale` undoes that."""

    main_figure = "r2"

    def __init__(self, examples: Sequence[Example]) -> None:
        values = np.array([self.target(example, "") for example in examples])
        self._mean, self._spread = float(values.mean()), float(values.std()) or 1.0
        self.options = {**Labels(["score"]).options, "problem_type": REGRESSION}

    def target(self, example: Example, rule: str) -> float:
        if (value := _number(label := _only_label(example))) is None:
            raise LineError(example.line, f"the label {label[:60]!r} is not a number. Mend it.")
        return value

    def labels(self, targets: Sequence[Any], words: Sequence[Words]) -> dict[str, Tensor]:
        return {"labels": torch.tensor([(x - self._mean) / self._spread for x in targets])}

    def predictions(self, output: Any, words: Sequence[Words]) -> list[Any]:
        return (output.logits[:, 0].cpu().double() * self._spread + self._mean).tolist()

    def figures(self, predictions: Sequence[Any], split: Split) -> Figures:
        ours, theirs = np.array(predictions), np.array(split.targets)
        error = float(np.square(ours - theirs).mean())
        spreads = ours.std() * theirs.std()
        return {
            "mse": error,
            "r2": 1 - error / (float(theirs.var()) or 1.0),
            "pearson": float(np.corrcoef(ours, theirs)[0, 1]) if spreads else 0.0,
        }

    @torch.no_grad()
    def restore_scale(self, model: Any) -> None:
        model.classifier.text_scores.weight.mul_(self._spread)
        model.classifier.text_scores.bias.mul_(self._spread).add_(self._mean)


def text_task(examples: Sequence[Example], problem_type: str | None) -> Task:
    kinds: dict[str, Any] = {SINGLE: OneLabel, MULTI: SeveralLabels, REGRESSION: Regression}
    check_case((name, example.line) for example in examples for name in _all_labels(example))
    return kinds[problem_type or _problem_type(examples)](examples)


def _problem_type(examples: Sequence[Example]) -> str:
    if any(isinstance(example.label, list) for example in examples):
        return MULTI
    names = {example.label for example in examples}
    numbers = [number for number in map(_number, names) if number is not None]
    if 2 * len(numbers) > len(names) and not all(number.is_integer() for number in numbers):
        return REGRESSION
    if len(numbers) > _MOST_NUMBERED_CLASSES and 5 * len(numbers) > len(examples):
        problem = f"the {len(numbers)} different numbers may be classes or scores."
        raise LineError(examples[0].line, f"{problem} Say which with --problem_type.")
    for example in examples:
        if len(numbers) == len(names) - 1 and example.label.lower() in _MISSING:
            raise LineError(
                example.line, "the label is missing. Fill it in, or remove the example."
            )
        parts = _all_labels(example)
        if parts[1:] and (not names.isdisjoint(parts) or _number(".".join(parts)) is not None):
            problem = f"{example.label[:60]!r} may be one label, several or a number."
            raise LineError(example.line, f"{problem} Say which with --problem_type.")
    return SINGLE


def _only_label(example: Example) -> str:
    if isinstance(example.label, list):
        raise LineError(example.line, "this is a list of labels, where one is wanted. Mend it.")
    return checked_label(example.label, example.line)


def _all_labels(example: Example) -> list[str]:
    names = example.label.split(",") if isinstance(example.label, str) else example.label
    return [name.strip() for name in names if name.strip()]


def _number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
