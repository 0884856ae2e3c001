"""Writes safetensors a sentence at a time, as the library's writer needs them all in memory."""

import json
import math
from collections.abc import Iterable
from pathlib import Path

from .records import Record, escape_key

MAX_HEADER_BYTES = 100_000_000  # Readers reject a longer header.


def max_entry_bytes(key: str) -> int:
    return len(_header_entry(key, (9, 99_999, 9_999), 10**12)) + 1


def _header_entry(key: str, shape: tuple[int, ...], start: int) -> bytes:
    """Return the header's JSON entry for one tensor, whose data begin at byte `start`."""
    offsets = [start, start + 4 * math.prod(shape)]
    entry = {escape_key(key): {"dtype": "F32", "shape": shape, "data_offsets": offsets}}
    return json.dumps(entry, separators=(",", ":"), ensure_ascii=False)[1:-1].encode()


def write_safetensors(
    path: Path, shapes: Iterable[tuple[str, tuple[int, ...]]], records: Iterable[Record]
) -> None:
    """Write the records. `shapes` gives the key and shape of each, for the header."""
    with path.open("wb") as file:
        file.write(bytes(8) + b"{")  # The header's length is filled in below.
        start = 0
        for index, (key, shape) in enumerate(shapes):
            file.write(b"," * bool(index) + _header_entry(key, shape, start))
            start += 4 * math.prod(shape)
        file.write(b"}")
        file.write(b" " * (-file.tell() % 8))  # This aligns the data to 8 bytes.
        header_bytes = file.tell() - 8
        for _, vectors in records:
            file.write(vectors.astype("<f4", copy=False).ravel().data)
        file.seek(0)
        file.write(header_bytes.to_bytes(8, "little"))
