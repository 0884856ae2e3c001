"""Writes predictions beside the input's fields, as JSON, CSV or TSV."""

import csv
import pickle
import re
import tempfile
from collections.abc import Collection, Iterable
from typing import IO, Any

from ...console import to_json
from ...data.formats.records import Record
from ...tasks.base import Prediction, Task, rounded

Results = Iterable[tuple[Record, Prediction]]

# A spreadsheet runs a cell that starts with one of these signs, unless it is a plain number.
_FORMULA = re.compile(r"\s*[-+=@\uff1d\uff0b\uff0d\uff20].|[\t\r]", re.DOTALL)
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def write_json_lines(results: Results, file: IO[str]) -> None:
    file.writelines(f"{_as_object(*result)}\n" for result in results)


def write_json_array(results: Results, file: IO[str]) -> None:
    file.write("[")
    for index, result in enumerate(results):
        file.write(f"{',' if index else ''}\n{_as_object(*result)}")
    file.write("\n]\n")


def _as_object(record: Record, prediction: Prediction) -> str:
    own = {}
    for name, value in record.fields.items():
        if name in prediction and not (name == "words" and value == prediction[name]):
            name = _unused(f"input_{name}", record.fields)
        own[name] = value
    return _as_json(own | prediction)


def write_table(
    task: Task, results: Results, file: IO[str], separator: str, has_free_fields: bool
) -> None:
    """If the input `has_free_fields`, as JSON does, the header is known only after its last row."""
    header: dict[str, Any] = {}
    if not has_free_fields:
        _write_rows(task, results, file, separator, header)
        return
    with tempfile.TemporaryFile() as held:  # It has no name, so only this process writes to it.
        count = 0
        for record, prediction in results:
            header |= record.fields
            pickle.dump((record, prediction), held)
            count += 1
        held.seek(0)
        _write_rows(task, (pickle.load(held) for _ in range(count)), file, separator, header)


def _write_rows(
    task: Task, results: Results, file: IO[str], separator: str, header: Collection[str]
) -> None:
    writer = csv.writer(file, delimiter=separator)
    for index, (record, prediction) in enumerate(results):
        is_by_word = bool(record.word_lines) and task.layout.labels_words
        added = (task.word_columns if is_by_word else task.columns)(prediction)
        chances = prediction.get("probabilities", {}).items()
        added = added | {f"probability_{label}": rounded(chance) for label, chance in chances}
        if index == 0:
            header = header or record.fields
            writer.writerow(map(as_cell, [*header, *(_unused(name, header) for name in added)]))
        elif is_by_word:
            writer.writerow([])
        empty = [None] * len(record.word_lines) if is_by_word else None
        values = [*(record.fields.get(name, empty) for name in header), *added.values()]
        rows = zip(*values, strict=True) if is_by_word else [values]
        writer.writerows(map(as_cell, row) for row in rows)


def as_cell(value: object) -> str:
    """Return a cell's text, with an apostrophe in front if a spreadsheet would run it."""
    text = (
        "" if value is None else _as_json(value) if isinstance(value, list | dict) else str(value)
    )
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _as_json(value: object) -> str:
    return to_json(value, ensure_ascii=False)


def _unused(name: str, taken: Iterable[str]) -> str:
    while name in taken:
        name += "_"
    return name
