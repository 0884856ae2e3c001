"""safetensors, a tensor a sentence. The library's own writer needs them all in memory at once."""

import json
import math
from collections.abc import Iterable
from pathlib import Path

from .records import Record, escape_key

MAX_HEADER_BYTES = 100_000_000  # readers refuse a longer one


def most_header_bytes(key: str) -> int:
    return len(_header_item(key, (9, 99_999, 9_999), 10**12)) + 1


def _header_item(key: str, shape: tuple[int, ...], start: int) -> bytes:
    """One tensor's part of the header. Its data lie from byte `start`."""
    offsets = [start, start + 4 * math.prod(shape)]
    item = {escape_key(key): {"dtype": "F32", "shape": shape, "data_offsets": offsets}}
    return json.dumps(item, separators=(",", ":"), ensure_ascii=False)[1:-1].encode()


def write_safetensors(
    path: Path, shapes: Iterable[tuple[str, tuple[int, ...]]], records: Iterable[Record]
) -> None:
    """`shapes` has the key and the shape of each of the `records`."""
    with path.open("wb") as file:
        file.write(bytes(8) + b"{")  # the header's length is filled in below
        start = 0
        for index, (key, shape) in enumerate(shapes):
            file.write(b"," * bool(index) + _header_item(key, shape, start))
            start += 4 * math.prod(shape)
        file.write(b"}")
        file.write(b" " * (-file.tell() % 8))  # so that the data are aligned
        header_bytes = file.tell() - 8
        for _, vectors in records:
            file.write(vectors.astype("<f4", copy=False).ravel().data)
        file.seek(0)
        file.write(header_bytes.to_bytes(8, "little"))
