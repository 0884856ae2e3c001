"""Reading the rows of CSV and TSV files.

In CSV, quotes always enclose a cell. In TSV they do if pandas or a spreadsheet wrote the file, but
in most published sets they are text. So a TSV's quotes enclose only where `csv` would write them.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import chain, dropwhile, islice, tee
from typing import NamedTuple

from .columns import Columns
from .headers import HEADER_LINES, NumberedCells, find_header
from .records import HEAD, LineError, Row
from .text import NumberedLines

_SEPARATORS = "\t,;|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_MAX_CELL_CHARACTERS = 2**26
_MAX_TSV_CELL_LINES = 1000  # A quote that stays open for longer is text.


def split_line(line: str, default_separator: str = "\t") -> tuple[str, list[str]]:
    """Return the separator that a line has most of, and its cells."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    separator = max(default_separator, *_SEPARATORS, key=line.count)
    return separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def split_rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Split lines leniently, to see what shape they have."""
    if separator == "\t":
        return [line.split("\t") for line in lines]
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def read_delimited(
    lines: NumberedLines, columns: Columns, default_separator: str
) -> tuple[str, Iterator[Row]]:
    """Return the separator, and the rows below the header."""
    lines = dropwhile(lambda numbered: not numbered[1].strip(), lines)
    if not (head := list(islice(lines, HEAD))):
        return default_separator, iter(())
    top = {n: line[:100_000] for n, line in head[:HEADER_LINES] if line.strip()}
    split = {n: split_line(line, default_separator) for n, line in top.items()}
    if columns.are_numbered:
        split = _split_alike(top, default_separator)
    header = find_header([(n, cells) for n, (_, cells) in split.items()], columns)
    separator, width = split[header.line or min(split)][0], len(header.names)
    head = [numbered for numbered in head if numbered[0] > header.line]
    if width == 1 and separator == ",":
        # With one column, only the rows show that a European spreadsheet left their commas bare.
        texts = [line for _, line in head if line]
        commas, semicolons = (set(map(len, split_rows(texts, each))) for each in ",;")
        separator = ";" if len(commas) > 1 and semicolons == {1} else ","
    is_quoted: bool | None = True
    if separator == "\t" and '"' not in top.get(header.line, ""):
        is_quoted = _are_quotes_markup([line for _, line in head], width)
    return separator, header.rows(_rows(chain(head, lines), _Dialect(separator, width, is_quoted)))


def _split_alike(lines: dict[int, str], default: str) -> dict[int, tuple[str, list[str]]]:
    """Split by the separator that gives most rows one width, as there may be no header to ask."""
    texts = list(lines.values())

    def agreement(separator: str) -> float:
        widths = list(map(len, split_rows(texts, separator)))
        return max((widths.count(n) for n in widths if n > 1), default=0) / len(widths)

    best = max("\t;,|", key=agreement)  # A comma loses a tie, as text and numbers have them too.
    separator = best if agreement(best) > 0.5 else default
    # Only the first rows' numbers matter, which a cell of several lines does not shift.
    rows = split_rows(texts, separator)
    if separator == "\t" and _are_quotes_markup(texts, len(first := _first_row(texts))):
        rows = [first]
    return {number: (separator, cells) for number, cells in zip(lines, rows, strict=False)}


def _first_row(lines: Sequence[str]) -> list[str]:
    return next(csv.reader(lines, "excel-tab"))


class _Dialect(NamedTuple):
    separator: str
    width: int
    is_quoted: bool | None  # None means that the first lines do not tell.


def _rows(lines: NumberedLines, dialect: _Dialect) -> Iterator[NumberedCells]:
    (lines,) = tee(lines, 1)  # A copy of this looks ahead.
    for number, line in lines:
        cells = line.split("\t")
        if not line.strip() and (dialect.separator not in line or len(cells) != dialect.width):
            yield number, []
        elif dialect.is_quoted or len(cells) != dialect.width or _goes_on(line, lines, dialect):
            yield number, _strictly(number, line, lines, dialect.separator)
        else:
            yield number, list(map(_unquoted, cells))


def _strictly(number: int, line: str, rest: NumberedLines, separator: str) -> list[str]:
    """Parse the row that starts with `line`. A quoted cell may take more lines from `rest`."""
    lines = (f"{text}\n" for _, text in chain([(number, line)], rest))
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        problem = f"this row is not CSV ({error}). Close its quotes, and double those inside."
        raise LineError(number, problem) from error


def _goes_on(line: str, rest: NumberedLines, dialect: _Dialect) -> bool:
    """Whether a TSV line that has all its columns opens a cell that a later line closes."""
    if line.count('"') % 2 == 0:
        return False
    ahead = (text for _, text in islice(copy(rest), _MAX_TSV_CELL_LINES))
    if (taken := _written_row(chain([line], ahead), dialect.width)) is None:
        return False
    return _needs_quoting(taken, dialect.width) or (
        dialect.width == 1 and dialect.is_quoted is None
    )


def _are_quotes_markup(head: list[str], width: int) -> bool | None:
    lines, needs_quoting = iter(head), False
    for line in lines:
        if '"' in line:
            if (taken := _written_row(chain([line], lines), width)) is None:
                is_cut_off = len(head) >= HEAD - HEADER_LINES and next(lines, None) is None
                return (needs_quoting or None) if is_cut_off else False
            needs_quoting |= _needs_quoting(taken, width)
    return needs_quoting or None


def _needs_quoting(lines: list[str], width: int) -> bool:
    """Whether a row's lines have doubled quotes, or cannot be rows themselves."""
    return any('""' in line or (line and line.count("\t") + 1 != width) for line in lines)


def _written_row(lines: Iterator[str], width: int) -> list[str] | None:
    """Return the lines of the next row, if it is exactly as `csv` writes a row of that width."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield f"{line}\n"

    try:
        cells = next(csv.reader(take(), "excel-tab", strict=True))
    except csv.Error:
        return None
    csv.writer(written := io.StringIO(), "excel-tab").writerow(cells)
    return taken if len(cells) == width and written.getvalue()[:-2] == "\n".join(taken) else None


def _unquoted(cell: str) -> str:
    """Unquote a TSV cell only if its inner quotes are doubled, as spreadsheets write them."""
    match = _QUOTED.fullmatch(cell) if '""' in cell else None
    return match[1].replace('""', '"') if match else cell
