"""Reading sentences from a file in any supported format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from ...model.errors import InputError
from .conll import read_columns, read_conllu
from .fasta import read_fasta
from .json_lines import read_json_lines
from .sentences import LineError, Sentence, errors_with_filename
from .tables import Row, read_parquet, read_table
from .text import STANDARD_INPUT, NumberedLines, all_lines, check_readable

_EXTENSIONS = {
    "text": (),
    "conllu": (".conllu",),
    "conll": (".conll", ".conll03", ".conll2003", ".iob", ".iob2", ".bio"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "fasta": (".fasta", ".fa", ".faa", ".fas", ".fsa", ".pep"),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet",),
}
TABLES = ("csv", "tsv", "parquet")
FORMATS = tuple(_EXTENSIONS)
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def format_of(path: Path | None) -> str:
    """Return the format that the ending names, such as "csv" for "A.CSV.gz", or else "text"."""
    extensions = [extension.lower() for extension in reversed(path.suffixes if path else [])]
    extension = next((extension for extension in extensions if extension not in _COMPRESSED), "")
    return next((kind for kind in FORMATS if extension in _EXTENSIONS[kind]), "text")


@dataclass
class SentenceFile:
    """An iterable of a file's sentences. Each iteration reads the file again."""

    path: Path | None  # None means standard input.
    format: str | None = None  # By default the extension decides, and an unknown one means text.
    column: str | None = None  # a number for CoNLL columns, or else a name
    id_column: str | None = None

    def __post_init__(self) -> None:
        self._format_is_guessed = self.format is None
        if self.format is None:
            self.format = format_of(self.path)
        hint = f"and {self.name} is read as {self.format}. Leave it out, or set --input_format."
        if self.id_column is not None and self.format not in ("jsonl", "fasta"):
            raise InputError(f"--id_column is for JSON lines and FASTA, {hint}")
        if self.column is not None and self.format not in ("conll", "jsonl", *TABLES):
            raise InputError(f"--column is for CoNLL columns, JSON lines and tables, {hint}")
        if self.format == "conll" and not re.fullmatch("[1-9][0-9]*", self.column or "1"):
            raise InputError(f"--column is {self.column!r}, but must be a number from 1.")

    @property
    def name(self) -> str:
        return str(self.path or STANDARD_INPUT)

    @property
    def has_ids(self) -> bool:
        return self.format == "fasta" or self.id_column is not None

    @property
    def can_reread(self) -> bool:
        return self.path is not None and not (self.path.is_fifo() or self.path.is_char_device())

    def __iter__(self) -> Iterator[Sentence]:
        id_lines: dict[str, int] = {}
        for sentence in self.without_checking_ids():
            if sentence.id is not None:
                if sentence.id in id_lines:
                    raise InputError(
                        f"{self.name}, line {sentence.line}: the id {sentence.id!r} is on line "
                        f"{id_lines[sentence.id]} too. Rename or remove one."
                    )
                id_lines[sentence.id] = sentence.line
            yield sentence

    def without_checking_ids(self) -> Iterator[Sentence]:
        """Yield the sentences in constant memory, by skipping the check for duplicate ids."""
        with errors_with_filename(self.name):
            yield from self._parse(all_lines(self.path))

    def rows(self, columns: Sequence[str]) -> Iterator[Row]:
        """Yield each row's number and its texts in `columns`. The file must be a table."""
        if self.format != "parquet":
            return read_table(all_lines(self.path), columns, "," if self.format == "csv" else "\t")
        if self.path is None:
            raise InputError("Parquet cannot be read from standard input. Give its file.")
        check_readable(self.path)
        return read_parquet(self.path, columns)

    def _parse(self, lines: NumberedLines) -> Iterator[Sentence]:
        if self.format in TABLES:
            return map(_one_sentence, self.rows([self.column] if self.column else []))
        match self.format:
            case "conllu":
                return read_conllu(lines)
            case "conll":
                return read_columns(lines, None if self.column is None else int(self.column))
            case "jsonl":
                return read_json_lines(lines, self.column, self.id_column)
            case "fasta":
                return read_fasta(lines, self.id_column)
        if self._format_is_guessed:
            first_lines = list(islice(lines, 20))
            if other := detect_format([line for _, line in first_lines if line.strip()]):
                problem = f"this looks like {other}, not a sentence a line."
                raise LineError(1, f"{problem} Pass --input_format {other}, or else text.")
            lines = chain(first_lines, lines)
        # Blank lines are kept, so that sentences and lines are numbered alike.
        return (Sentence(number, line.strip()) for number, line in lines)


def _one_sentence(row: Row) -> Sentence:
    line, texts = row
    if len(texts) > 1:
        raise LineError(line, "each row has a pair of texts. Choose one with --column.")
    return Sentence(line, texts[0])


def detect_format(lines: list[str]) -> str | None:
    """Return the format that the lines clearly have, as reading them as text would never fail."""
    text = "\n".join(line.strip() for line in lines)
    if re.match(r">\S.*\n[A-Za-z*-]{10,}(\n|$)", text):
        return "fasta"
    if re.search(r"^1(\t[^\t\n]+){9}$", text, re.MULTILINE):
        return "conllu"
    if re.match(r'\{\s*".*\}(\n|$)', text):
        return "jsonl"
    rows = text.split("\n")
    is_table = len(rows) > 4 and " " not in text and len({row.count("\t") for row in rows}) == 1
    return "conll" if text.startswith("-DOCSTART-") or (is_table and "\t" in text) else None
