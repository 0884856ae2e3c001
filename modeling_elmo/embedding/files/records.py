"""Defines what an embedding file holds for one sentence, and the key it is stored under."""

import re
from typing import NamedTuple

from ..batches import Vectors


class Entry(NamedTuple):
    key: str
    text: str
    words: list[str]


Record = tuple[Entry, Vectors]

# In HDF5 a slash makes a group and "." is the root. safetensors reserves "__metadata__".
_UNSAFE = re.compile(r"[/\0\ud800-\udfff]|%(?=[0-9A-Fa-f]{2})|\A\.\Z|\A_(?=_metadata__\Z)")


def escape_key(key: str) -> str:
    """Percent-encode only what the formats cannot store. `urllib.parse.unquote` reverses it."""
    return _UNSAFE.sub(
        lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode("utf-8", "surrogatepass")),
        key,
    )
