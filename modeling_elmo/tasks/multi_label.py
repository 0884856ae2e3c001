"""Giving a text any number of labels."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.formats.records import LineError
from ..data.labelled.examples import Example
from ..model.options import MULTI_LABEL
from .base import Mistake, Prediction, Report, Scored, Task, Texts, blank_if_empty, rounded
from .classification import TextTask
from .labels import LabelEncoder, all_labels, check_case
from .metrics import scores_by_class, set_scores


class MultiLabel(TextTask):
    """A target is a list of names. From a teacher, it is an array of each label's probability."""

    problem_type = MULTI_LABEL
    has_classes = has_class_scores = can_annotate = True
    metrics = "f1", "accuracy"

    def __init__(self, labels: Sequence[str] = (), is_multi_hot: bool | None = None) -> None:
        """A multi-hot file has a 0 or a 1 for each label. None lets each file show if it is one."""
        super().__init__(labels)
        self._is_multi_hot = is_multi_hot

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Sequence[str] = ()) -> Task:
        check_case((name, example.line) for example in examples for name in all_labels(example))
        rows = list(map(all_labels, examples))
        if (columns := _multi_hot_columns(rows)) is not None:
            return cls(columns, True)
        if not (names := LabelEncoder([*chain(*rows)], known).names):
            raise LineError(examples[0].line, "no example has a label. Add some.")
        return cls(names, False)

    def targets(self, examples: Sequence[Example], texts: Sequence[Texts]) -> list[Any]:
        rows, names, is_multi_hot = (
            list(map(all_labels, examples)),
            self.labels.names,
            self._is_multi_hot,
        )
        if is_multi_hot is None:
            is_multi_hot = _multi_hot_columns(rows) == names
        if not is_multi_hot:
            return super().targets(examples, texts)
        for example, row in zip(examples, rows, strict=True):
            if _multi_hot_columns([row]) != names:
                problem = f"the label must be {len(names)} zeros and ones, as in training."
                raise LineError(example.line, problem)
        return [[name for name, x in zip(names, row, strict=True) if x == "1"] for row in rows]

    def target(self, example: Example, texts: Texts) -> list[str]:
        return list(
            dict.fromkeys(self.labels.checked(x, example.line) for x in all_labels(example))
        )

    def label_tensors(self, targets: Sequence[Any], batch: Sequence[Texts]) -> dict[str, Tensor]:
        names = self.labels.names
        rows = [[name in x for name in names] if isinstance(x, list) else x for x in targets]
        return {"labels": torch.tensor(np.array(rows), dtype=torch.float32)}

    def decode(self, output: Any, batch: Sequence[Texts]) -> list[Prediction]:
        found = []
        for logits in output.logits.float().cpu():  # [labels]
            chosen = (logits > 0).nonzero()[:, 0]
            labels = [self.labels.names[number] for number in chosen.tolist()]
            found.append({"label": labels, "score": logits[chosen].sigmoid().tolist()})
        return blank_if_empty(found, batch)

    def score(self, rows: Sequence[Scored]) -> Report:
        ours = [(n, name) for n, row in enumerate(rows) for name in row.prediction["label"]]
        theirs = [(n, name) for n, row in enumerate(rows) for name in row.target]
        mistakes = []
        for example, names, found in rows:
            if set(names) != set(labels := found["label"]):
                pairs = zip(labels, found["score"], strict=True)
                surest = max((chance for name, chance in pairs if name not in names), default=None)
                mistakes.append(Mistake(surest, example.line, names, labels, example.shown_text))
        scores: dict[str, Any] = {"accuracy": 1 - len(mistakes) / len(rows)}
        scores |= {**set_scores(ours, theirs), "per_class": scores_by_class(ours, theirs)}
        return Report(scores, mistakes)

    def text_labels(self, prediction: Prediction) -> list[str]:
        return prediction["label"] or []

    def class_scores(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def columns(self, prediction: Prediction) -> dict[str, Any]:
        scores = (str(rounded(score)) for score in prediction["score"] or ())
        return {"prediction": ", ".join(prediction["label"] or ()), "score": ", ".join(scores)}


def _multi_hot_columns(rows: Sequence[Sequence[str]]) -> list[str] | None:
    """Name the columns by their numbers, if all rows are zeros and ones, and equally long."""
    if all(len(row) == len(rows[0]) > 1 and set(row) <= {"0", "1"} for row in rows):
        return [str(number) for number in range(len(rows[0]))]
    return None
