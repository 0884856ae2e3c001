"""Reads a task's labelled examples, and prepares them for a model."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ..data.formats.columns import Columns
from ..data.formats.records import errors_with_filename
from ..data.formats.report import report
from ..data.labelled.examples import Example, check_length
from ..data.labelled.files import assigned_splits, check_sentence_ends, read_records
from ..data.labelled.labels import LabelRules
from ..data.rows import Table
from ..data.sentences import SplitText
from ..model.errors import InputError
from ..model.words import Rule
from ..settings import LabelledFileSettings
from . import task_class
from .base import Prediction, Report, Scored, Task, Texts


class Examples(list[Example]):
    class_names: Sequence[str] = ()  # These are a `ClassLabel`'s, in their order.


def read_examples(
    source: Path | Table,
    name: str,
    settings: LabelledFileSettings | None = None,
    problem_type: str | None = None,
    known: Collection[str] = (),
) -> Examples:
    """Read a source for the task `name`. The `known` labels are a model's or a training file's."""
    task, settings = task_class(name), settings or LabelledFileSettings()
    label = next(iter(settings.label_column), None)
    columns = Columns(task.layout, settings.column, label, is_labelled=True)
    rules = LabelRules(problem_type, settings.missing_labels, known)
    with errors_with_filename(source):
        records, class_names, describe = read_records(source, columns, settings, rules)
        check_sentence_ends(records)
        records = task.labelled(records, source, rules)
        pairs = zip(map(task.example, records), assigned_splits(records), strict=True)
        examples = Examples(task.masked([x._replace(split=split) for x, split in pairs], rules))
    if not examples:
        raise InputError(f"{source} holds no examples. Give some labelled text.")
    report(describe(examples[0]))
    examples.class_names = class_names
    return examples


class Split:
    """Examples with their words and their targets."""

    def __init__(
        self,
        source: Any,
        examples: Sequence[Example],
        task: Task,
        rule: Rule,
        from_raw_text: bool = False,
    ) -> None:
        """With `from_raw_text`, the model reads an example's raw text, and not its given words."""
        self.source, self.examples, self.task, self.rule = source, examples, task, rule
        with errors_with_filename(source):
            self.texts = [self._texts(example, from_raw_text) for example in examples]
            self.targets = task.targets(examples, self.texts)

    def _texts(self, example: Example, from_raw_text: bool) -> Texts:
        raw = example.raw if self.task.scores_raw_text else None
        if raw and (from_raw_text or (raw.is_document and not raw.has_given_words)):
            return [SplitText(raw.text, self.rule)]
        check_length(example.line, example.texts, self.rule)
        return [SplitText(text, self.rule) for text in example.texts]

    def score(self, predictions: Sequence[Prediction], part: str | None = None) -> Report:
        """Score all examples, or those that their file assigns to one `part`, such as "test"."""
        rows = zip(self.examples, self.targets, predictions, self.texts, strict=True)
        chosen = [
            Scored(x, target, found | ({"offsets": text.offsets} if x.raw and text.is_raw else {}))
            for x, target, found, (text, *_) in rows
            if part in (None, x.split)
        ]
        report = self.task.score(chosen)
        report.scores["examples"] = len(chosen)
        name, (low, high) = self.task.interval(report.scores)
        report.scores |= {f"{name}_low": low, f"{name}_high": high}
        return report
