"""Writes NumPy's two formats a sentence at a time. Neither holds a pickle."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

from numpy.lib.format import write_array, write_array_header_1_0

from .records import Record, escape_key


def write_npz(path: Path, records: Iterable[Record]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for entry, vectors in records:
            name = escape_key(entry.key).replace("\\", "%5C")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                write_array(file, vectors)


def write_npy(path: Path, records: Iterable[Record], shape: tuple[int, ...]) -> None:
    """Write one array of `shape`, whose first axis is the sentences."""
    with path.open("wb") as file:
        write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for _, vectors in records:
            file.write(vectors.astype("<f4", copy=False).ravel().data)


def write_keys(path: Path, keys: Iterable[str]) -> None:
    """Write the keys of a .npy file's rows, as the JSON list that SeqVec's tools write."""
    path.write_text(json.dumps(list(keys)) + "\n")
