"""Giving a text one label."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.formats.columns import CLASSES, RARER_TEXTS, TEXTS, Layout
from ..data.formats.records import LineError
from ..data.labelled.examples import Example
from ..model.options import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from ..model.sequence_classification import ElmoForSequenceClassification
from .base import Mistake, Prediction, Report, Scored, Task, Texts, blank_if_empty, rounded
from .labels import LabelEncoder, all_labels, as_number, check_case, have_fractions, only_label
from .metrics import class_report

_MAX_NUMERIC_CLASSES = 20  # More numeric labels, each with few examples, may really be scores.


class TextTask(Task):
    """What the tasks that label a whole text share."""

    name = "text"
    layout = Layout(
        (TEXTS, RARER_TEXTS), ("label", CLASSES, "cats"), formats=("fasta", "fasttext", "spacy")
    )
    model_class = ElmoForSequenceClassification
    can_have_teacher = True

    @classmethod
    def infer_problem_type(cls, examples: Sequence[Example]) -> str:
        if any(isinstance(example.label, list) for example in examples):
            return MULTI_LABEL
        names = {example.label for example in examples}
        if have_fractions(names):
            return REGRESSION
        numbers = [number for number in map(as_number, names) if number is not None]
        if len(numbers) > _MAX_NUMERIC_CLASSES and 5 * len(numbers) > len(examples):
            problem = f"the {len(numbers)} different numbers may be classes or scores."
            raise LineError(examples[0].line, f"{problem} Say which with --problem_type.")
        for example in examples:
            parts = all_labels(example)
            if parts[1:] and (
                not names.isdisjoint(parts) or as_number(".".join(parts)) is not None
            ):
                problem = f"{example.label[:60]!r} may be one label, several or a number."
                raise LineError(example.line, f"{problem} Say which with --problem_type.")
        return SINGLE_LABEL


class Classification(TextTask):
    """A target is a label's name. From a teacher, it is an array of each label's probability."""

    problem_type = SINGLE_LABEL
    has_classes = has_class_scores = has_confusions = can_annotate = True
    metrics = "accuracy", "f1", "majority_accuracy"

    def __init__(self, labels: Sequence[str] = (), majority: str | None = None) -> None:
        super().__init__(labels)
        self._majority = majority

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Sequence[str] = ()) -> Task:
        check_case((name, example.line) for example in examples for name in all_labels(example))
        counts = Counter(map(only_label, examples))
        if len(names := LabelEncoder(list(counts), known).names) < 2:
            problem = f"every label is {names[0][:60]!r}. Add examples of another."
            raise LineError(examples[0].line, problem)
        return cls(names, counts.most_common(1)[0][0])

    def target(self, example: Example, texts: Texts) -> str:
        return self.labels.checked(only_label(example), example.line)

    def label_tensors(self, targets: Sequence[Any], batch: Sequence[Texts]) -> dict[str, Tensor]:
        if all(isinstance(target, str) for target in targets):
            return {"labels": torch.tensor([self.labels.encode(name, 0) for name in targets])}
        rows = [np.equal(self.labels.names, x) if isinstance(x, str) else x for x in targets]
        return {"labels": torch.tensor(np.array(rows), dtype=torch.float32)}

    def decode(self, output: Any, batch: Sequence[Texts]) -> list[Prediction]:
        logits = output.logits.float().cpu()  # [batch, labels]
        best = zip(
            logits.argmax(dim=1).tolist(), self.class_scores(logits).amax(1).tolist(), strict=True
        )
        found = [{"label": self.labels.names[number], "score": score} for number, score in best]
        return blank_if_empty(found, batch)

    def score(self, rows: Sequence[Scored]) -> Report:
        predicted, expected = [x.prediction["label"] for x in rows], [x.target for x in rows]
        mistakes = [
            Mistake(found["score"], example.line, label, found["label"], example.shown_text)
            for example, label, found in rows
            if found["label"] != label
        ]
        scores = class_report(predicted, expected, self.labels.names, self._majority)
        return Report(scores, mistakes, Counter(zip(expected, predicted, strict=True)))

    def text_labels(self, prediction: Prediction) -> list[str]:
        return [prediction["label"]] if prediction["label"] else []

    def class_scores(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def columns(self, prediction: Prediction) -> dict[str, Any]:
        return {"prediction": prediction["label"], "score": rounded(prediction["score"])}
