"""Files with a word on each line and a blank line after each sentence."""

import re
from collections.abc import Iterator
from itertools import groupby

from .sentences import LineError, Sentence
from .text import NumberedLines

_CONLLU_COLUMNS = 10
_CONLLU_ID = re.compile(r"[0-9]+([-.][0-9]+)?")
# Tweets have the word "#" and hashtags, so only these forms are comments in a file of columns.
_COMMENT = re.compile(r"# [^\t=]+ =( |$)|# (id|newdoc|newpar)\b|#(begin|end) document")

Rows = list[tuple[int, list[str]]]  # one sentence: each word's line number and fields


def read_conllu(lines: NumberedLines) -> Iterator[Sentence]:
    return (_sentence(rows, 2) for rows in conllu_rows(lines))


def read_columns(lines: NumberedLines, column: int | None) -> Iterator[Sentence]:
    """Read words from `column`, counted from 1. The default is 1, unless that numbers the words."""
    return (_sentence(rows, column or 1) for rows in column_rows(lines, column))


def _sentence(rows: Rows, column: int) -> Sentence:
    return Sentence(rows[0][0], [fields[column - 1] for _, fields in rows])


def conllu_rows(lines: NumberedLines) -> Iterator[Rows]:
    """Yield the rows of each sentence, leaving out multiword ranges and empty nodes."""
    rows: Rows = []
    for number, line in lines:
        if not line.strip() or line.startswith("#"):
            continue
        fields = line.strip().split("\t")
        if len(fields) != _CONLLU_COLUMNS or not _CONLLU_ID.fullmatch(fields[0]):
            raise LineError(
                number,
                f"a CoNLL-U row has a number and {_CONLLU_COLUMNS - 1} more fields, with tabs "
                "between them. Mend it, or read the file with --input_format conll.",
            )
        if not fields[0].isdecimal():
            continue
        # The numbers say where a sentence starts, even if blank lines were lost or added.
        if fields[0] == "1":
            if rows:
                yield rows
            rows = []
        if fields[0] != str(len(rows) + 1):
            raise LineError(number, f"word {len(rows) + 1} should come next. Mend the numbering.")
        rows.append((number, fields))
    if rows:
        yield rows


def column_rows(lines: NumberedLines, column: int | None) -> Iterator[Rows]:
    width = None
    for is_sentence, group in groupby(lines, key=lambda numbered: bool(numbered[1].strip())):
        rows = [(n, _fields(line)) for n, line in group if is_sentence and not _is_heading(line)]
        if not rows:
            continue
        if width is None:
            width, first_line = len(rows[0][1]), rows[0][0]
            _check_column(rows, column, width)
        for number, fields in rows:
            if len(fields) != width:
                raise LineError(
                    number,
                    f"this row has {len(fields)} columns, but line {first_line} has {width}. Mend "
                    "or remove the odd one.",
                )
        yield rows


def _is_heading(line: str) -> bool:
    return line.startswith("-DOCSTART-") or bool(_COMMENT.match(line))


def _fields(line: str) -> list[str]:
    # Split only at tabs or else spaces: a word may be a no-break space, or hold spaces in a TSV.
    line = line.rstrip(" \t")
    return line.split("\t") if "\t" in line else re.split(" +", line.lstrip(" "))


def _check_column(rows: Rows, column: int | None, width: int) -> None:
    number, first = rows[0][0], [fields[0] for _, fields in rows]
    if column is not None and column > width:
        raise LineError(number, f"there are only {width} columns. Lower --column.")
    counts = [[str(n) for n in range(start, start + len(rows))] for start in (0, 1)]
    if column is None and width > 1 and first in counts:
        raise LineError(
            number, "the first column seems to number the words. Name theirs, as in --column 2."
        )
