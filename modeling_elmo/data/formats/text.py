"""Lines from a user's text file or standard input, compressed or not."""

import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import fsspec

from ...model.errors import InputError, require_extra

NumberedLines = Iterator[tuple[int, str]]  # counted from 1, without the line's end

STANDARD_INPUT = "standard input"
_BAD_BYTE = re.compile("[\udc80-\udcff]")  # what "surrogateescape" lets through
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
    """Each line of text that is not blank."""
    return ((number, line) for number, line in all_lines(path) if line.strip())


def all_lines(path: Path | None) -> NumberedLines:
    """Each line of text, from the file or else from standard input."""
    for number, line in exact_lines(path):
        if "\0" in line:  # UTF-16 is full of these
            raise _not_text(path, number)
        # Files that were joined end to end have a byte order mark at each seam.
        yield number, line.lstrip("\ufeff")


def exact_lines(path: Path | None) -> NumberedLines:
    """Each line with all its code points, for a model's vocabulary, which may list any of them."""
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
    except Exception as error:  # each compression library has errors of its own
        raise InputError(
            f"{path or STANDARD_INPUT} cannot be read ({error}). Check its permissions, that it is "
            "whole, and that its ending names its compression."
        ) from error


def _open(path: Path | None) -> tuple[IO[bytes], str | None]:
    if path is not None:
        return path.open("rb"), fsspec.utils.infer_compression(path.name)
    # A pipe has no name to tell its compression by.
    raw = io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False))
    opening = raw.peek()
    compression = next((name for s, name in _SIGNATURES.items() if opening.startswith(s)), None)
    if compression == "zstd":
        require_extra("zstd", "zstandard", STANDARD_INPUT)
    return raw, compression
