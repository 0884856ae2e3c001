"""Labelled examples from a split of a dataset of `datasets`."""

from collections.abc import Sequence
from typing import Any

from ...model.errors import InputError
from ..corpus.sources import NamedDataset
from ..formats.sentences import LineError, errors_with_filename
from ..formats.tables import ColumnError
from .columns import TaskColumns
from .examples import Example
from .task_files import by_residue, example_of


def read_dataset(
    dataset: NamedDataset, task: str, columns: Sequence[str], label_column: str | None
) -> tuple[list[Example], list[str]]:
    """Return the examples, and the labels' names in their order if they are a `ClassLabel`."""
    chosen = TaskColumns(task, columns, label_column)
    chosen.check_count()
    if not (rows := list(dataset.rows())):
        raise InputError(f"{dataset} holds no examples. Choose another split.")
    try:
        picked = chosen(list(rows[0]))
    except ColumnError as error:
        raise InputError(f"{dataset}: {error}") from error
    label = picked[2 if task in ("pair", "qa") else 1]
    feature = dataset.features[label]
    names = list(getattr(getattr(feature, "feature", feature), "names", ()))  # It may be a list's.
    examples = []
    with errors_with_filename(dataset):
        for line, row in enumerate(rows, start=1):
            row[label] = _named(row[label], names, line) if names else row[label]
            values = by_residue(line, picked, [row[name] for name in picked], task)
            examples.append(example_of(line, values, task))
    return examples, names


def _named(label: Any, names: list[str], line: int) -> Any:
    if isinstance(label, list):
        return [_named(each, names, line) for each in label]
    if label is None or label < 0:
        raise LineError(line, "the label is hidden or missing. Choose a split that has labels.")
    return names[label]
