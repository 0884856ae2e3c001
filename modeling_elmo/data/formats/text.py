"""Lines from a user's text file or standard input, compressed or not."""

import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import fsspec

from ...model.errors import InputError, require_extra

NumberedLines = Iterator[tuple[int, str]]  # line numbers from 1, and text without the newline

STANDARD_INPUT = "standard input"
_BAD_BYTE = re.compile("[\udc80-\udcff]")  # "surrogateescape" decodes invalid bytes to these.
_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"BZh91AY": "bz2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}


def check_readable(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give one text file.")
    if {".zip", ".tar", ".tgz"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        raise InputError(f"{path} is an archive. Unpack it, and give one text file.")
    if path.suffix.lower() == ".zst":
        require_extra("zstd", "zstandard", str(path))


def read_lines(path: Path) -> NumberedLines:
    """Yield each line that is not blank, with its number."""
    return ((number, line) for number, line in all_lines(path) if line.strip())


def all_lines(path: Path | None) -> NumberedLines:
    """Yield each line with its number, from the file or, if `path` is None, standard input."""
    for number, line in exact_lines(path):
        if "\0" in line:  # UTF-16 text is full of null bytes.
            raise _not_text(path, number)
        # Concatenated files can have a byte order mark at the start of each part.
        yield number, line.lstrip("\ufeff")


def exact_lines(path: Path | None) -> NumberedLines:
    """Yield numbered lines with every code point kept, since a vocabulary may list any of them."""
    if path is not None:
        check_readable(path)
    for number, line in enumerate(_decoded(path), start=1):
        if _BAD_BYTE.search(line):
            raise _not_text(path, number)
        yield number, line.rstrip("\n")


def _not_text(path: Path | None, number: int) -> InputError:
    return InputError(
        f"{path or STANDARD_INPUT}, line {number}: this is not UTF-8 text. Save the file as UTF-8."
    )


def _decoded(path: Path | None) -> Iterator[str]:
    try:
        raw, compression = _open(path)
        decompress = fsspec.compression.compr[compression]
        with raw, io.TextIOWrapper(decompress(raw, mode="rb"), "utf-8-sig", "surrogateescape") as f:
            yield from f
    except InputError:
        raise
    except Exception as error:  # Each compression library raises its own types.
        raise InputError(
            f"{path or STANDARD_INPUT} cannot be read ({error}). Check its permissions, that it is "
            "whole, and that its ending names its compression."
        ) from error


def _open(path: Path | None) -> tuple[IO[bytes], str | None]:
    if path is not None:
        return path.open("rb"), fsspec.utils.infer_compression(path.name)
    # A pipe has no file extension, so its first bytes have to identify the compression.
    raw = io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False))
    head = raw.peek()
    compression = next((name for s, name in _SIGNATURES.items() if head.startswith(s)), None)
    if compression == "zstd":
        require_extra("zstd", "zstandard", STANDARD_INPUT)
    return raw, compression
