"""Finds the header of a CSV file or a spreadsheet. It may be below a title, or be absent."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .columns import ColumnError, Columns, is_id, plain
from .records import LineError, Row

HEADER_LINES = 20  # This many lines are searched.
NumberedCells = tuple[int, list[str]]


class Header(NamedTuple):
    line: int  # It is 0 if there is none, and then the names are the columns' numbers.
    names: list[str]

    def rows(self, below: Iterable[NumberedCells]) -> Iterator[Row]:
        names, width = _distinct(self.names), len(self.names)
        for number, cells in below:
            if cells and not any(map(str.strip, cells)):
                cells = [""] * width
            if cells and (len(cells) < width or any(cells[width:])):
                raise LineError(
                    number,
                    f"this row has {len(cells)} columns, but the first has {width}. Mend it, or "
                    "put its text in quotes.",
                )
            yield number, dict(zip(names, cells, strict=False))


def find_header(head: Sequence[NumberedCells], columns: Columns) -> Header:
    """Return the first of the rows that has the wanted columns. None of `head` is blank."""
    if columns.are_numbered:
        return _header_if_any(head, columns)
    best_error, most_columns = LineError(1, "there is no header. Add one."), 0
    for (number, names), (_, following) in zip(head, [*head[1:], (0, [])], strict=True):
        if _is_title(names) and columns.is_clearly_header(following):
            continue
        try:
            columns.pick(names)
            return Header(number, names)
        except ColumnError as error:
            if most_columns < 2 and len(names) > most_columns:  # Report the first likely header.
                best_error, most_columns = LineError(number, str(error)), len(names)
    raise best_error


def _header_if_any(head: Sequence[NumberedCells], columns: Columns) -> Header:
    """Numbered columns need no header, but one that is there must not become an example."""
    number, first = next((row for row in head if not _is_title(row[1])), head[0])
    counting = [str(n) for n in range(len(first))]  # pandas names columns so, after any index.
    is_named = any(int(name) > len(first) and name in first for name in columns.texts)
    has_names = any(is_id(name) or plain(name) in ("label", "labels") for name in first)
    if (
        is_named
        or has_names
        or columns.names_a_text(first)
        or first in (counting, ["", *counting[:-1]])
    ):
        return Header(number, first)
    return Header(0, [str(n + 1) for n in range(len(first))])


def _is_title(cells: Sequence[str]) -> bool:
    return sum(bool(cell.strip()) for cell in cells) == 1


def _distinct(names: Iterable[str]) -> list[str]:
    """Tell columns of one name apart, such as those that have none."""
    found: dict[str, None] = {}
    for number, name in enumerate(names):
        found[f"{name}_{number + 1}" if name in found else name] = None
    return list(found)
