"""The key that each sentence's result is stored under: its number, or an id from its file."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...data.formats.columns import ColumnError, given_column
from ...data.formats.fasta import required_field
from ...data.formats.input_file import TABLES, InputFile
from ...data.formats.records import LineError, Record, Text, errors_with_filename, place
from ...model.errors import InputError


@dataclass
class KeyedTexts:
    """An iterable of each record's line, key and text."""

    file: InputFile
    id_column: str | None = None
    key_by: str | None = None  # "number", or a FASTA file's whole "header"

    @property
    def has_ids(self) -> bool:
        """Whether the keys are not numbers. The file must have been opened."""
        return self.key_by != "number" and (self.file.format == "fasta" or bool(self.id_column))

    def open(self) -> Iterator[tuple[int, str, Text]]:
        """Settle the file's format now, and return its texts to be read later."""
        lines, kind = self.file.open(), self.file.format
        hint = f"and {self.file.name} is read as {kind}. Leave it out, or set --input_format."
        if self.id_column and self.key_by:
            raise InputError("--id_column and --key_by each choose the keys. Give one.")
        if self.id_column and kind not in ("fasta", *TABLES):
            raise InputError(f"--id_column is for tables, JSON and FASTA, {hint}")
        if self.key_by == "header" and kind != "fasta":
            raise InputError(f"--key_by header is for FASTA, {hint}")
        return self._keyed(self.file.single_texts(lines))

    def _keyed(self, texts: Iterator[tuple[Record, Text]]) -> Iterator[tuple[int, str, Text]]:
        lines: dict[str, int] = {}
        with errors_with_filename(self.file.name):
            for index, (record, text) in enumerate(texts):
                if not self.has_ids:
                    yield record.line, str(index), text
                elif not record.is_filler or record.fields.get(self.id_column or ""):
                    if (key := self._id(record, index)) in lines:
                        problem = f"the id {key[:60]!r} is on {place(lines[key])} too."
                        raise LineError(record.line, f"{problem} {self._cure()}")
                    lines[key] = record.line
                    yield record.line, key, text

    def _id(self, record: Record, index: int) -> str:
        if self.key_by == "header":
            return record.fields["header"] or str(index)
        if self.id_column is None:
            if not record.fields["id"]:
                raise LineError(record.line, f"this header has no id. {self._cure()}")
            return record.fields["id"]
        if self.file.format == "fasta":
            return required_field(record, self.id_column, "--id_column")
        try:
            key = record.fields[given_column(list(record.fields), self.id_column, "--id_column")]
        except ColumnError as error:
            raise LineError(record.line, str(error)) from error
        key = key[0] if record.word_lines else key
        if type(key) not in (str, int) or key == "":
            problem = f"{self.id_column} must be a whole number or a name. Mend it."
            raise LineError(record.line, problem)
        return str(key)

    def _cure(self) -> str:
        if self.id_column:
            return "Rename one, or leave out --id_column."
        flags = "--key_by number" + " or --key_by header" * (self.key_by is None)
        return f"Pass {flags}, or mend it."
