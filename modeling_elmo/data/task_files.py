"""Labelled examples from CoNLL-U, CoNLL columns, CSV, TSV, JSON lines and SQuAD files."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from .conll import Rows, column_rows, conllu_rows
from .examples import Example, checked_label, checked_text
from .json_lines import json_values
from .sentences import LineError
from .squad import question_example, read_squad
from .tables import ColumnError, read_table
from .task_columns import TaskColumns
from .text_files import NumberedLines, all_lines

TASKS = ("token", "text", "pair", "qa")
TASK_FORMATS = ("conllu", "conll", "csv", "tsv", "jsonl", "squad")
_CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLL_HEADER = re.compile(r"(word|token|form)s? (\S+ )*(tag|label|ner|u?pos)(_tag)?s?", re.I)


def read_examples(
    path: Path,
    task: str,
    input_format: str | None = None,
    columns: Sequence[str] = (),
    label_column: str | None = None,
) -> list[Example]:
    """Task files have all sorts of endings, so by default the first lines tell the format."""
    if columns and len(columns) != (wanted := 2 if task in ("pair", "qa") else 1):
        raise InputError(f"--task {task} takes {wanted} after --column, not {len(columns)}.")
    lines = all_lines(path)
    opening = list(islice(lines, 200))
    kind = input_format or _format_of([line for _, line in opening if line.strip()], task)
    try:
        chosen = TaskColumns(task, columns, label_column)
        examples = list(_read(chain(opening, lines), kind, chosen))
    except LineError as error:
        raise InputError(f"{path}, {error}") from error
    if not examples:
        raise InputError(f"{path} holds no examples. Give a file with labelled text.")
    return examples


def _format_of(opening: list[str], task: str) -> str:
    text = "\n".join(line.strip() for line in opening)
    if re.match(r'(.*\n)?(\{\s*"[^"]*"\s*:|\[\s*\{)', text):
        return "squad" if task == "qa" and re.search(r'"data"\s*:', text) else "jsonl"
    if re.search(r"^1(\t[^\t\n]+){9}$", text, re.MULTILINE) and (task == "token" or text[0] == "#"):
        return "conllu"
    is_table = re.search(r'(?im)^(.*[,;|])?"?(tokens|words)"?[,;|]', text) or re.search(
        r"(?m)^[^\t ]+( [^\t ]+)+\t[^\t ]+( [^\t ]+)+$", text
    )
    return "conll" if task == "token" and not is_table else "tsv"


def _read(lines: NumberedLines, kind: str, columns: TaskColumns) -> Iterator[Example]:
    if (only := {"conllu": "token", "conll": "token", "squad": "qa"}.get(kind)) is not None:
        if columns.task != only:
            raise LineError(1, f"this is read as {kind}, which is for --task {only}.")
        if kind == "squad":
            return read_squad(lines)
        return _read_conllu(lines, columns) if kind == "conllu" else _read_conll(lines, columns)
    rows = (
        _json_rows(lines, columns)
        if kind == "jsonl"
        else read_table(lines, columns, "," if kind == "csv" else "\t")
    )
    return (_example(line, values, columns.task) for line, values in rows)


def _json_rows(lines: NumberedLines, columns: TaskColumns) -> Iterator[tuple[int, list[Any]]]:
    for line, record in json_values(lines):
        if not isinstance(record, dict):
            raise LineError(line, "this is not a JSON object. Put one example on each line.")
        try:
            yield line, [record[name] for name in columns(list(record))]
        except ColumnError as error:
            raise LineError(line, str(error)) from error


def _example(line: int, values: Sequence[Any], task: str) -> Example:
    *given, label = values
    if task == "qa":
        return question_example(line, given[0], given[1], label)
    names = ["the text"] if len(given) == 1 else ["the first text", "the second text"]
    texts = [checked_text(text, name, line) for text, name in zip(given, names, strict=True)]
    if task != "token":
        if isinstance(label, list):
            return Example(line, texts, [checked_label(each, line) for each in label])
        # An empty cell is no label at all, which only the task can judge.
        return Example(line, texts, "" if label == "" else checked_label(label, line))
    words, tags = (x.split() if isinstance(x, str) else x for x in (texts[0], label))
    if not isinstance(tags, list) or len(tags) != len(words):
        raise LineError(line, f"there are {len(words)} words, but not as many tags. Give each one.")
    return Example(line, [words], [checked_label(tag, line) for tag in tags])


def _read_conllu(lines: NumberedLines, columns: TaskColumns) -> Iterator[Example]:
    word = _place(next(iter(columns.texts), "form"), "--column", _CONLLU_FIELDS)
    tag = _place(columns.label or "upos", "--label_column", _CONLLU_FIELDS)
    for rows in conllu_rows(lines):
        for line, fields in rows:
            if _CONLLU_FIELDS[tag] == "upos" and fields[tag] == "_":
                raise LineError(line, "the UPOS tag is missing. Add it, or set --label_column.")
        yield _tagged(rows, word, tag)


def _read_conll(lines: NumberedLines, columns: TaskColumns) -> Iterator[Example]:
    names: list[str] = []
    given = next(iter(columns.texts), None)
    column = None if given is None else int(given) if given.isdecimal() else 1
    for index, rows in enumerate(column_rows(lines, column)):
        line, first = rows[0]
        if len(first) < 2:
            raise LineError(line, "there is a word, but no tag. Put a tab between the two.")
        if index == 0:
            names = [""] * len(first)
            if _CONLL_HEADER.fullmatch(" ".join(first)):
                names, rows = [name.lower() for name in first], rows[1:]
        if rows:
            tag = _place(columns.label or str(len(names)), "--label_column", names)
            yield _tagged(rows, _place(given or "1", "--column", names), tag)


def _place(column: str, flag: str, names: Sequence[str]) -> int:
    if column.lower() in names:
        return names.index(column.lower())
    if column.isdecimal() and 1 <= int(column) <= len(names):
        return int(column) - 1
    or_name = f" or one of {', '.join(names)}" if any(names) else ""
    raise LineError(1, f"{flag} is {column!r}, but must be from 1 to {len(names)}{or_name}.")


def _tagged(rows: Rows, word: int, tag: int) -> Example:
    lines = [line for line, _ in rows]
    tags = [checked_label(fields[tag], line) for line, fields in rows]
    return Example(lines[0], [[fields[word] for _, fields in rows]], tags, lines)
