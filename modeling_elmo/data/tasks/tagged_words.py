"""Sentences with a tag for each word, from files with a word on each line."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ..formats.conll import Rows, column_rows, conllu_rows
from ..formats.sentences import LineError
from ..formats.text import NumberedLines
from .columns import TaskColumns
from .examples import Example, checked_label

_CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_HEADER = re.compile(r"(word|token|form)s? (\S+ )*(tag|label|ner|u?pos)s?", re.IGNORECASE)


def read_tagged_conllu(lines: NumberedLines, columns: TaskColumns) -> Iterator[Example]:
    word = _column_index(next(iter(columns.texts), "form"), "--column", _CONLLU_FIELDS)
    tag = _column_index(columns.label or "upos", "--label_column", _CONLLU_FIELDS)
    for rows in conllu_rows(lines):
        for line, fields in rows:
            if _CONLLU_FIELDS[tag] == "upos" and fields[tag] == "_":
                raise LineError(line, "the UPOS tag is missing. Add it, or set --label_column.")
        yield _tagged(rows, word, tag)


def read_tagged_columns(lines: NumberedLines, columns: TaskColumns) -> Iterator[Example]:
    given = next(iter(columns.texts), "")
    for index, rows in enumerate(column_rows(lines, int(given) if given.isdecimal() else None)):
        line, first = rows[0]
        if len(first) < 2:
            raise LineError(line, "there is a word, but no tag. Put a tab between the two.")
        if rows := rows[1:] if index == 0 and _HEADER.fullmatch(" ".join(first)) else rows:
            names = [""] * len(first)
            tag = _column_index(columns.label or str(len(first)), "--label_column", names)
            yield _tagged(rows, _column_index(given or "1", "--column", names), tag)


def join_words(words: Iterable[tuple[Example, str | None]]) -> Iterator[Example]:
    """Join a table's one-word rows, each paired with its sentence's id, into sentences.

    The id may be given only in a sentence's first row. Without ids, an empty row ends a sentence.
    """
    rows: Rows = []
    current = None
    for word, sentence in words:
        if rows and (
            word.line > rows[-1][0] + 1 if sentence is None else sentence not in ("", current)
        ):
            yield _tagged(rows, 0, 1)
            rows = []
        rows.append((word.line, [word.texts[0][0], word.label[0]]))
        current = sentence or current
    if rows:
        yield _tagged(rows, 0, 1)


def _column_index(column: str, flag: str, names: Sequence[str]) -> int:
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
