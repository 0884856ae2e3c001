"""Where a corpus comes from: files, globs and folders, or a name that `datasets` knows."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from ...model.errors import InputError
from ..formats import tables
from ..formats.json_lines import json_values
from ..formats.sentence_files import TABLES, SentenceFile
from ..formats.sentences import LineError
from ..formats.tables import ColumnError, Text
from ..formats.text import all_lines, check_readable

_MAX_FILES_IN_NAME = 3


def find_files(patterns: Sequence[str | Path], without: Sequence[Path] = ()) -> list[Path]:
    """List each matching file once. Folders and globs skip hidden files and those in `without`."""
    left_out = {path.resolve() for path in without}
    found: dict[Path, Path] = {}
    for pattern in map(Path, patterns):
        paths = [pattern]
        if pattern.is_dir() or (not pattern.exists() and glob.has_magic(str(pattern))):
            paths = [
                path
                for path in _expand(pattern)
                if not left_out.intersection([path.resolve(), *path.resolve().parents])
            ]
            if not paths:
                raise InputError(f"{pattern} has no file to read. Check the path.")
        for path in paths:
            check_readable(path)
            found.setdefault(path.resolve(), path)
    return list(found.values())


def _expand(pattern: Path) -> list[Path]:
    matches = [str(pattern)] if pattern.exists() else glob.glob(str(pattern), recursive=True)
    below = (glob.glob(f"{glob.escape(match)}/**", recursive=True) for match in matches)
    return sorted(path for path in map(Path, set(matches).union(*below)) if path.is_file())


def _file_stats(paths: Sequence[Path]) -> list[tuple[int, int, int]]:
    return [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths)]


@dataclass(frozen=True)
class Files:
    paths: Sequence[Path]
    format: str | None = None  # By default, each file's extension decides.
    columns: Sequence[str] = ()
    allow_missing_columns: bool = (
        False  # If true, `columns` may be meant for the run's other files.
    )

    @property
    def name(self) -> str:
        """Return a name for the model card, which lists file names without their folders."""
        more = len(self.paths) - _MAX_FILES_IN_NAME
        names = ", ".join(path.name for path in self.paths[:_MAX_FILES_IN_NAME])
        return f"{names} and {more:,} more" if more > 0 else names

    @property
    def holds_proteins(self) -> bool:
        return all(self._format_of(path) == "fasta" for path in self.paths)

    @property
    def has_tables(self) -> bool:
        return any(self._format_of(path) in (*TABLES, "jsonl") for path in self.paths)

    def address(self) -> object:
        return [[str(path.resolve()) for path in self.paths], self.format, self.columns]

    def version(self) -> object:
        """Return a value that changes whenever the text may have, or None if a path is a pipe."""
        return _file_stats(self.paths) if all(path.is_file() for path in self.paths) else None

    def texts(self) -> Iterator[Text]:
        """Stream the texts through `datasets`, using this package's parsers.

        The loaders of `datasets` decode compressed files by the locale, and cannot name a bad line.
        """
        from datasets import IterableDataset  # It is slow to import, and embedding never uses it.

        return (row["text"] for row in IterableDataset.from_generator(self._rows))

    def _rows(self) -> Iterator[dict[str, Text]]:
        hint = " If it is not meant to be read, move it or use a glob." * (len(self.paths) > 1)
        for path in self.paths:
            try:
                yield from ({"text": text} for text in self._read(path))
            except LineError as error:
                raise InputError(f"{path}, {error}{hint}") from error
            except InputError as error:
                raise InputError(f"{error}{hint}") from error

    def _format_of(self, path: Path) -> str:
        return str(SentenceFile(path, self.format).format)

    def _read(self, path: Path) -> Iterator[Text]:
        kind = self._format_of(path)
        may_be_table = kind == "text" and self.format is None and path.is_file()
        if may_be_table and tables.has_header(all_lines(path), self.columns):
            kind = "tsv"
        if kind in TABLES:
            return (text for _, row in SentenceFile(path, kind).rows(self.columns) for text in row)
        if kind == "jsonl":
            return self._read_json_lines(path)
        is_numbered = kind == "conll" and len(self.columns) == 1 and self.columns[0].isdecimal()
        if self.columns and not (is_numbered or self.allow_missing_columns):
            raise InputError(
                f"{path} is read as {kind}, and has no column {self.columns[-1]!r}. Leave out "
                "--column, or set --input_format."
            )
        file = SentenceFile(path, self.format, self.columns[0] if is_numbered else None)
        return (sentence.content for sentence in file.without_checking_ids())

    def _read_json_lines(self, path: Path) -> Iterator[Text]:
        for number, value in json_values(all_lines(path)):
            try:
                if isinstance(value, dict):
                    yield from tables.texts_of(value, self.columns)
                else:
                    yield tables.as_text(value, "this")
            except ColumnError as error:
                raise LineError(number, str(error)) from error


@dataclass(frozen=True)
class NamedDataset:
    """A corpus given by the arguments of `datasets.load_dataset` and the columns to read."""

    path: str
    split: str
    config_name: str | None = None
    revision: str | None = None
    data_dir: str | None = None
    streaming: bool = False
    columns: Sequence[str] = ()

    holds_proteins = False

    @property
    def name(self) -> str:
        shown = Path(self.path).resolve().name if Path(self.path).exists() else self.path
        return " ".join(filter(None, [shown, self.config_name, self.data_dir, f"({self.split})"]))

    def address(self) -> object:
        where = str(Path(self.path).resolve()) if Path(self.path).exists() else self.path
        return [where, self.split, self.config_name, self.revision, self.data_dir, self.columns]

    def version(self) -> object:
        """Return the files' sizes and times. A Hub dataset is constant, so runs resume offline."""
        return _file_stats(_expand(Path(self.path))) if Path(self.path).exists() else []

    def __str__(self) -> str:
        return self.name

    @property
    def features(self) -> Any:
        return self._dataset.features

    def texts(self) -> Iterator[Text]:
        for number, record in enumerate(self.rows(), start=1):
            try:
                yield from tables.texts_of(record, self.columns)
            except ColumnError as error:
                raise InputError(f"{self.name}, row {number}: {error}") from error

    def rows(self) -> Iterator[dict[str, Any]]:
        try:
            yield from self._dataset
        except Exception as error:  # The Hub, the network and each format raise different types.
            cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
            raise InputError(
                f"The dataset {self.name} cannot be read ({cause}). Check its name and split and "
                "the network, or give --train_file."
            ) from error

    @cached_property
    def _dataset(self) -> Any:
        from datasets import load_dataset, load_from_disk

        if Path(self.path, "state.json").exists():  # `save_to_disk` wrote a single split.
            if self.split != "train":
                raise ValueError("it has no splits")
            return load_from_disk(self.path)
        return load_dataset(
            self.path,
            self.config_name,
            split=self.split,
            revision=self.revision,
            data_dir=self.data_dir,
            streaming=self.streaming,
        )


class Source(Protocol):
    """Text to prepare a corpus from."""

    @property
    def name(self) -> str: ...

    def address(self) -> object: ...

    def version(self) -> object: ...

    def texts(self) -> Iterator[Text]: ...
