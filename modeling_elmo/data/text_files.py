"""Lines from a user's text file, compressed or not."""

import importlib.util
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import fsspec

from ..core.errors import InputError

if TYPE_CHECKING:
    from datasets import IterableDataset

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, or a byte that "surrogateescape" let through


def check_readable(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give one text file.")
    if {".zip", ".tar", ".tgz"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        raise InputError(f"{path} is an archive. Unpack it, and give one text file.")
    if path.suffix.lower() == ".zst" and importlib.util.find_spec("zstandard") is None:
        raise InputError(
            f'{path} needs the zstd extra. In a clone of modeling_elmo: pip install ".[zstd]"'
        )


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number from 1."""
    check_readable(path)
    for number, line in enumerate(_all_lines(path), start=1):
        if _NOT_TEXT.search(line):
            raise InputError(
                f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8."
            )
        # Files that were joined end to end have a byte order mark at each seam.
        if (text := line.lstrip("\ufeff").rstrip("\n")).strip():
            yield number, text


def text_dataset(path: Path) -> "IterableDataset":
    """The same lines as a streamed dataset with a `text` column. Nothing is copied to a cache.

    The "text" loader of `datasets` would not do: it decodes compressed files by the locale, and
    cannot name the line of a bad byte.
    """
    from datasets import IterableDataset  # slow to import, and embedding never needs it

    return IterableDataset.from_generator(_rows, gen_kwargs={"path": path})


def _rows(path: Path) -> Iterator[dict[str, str]]:
    return ({"text": text} for _, text in read_lines(path))


def _all_lines(path: Path) -> Iterator[str]:
    decompress = fsspec.compression.compr[fsspec.utils.infer_compression(path.name)]
    try:
        with (
            path.open("rb") as raw,
            io.TextIOWrapper(decompress(raw, mode="rb"), "utf-8", "surrogateescape") as lines,
        ):
            yield from lines
    except Exception as error:  # each compression library has errors of its own
        raise InputError(
            f"{path} cannot be read ({error}). Check its permissions, that it is whole, and that "
            "its ending names its compression."
        ) from error
