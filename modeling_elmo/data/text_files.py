"""Lines from a user's text file, compressed or not."""

import glob
import importlib.util
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

from ..core.errors import InputError


def check_readable(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give one text file.")
    if path.suffix == ".zst" and importlib.util.find_spec("zstandard") is None:
        raise InputError(
            f'{path} needs the zstd extra. In a clone of modeling_elmo: pip install ".[zstd]"'
        )


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number from 1. The file is streamed, never copied."""
    from datasets import IterableDataset  # slow to import, and embedding never needs it

    check_readable(path)
    # Latin-1 passes the bytes through, so that an error below can name its line.
    lines = IterableDataset.from_text(glob.escape(str(path.absolute())), encoding="latin-1")
    number = 0
    try:
        for batch in lines.iter(batch_size=4096):
            for raw in batch["text"]:
                number += 1
                if (line := _decode(raw.encode("latin-1"), path, number)).strip():
                    yield number, line
    except (OSError, EOFError, BadZipFile, lzma.LZMAError, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Check that it is whole and that its name ends as "
            "its compression requires."
        ) from error


def _decode(raw: bytes, path: Path, number: int) -> str:
    try:
        line = raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        line = None
    if line is None or "\0" in line:
        raise InputError(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
    return line
