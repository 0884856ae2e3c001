"""Labelled examples from CoNLL-U, CoNLL columns, CSV, TSV, JSON lines and SQuAD files."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...model.errors import InputError
from ..formats.json_lines import json_values
from ..formats.sentences import LineError, errors_with_filename
from ..formats.tables import ColumnError, table_rows
from ..formats.text import NumberedLines, all_lines
from .columns import RESIDUES_COLUMN, TaskColumns
from .examples import Example, checked_label, checked_text
from .proteins import read_labelled_fasta, residue_tags
from .squad import question_example, read_squad
from .tagged_words import join_words, read_tagged_columns, read_tagged_conllu

TASKS = ("token", "text", "pair", "qa")
TASK_FORMATS = ("conllu", "conll", "csv", "tsv", "jsonl", "squad", "fasta")


def read_examples(
    path: Path,
    task: str,
    input_format: str | None = None,
    columns: Sequence[str] = (),
    label_column: str | None = None,
    labels_file: Path | None = None,
) -> list[Example]:
    """Read a task file. Extensions vary widely, so by default its first lines decide the format."""
    chosen = TaskColumns(task, columns, label_column)
    chosen.check_count()
    lines = all_lines(path)
    head = list(islice(lines, 200))
    with errors_with_filename(path):
        kind = input_format or _detect_format([line for _, line in head if line.strip()], chosen)
        if labels_file and kind != "fasta":
            raise InputError(f"--labels_file is for FASTA, but {path} is read as {kind}.")
        examples = list(_read(chain(head, lines), kind, chosen, labels_file))
    if not examples:
        raise InputError(f"{path} holds no examples. Give a file with labelled text.")
    return examples


def _detect_format(head: list[str], columns: TaskColumns) -> str:
    text, task = "\n".join(line.strip() for line in head), columns.task
    if re.match(r"(;.*\n)*>.*\n[A-Za-z*.-]+(\n|$)", text):
        return "fasta"
    if re.match(r"\[\s*\{", text):
        raise LineError(1, "this is one JSON array. Put each example on a line of its own.")
    if re.match(r'(.*\n)?\{\s*"[^"]*"\s*:', text):
        return "squad" if task == "qa" and re.search(r'"data"\s*:\s*\[\s*\{', text) else "jsonl"
    if re.search(r"^1(\t[^\t\n]+){9}$", text, re.MULTILINE) and (task == "token" or text[0] == "#"):
        return "conllu"
    is_table = task != "token" or any(map(columns.is_header, head[:5]))
    return "tsv" if is_table else "conll"  # This covers CSV: the header shows the separator.


def _read(
    lines: NumberedLines, kind: str, columns: TaskColumns, labels_file: Path | None
) -> Iterable[Example]:
    task = columns.task
    format_task = {"conllu": "token", "conll": "token", "squad": "qa"}.get(kind, task)
    if format_task != task:
        raise LineError(1, f"this is read as {kind}, which is for --task {format_task}.")
    if kind == "fasta" and task in ("pair", "qa"):
        raise LineError(1, "this is read as fasta, which is for --task text or token.")
    match kind:
        case "fasta":
            return read_labelled_fasta(lines, columns, labels_file)
        case "squad":
            return read_squad(lines)
        case "conllu":
            return read_tagged_conllu(lines, columns)
        case "conll":
            return read_tagged_columns(lines, columns)
        case "jsonl":
            return (example_of(line, values, task) for line, values in _json_rows(lines, columns))
    rows = [
        (
            line,
            by_residue(
                line, header.columns, [row[header.names.index(x)] for x in header.columns], task
            ),
        )
        for line, header, row in table_rows(lines, columns, "," if kind == "csv" else "\t")
    ]
    examples = [
        example_of(line, _parse_list_cells(line, cells, task), task) for line, cells in rows
    ]
    if task == "token" and all(len(example.label) == 1 for example in examples):
        sentence_ids = (str(cells[2]).strip() if cells[2:] else None for _, cells in rows)
        return join_words(zip(examples, sentence_ids, strict=True))
    return examples


def _json_rows(lines: NumberedLines, columns: TaskColumns) -> Iterator[tuple[int, list[Any]]]:
    for line, record in json_values(lines):
        if not isinstance(record, dict):
            raise LineError(line, "this is not a JSON object. Put one example on each line.")
        try:
            names = columns(list(record))
            yield line, by_residue(line, names, [record[name] for name in names], columns.task)
        except ColumnError as error:
            raise LineError(line, str(error)) from error


def by_residue(line: int, names: Sequence[str], values: list[Any], task: str) -> list[Any]:
    """Put spaces between the letters of a protein that has a label for each residue."""
    text, label = values[:2]
    is_protein = task == "token" and names[0].strip().lower() == RESIDUES_COLUMN
    if not (is_protein and isinstance(text, str) and text.strip().isalpha()):
        return values
    residues = text.strip().upper()
    if isinstance(label, str):
        is_list = label.startswith("[")
        label = parse_literal(line, label) if is_list else residue_tags(label, len(residues), line)
    return [" ".join(residues), label]


def _parse_list_cells(line: int, cells: Sequence[Any], task: str) -> list[Any]:
    """Parse the cells that hold a list or a dict, which pandas writes as Python prints them."""
    values, label = list(cells), 2 if task in ("pair", "qa") else 1  # the label's column index
    if isinstance(cells[label], str) and re.fullmatch(
        r"""\[\]|\[(['"{]|[-0-9.]+[, ]).*\]|\{['"].*\}""", cells[label], re.DOTALL
    ):
        for index in (0, label) if task == "token" else (label,):
            values[index] = parse_literal(line, cells[index])
    return values


def parse_literal(line: int, cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        if repr(value := ast.literal_eval(cell)) == cell:  # NumPy's ['a' 'b'] parses as ['ab'].
            return value
    raise LineError(line, f"{cell[:40]!r} is not a list with commas. Save the file as JSON lines.")


def example_of(line: int, values: Sequence[Any], task: str) -> Example:
    if task == "qa":
        return question_example(line, *values)
    names = ["the first text", "the second text"] if task == "pair" else ["the text"]
    texts = [checked_text(text, name, line) for text, name in zip(values, names, strict=False)]
    label = values[len(texts)]
    if task != "token":
        if isinstance(label, list):
            return Example(line, texts, [checked_label(each, line) for each in label])
        # An empty cell means "no labels". Whether that is allowed is for the task to decide.
        return Example(line, texts, "" if label == "" else checked_label(label, line))
    words, tags = (x.split() if isinstance(x, str) else x for x in (texts[0], label))
    if not isinstance(tags, list) or len(tags) != len(words):
        raise LineError(line, f"there are {len(words)} words, but not as many tags. Give each one.")
    return Example(line, [words], [checked_label(tag, line) for tag in tags])
