"""What an embedding file holds for one sentence, and its name there."""

import re
from typing import NamedTuple

from ..batches import Vectors


class Entry(NamedTuple):
    key: str
    text: str
    words: list[str]


Record = tuple[Entry, Vectors]

# A slash would make an HDF5 group, and "." is the file's root. safetensors keeps one name too.
_UNSAFE = re.compile(r"[/\0\ud800-\udfff]|%(?=[0-9A-Fa-f]{2})|\A\.\Z|\A_(?=_metadata__\Z)")


def escape_key(key: str) -> str:
    """Changes as little as it can. `urllib.parse.unquote` undoes it."""
    return _UNSAFE.sub(
        lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode("utf-8", "surrogatepass")),
        key,
    )
