"""Texts for a task model to label, each with all the other columns that its file gives it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from ...model.errors import InputError
from ..formats.conll import Rows, column_rows, conllu_rows
from ..formats.fasta import fasta_entries
from ..formats.json_lines import json_values
from ..formats.sentence_files import FORMATS, detect_format, format_of
from ..formats.sentences import LineError, errors_with_filename
from ..formats.tables import ColumnError, Text, as_text, parquet_rows, table_rows, texts_of
from ..formats.text import STANDARD_INPUT, NumberedLines, all_lines, check_readable
from .columns import TaskColumns
from .squad import squad_questions
from .tagged_words import COLUMNS_HEADER, CONLLU_FIELDS, column_index, sentence_rows
from .task_files import parse_literal

RECORD_FORMATS = (*FORMATS, "squad")

_HEAD = 200  # This many lines or rows show a file's layout.
_ONE_WORD_COLUMNS = ("token", "word", "form")
_WORD_COLUMNS = ("tokens", "words", *_ONE_WORD_COLUMNS)
_LIST_CELL = re.compile(r"""\[['"].*['"]\]""", re.DOTALL)


class Record(NamedTuple):
    line: int
    texts: Sequence[Text]
    fields: dict[str, Any]  # In a file with a word on each line, each is a list.
    word_lines: Sequence[int] = ()  # Only such a file has these.


@dataclass
class RecordFile:
    """Reads what `embed` and `finetune` read, with or without labels."""

    path: Path | None  # None means standard input.
    task: str
    format: str | None = None
    columns: Sequence[str] = ()
    tags: Collection[str] = ()  # A tagger's own tags tell a labelled file from prose.

    def __post_init__(self) -> None:
        self.name = str(self.path or STANDARD_INPUT)
        self._columns = TaskColumns(self.task, self.columns)
        self._columns.check_count()

    def open(self) -> NumberedLines:
        """Return the lines to give to `read`, and settle the format."""
        if self.path is not None:
            check_readable(self.path)
        if (self.format or format_of(self.path)) == "parquet":
            self.format = "parquet"
            return iter(())
        head = list(islice(lines := all_lines(self.path), _HEAD))
        self.format = self.format or self._detect([line for _, line in head if line.strip()])
        has_one_text = self.format in ("text", "conll", "conllu", "fasta")
        if (has_one_text and self.task in ("pair", "qa")) or (
            self.format == "squad" and self.task != "qa"
        ):
            raise InputError(
                f"{self.name} is read as {self.format}, but the model's task is {self.task}. Give "
                "a table or JSON lines, or set --input_format or --task."
            )
        if self.columns and self.format in ("text", "fasta", "squad"):
            raise InputError(
                f"{self.name} is read as {self.format}, which has no columns. Leave out --column, "
                "or set --input_format."
            )
        return chain(head, lines)

    def read(self, lines: NumberedLines) -> Iterator[Record]:
        with errors_with_filename(self.name):
            yield from self._parse(lines)

    def _detect(self, head: list[str]) -> str:
        named = format_of(self.path)
        if self.task == "qa" and re.match(r'\s*\{.*?"data"\s*:\s*\[\s*\{', " ".join(head)):
            return "squad"
        if named not in ("text", "tsv"):
            return named
        if (seen := detect_format(head[:20])) not in (None, "conll"):
            return seen
        if self.task in ("pair", "qa") or any(map(self._is_header, head[:5])):
            return "tsv"  # This covers CSV: the header shows the separator.
        rows = [line.split() for line in head]
        is_tagged = rows and all(row[1:] and row[-1] in self.tags for row in rows)
        if named == "tsv" and self.task != "token":
            return named
        return "conll" if seen or is_tagged or named == "tsv" else "text"

    def _is_header(self, line: str) -> bool:
        """Prose has commas too, so a header with commas must name the label or the given column."""
        needs_label = not self.columns and "\t" not in line and format_of(self.path) == "text"
        kinds = self._columns, TaskColumns("text", self.columns)
        return any(kind.is_header(line, needs_label) for kind in kinds)

    def _parse(self, lines: NumberedLines) -> Iterable[Record]:
        column = next(iter(self.columns), "")
        match self.format:
            case "text":  # Blank lines are kept, so that results and lines are numbered alike.
                return (Record(n, [line.strip()], {"text": line.strip()}) for n, line in lines)
            case "fasta":
                entries = fasta_entries(lines)
                return (
                    Record(e.line, [e.residues()], {"id": e.id, "header": e.header})
                    for e in entries
                )
            case "conllu":
                word = column_index(column or "form", "--column", CONLLU_FIELDS)
                return (_by_word(rows, CONLLU_FIELDS, word) for rows in conllu_rows(lines))
            case "conll":
                return _conll_records(lines, column)
            case "squad":
                return squad_questions(lines, _question)
            case "jsonl":
                return (self._json_record(*numbered) for numbered in json_values(lines))
            case "parquet":
                if self.path is None:
                    raise InputError("Parquet cannot be read from standard input. Give its file.")
                return (Record(*row) for row in parquet_rows(self.path, self._text_columns, True))
        return self._table_records(lines)

    def _text_columns(self, names: list[str]) -> list[str]:
        """A tagger takes a column of words if there is one, and otherwise raw text."""
        if self.task == "token" and not any(map(_holds_words, names)):
            return TaskColumns("text", self.columns).text_columns(names)
        return self._columns.text_columns(names)

    def _json_record(self, line: int, value: Any) -> Record:
        try:
            if not isinstance(value, dict):
                if self.task in ("pair", "qa"):
                    raise ColumnError("this is not a JSON object. Put one example on each line.")
                value = {"text": as_text(value, "this")}
            names = list(self.columns) or self._text_columns(list(value))
            return self._record(line, names, texts_of(value, names), value)
        except ColumnError as error:
            raise LineError(line, str(error)) from error

    def _record(self, line: int, names: list[str], texts: list[Text], fields: Any) -> Record:
        if self.task == "token" and _holds_words(names[0]) and isinstance(texts[0], str):
            texts = [texts[0].split()]
        return Record(line, texts, fields)

    def _table_records(self, lines: NumberedLines) -> Iterator[Record]:
        rows = table_rows(lines, self._text_columns, "," if self.format == "csv" else "\t")
        if not (head := list(islice(rows, _HEAD))):
            return
        header, rows = head[0][1], chain(head, rows)
        names, places = _distinct(header.names), list(map(header.names.index, header.columns))
        if self.task == "token" and (self.columns or _holds_words(header.columns[0])):
            cells = [cells[places[0]] for _, _, cells in head]
            has_several = any(cell.split()[1:] or _LIST_CELL.fullmatch(cell) for cell in cells)
            if header.columns[0].strip().lower() in _ONE_WORD_COLUMNS or not has_several:
                others = [name for name in names if name not in header.columns]
                ids = [names.index(name) for name in self._columns.extra_column(others)]
                words = ((line, row, row[ids[0]].strip() if ids else None) for line, _, row in rows)
                yield from (_by_word(each, names, places[0]) for each in sentence_rows(words))
                return
        for line, _, cells in rows:
            texts: list[Any] = [cells[place] for place in places]
            if self.task == "token" and _LIST_CELL.fullmatch(texts[0]):
                texts = [list(map(str, parse_literal(line, texts[0])))]
            yield self._record(line, header.columns, texts, dict(zip(names, cells, strict=True)))


def _holds_words(name: str) -> bool:
    return name.strip().lower() in _WORD_COLUMNS


def _distinct(names: Iterable[str]) -> list[str]:
    """Tell columns of one name apart, such as those that have none."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _by_word(rows: Rows, names: Sequence[str], word: int) -> Record:
    lines, columns = [line for line, _ in rows], zip(*(cells for _, cells in rows), strict=True)
    fields = dict(zip(names, map(list, columns), strict=True))
    return Record(lines[0], [[x.strip() or x for x in fields[names[word]]]], fields, lines)


def _conll_records(lines: NumberedLines, column: str) -> Iterator[Record]:
    for index, rows in enumerate(column_rows(lines, int(column) if column.isdecimal() else None)):
        first = rows[0][1]
        if rows := rows[1:] if index == 0 and COLUMNS_HEADER.fullmatch(" ".join(first)) else rows:
            word = column_index(column or "1", "--column", [""] * len(first))
            yield _by_word(rows, [f"column_{n + 1}" for n in range(len(first))], word)


def _question(line: int, entry: Any, context: Any) -> Record:
    texts = [entry["question"], context]
    if not all(isinstance(text, str) for text in texts):
        raise LineError(line, "the question or its context is not a string. Mend it.")
    return Record(line, texts, {**entry, "context": context})
