"""Text in named columns: CSV, TSV, Parquet, JSON objects and the rows of a dataset."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

from ...model.errors import InputError
from .sentences import LineError
from .text import NumberedLines

Text = str | list[str]  # raw text, or a list of words
Row = tuple[int, list[Text]]  # the line number (in Parquet, the row number from 1) and the texts
Selector = Sequence[str] | Callable[[list[str]], list[str]]  # names, or a function to pick them

_DEFAULT_COLUMNS = (
    ("text",),
    ("sentence",),
    ("tokens",),
    ("words",),
    ("sequence",),
    ("sentence1", "sentence2"),
    ("#1 string", "#2 string"),
)
_HEADER_LINES = 20  # This many lines are searched, as a title may stand above the header.
_SEPARATORS = "\t,;|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_MAX_CELL_CHARACTERS = 2**26


class ColumnError(Exception):
    """A problem with the columns, and how to fix it. The caller adds the file and the line."""


def choose_columns(names: Iterable[str], wanted: Selector) -> list[str]:
    """Return the `wanted` columns as `names` spells them, or else the default text columns."""
    names = list(names)
    if callable(wanted):
        return wanted(names)
    spellings = {**{name.strip().lower(): name for name in names}, **{name: name for name in names}}
    found = [
        [spellings.get(name) or spellings[name.lower()] for name in columns]
        for columns in ([wanted] if wanted else _DEFAULT_COLUMNS)
        if all(name in spellings or name.lower() in spellings for name in columns)
    ]
    if len(found) > 1:
        raise ColumnError(f"it has both {found[0][0]} and {found[1][0]}. Choose with --column.")
    if not found:
        what = f"the column {' and '.join(map(repr, wanted))}" if wanted else "the text's column"
        listed = ", ".join(repr(name[:30]) for name in names[:12])
        raise ColumnError(f"{what} is not among {listed}. Name it with --column, or add a header.")
    if duplicates := [name for name in found[0] if names.count(name) > 1]:
        raise ColumnError(f"two columns are called {duplicates[0]!r}. Rename one.")
    return found[0]


def texts_of(record: Mapping[str, Any], wanted: Sequence[str]) -> list[Text]:
    """Return a record's texts. A nested field is named with a dot, as in `translation.en`."""
    flat = {}
    for name, value in record.items():
        if isinstance(value, Mapping):
            flat.update({f"{name}.{inner}": part for inner, part in value.items()})
        else:
            flat[name] = value
    columns = wanted if wanted and flat.keys() >= set(wanted) else choose_columns(flat, wanted)
    return ["" if flat[name] is None else as_text(flat[name], name) for name in columns]


def as_text(value: object, what: str) -> Text:
    if isinstance(value, str) or (
        isinstance(value, list) and all(isinstance(word, str) for word in value)
    ):
        return value
    if isinstance(value, list) and any(isinstance(part, Mapping) for part in value):
        raise ColumnError(f"{what} is a list of records. Save the file with one on each line.")
    raise ColumnError(f"{what} is not a string or a list of strings. Mend it, or set --column.")


def read_parquet(path: Path, wanted: Sequence[str]) -> Iterator[Row]:
    return ((number, texts) for number, texts, _ in parquet_rows(path, wanted, False))


def parquet_rows(
    path: Path, wanted: Selector, all_columns: bool
) -> Iterator[tuple[int, list[Text], dict[str, Any]]]:
    """Yield each row's number from 1, its texts, and its record."""
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            names = file.schema_arrow.empty_table().flatten().column_names
            columns = choose_columns(names, wanted)
            batches = file.iter_batches(1024, columns=None if all_columns else columns)
            records = chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, record in enumerate(records, start=1):
                yield number, texts_of(record, columns), record
    except ColumnError as error:
        raise InputError(f"{path}: {error}") from error
    except (ArrowException, OSError, UnicodeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read ({cause}). Give a whole Parquet file.") from error


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]
    columns: list[str]  # the names of the columns to read
    is_quoted: bool


def has_header(lines: NumberedLines, wanted: Sequence[str]) -> bool:
    """Return whether the lines are a table, for files such as MRPC's that are named .txt."""
    head = list(islice(lines, _HEADER_LINES))
    try:
        header = _find_header(head, wanted, "\t")
        if wanted or header.separator == "\t":
            return bool(wanted) or len(header.names) > 1
        # Prose has commas too, but not as many in every line.
        return len(list(read_table(iter(head), wanted, "\t"))) > 2
    except LineError:
        return False


def read_table(lines: NumberedLines, wanted: Selector, default_separator: str) -> Iterator[Row]:
    """Yield the wanted cells of CSV or TSV rows."""
    for number, header, cells in table_rows(lines, wanted, default_separator):
        yield number, [cells[header.names.index(column)] for column in header.columns]


def table_rows(
    lines: NumberedLines, wanted: Selector, default_separator: str
) -> Iterator[tuple[int, Header, list[str]]]:
    """Yield whole rows. The header is the first line with the columns, in any separator."""
    lines = dropwhile(lambda numbered: not numbered[1].strip(), lines)
    if not (head := list(islice(lines, _HEADER_LINES))):
        return
    header = _find_header(head, wanted, default_separator)
    width = len(header.names)
    below = chain((numbered for numbered in head if numbered[0] > header.line), lines)
    for number, line in below:
        cells = _cells(number, line, below, header)
        # Concatenated files repeat the header.
        if cells == header.names or not any(map(str.strip, cells)):
            continue
        if len(cells) < width or any(cells[width:]):
            raise LineError(
                number,
                f"this row has {len(cells)} columns, but the header has {width}. Mend it, or put "
                "its text in quotes.",
            )
        yield number, header, cells[:width]


def _find_header(head: list[tuple[int, str]], wanted: Selector, default_separator: str) -> Header:
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    best_error, most_columns = LineError(1, "there is no header. Add one."), 0
    for number, line in head:
        if not line.strip():
            continue
        line = line[:100_000]
        separator = max(default_separator, *_SEPARATORS, key=line.count)
        names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        try:
            return Header(number, separator, names, choose_columns(names, wanted), '"' in line)
        except ColumnError as error:
            if most_columns < 2 and len(names) > most_columns:  # Report the first likely header.
                best_error, most_columns = LineError(number, str(error)), len(names)
    raise best_error


def _cells(number: int, line: str, rest: NumberedLines, header: Header) -> list[str]:
    """Parse the row that starts with `line`. A quoted cell may take more lines from `rest`."""
    if header.separator == "\t" and not header.is_quoted:
        cells = line.split("\t")
        if len(cells) == len(header.names):
            return list(map(_unquoted, cells))
    lines = (f"{text}\n" for _, text in chain([(number, line)], rest))
    try:
        return next(
            csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        )
    except csv.Error as error:
        problem = f"this row is not CSV ({error}). Close its quotes, and double those inside."
        raise LineError(number, problem) from error


def _unquoted(cell: str) -> str:
    """Unquote a TSV cell only if its inner quotes are doubled, as spreadsheets write them."""
    match = _QUOTED.fullmatch(cell) if '""' in cell else None
    return match[1].replace('""', '"') if match else cell
