"""Sentences with a tag for each word, from files with a word on each line."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ..formats.conll import Rows, column_rows, conllu_rows
from ..formats.sentences import LineError
from ..formats.text import NumberedLines
from .columns import TaskColumns
from .examples import Example, checked_label

CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
COLUMNS_HEADER = re.compile(r"(word|token|form)s? (\S+ )*(tag|label|ner|u?pos)s?", re.IGNORECASE)


def read_tagged_conllu(lines: NumberedLines, columns: TaskColumns) -> Iterator[Example]:
    word = column_index(next(iter(columns.texts), "form"), "--column", CONLLU_FIELDS)
    tag = column_index(columns.label or "upos", "--label_column", CONLLU_FIELDS)
    for rows in conllu_rows(lines):
        for line, fields in rows:
            if CONLLU_FIELDS[tag] == "upos" and fields[tag] == "_":
                raise LineError(line, "the UPOS tag is missing. Add it, or set --label_column.")
        yield _tagged(rows, word, tag)


def read_tagged_columns(lines: NumberedLines, columns: TaskColumns) -> Iterator[Example]:
    given = next(iter(columns.texts), "")
    for index, rows in enumerate(column_rows(lines, int(given) if given.isdecimal() else None)):
        line, first = rows[0]
        if len(first) < 2:
            raise LineError(line, "there is a word, but no tag. Put a tab between the two.")
        if rows := rows[1:] if index == 0 and COLUMNS_HEADER.fullmatch(" ".join(first)) else rows:
            names = [""] * len(first)
            tag = column_index(columns.label or str(len(first)), "--label_column", names)
            yield _tagged(rows, column_index(given or "1", "--column", names), tag)


def join_words(words: Iterable[tuple[Example, str | None]]) -> Iterator[Example]:
    """Join a table's one-word rows, each paired with its sentence's id, into sentences."""
    rows = ((word.line, [word.texts[0][0], word.label[0]], sentence) for word, sentence in words)
    return (_tagged(each, 0, 1) for each in sentence_rows(rows))


def sentence_rows(words: Iterable[tuple[int, list[str], str | None]]) -> Iterator[Rows]:
    """Group each word's (line, cells, sentence id) by sentence.

    The id may be given only in a sentence's first row. Without ids, an empty row ends a sentence.
    """
    rows: Rows = []
    current = None
    for line, cells, sentence in words:
        if rows and (line > rows[-1][0] + 1 if sentence is None else sentence not in ("", current)):
            yield rows
            rows = []
        rows.append((line, cells))
        current = sentence or current
    if rows:
        yield rows


def column_index(column: str, flag: str, names: Sequence[str]) -> int:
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
