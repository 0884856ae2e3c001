"""Writes Parquet with one row per sentence: `key`, `words`, and `vectors` as nested lists."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from ...model.words import without_surrogates
from ..batches import Vectors
from .records import Record

_GROUP_BYTES = 2**24
_GROUP_ROWS = 10_000


def write_parquet(path: Path, records: Iterable[Record], ndim: int, with_sentences: bool) -> None:
    """Write the records, whose arrays each have `ndim` dimensions."""
    vector_type = pa.float32()
    for _ in range(ndim):
        vector_type = pa.list_(vector_type)
    words = [("words", pa.list_(pa.string()))] if with_sentences else []
    schema = pa.schema([("key", pa.string()), *words, ("vectors", vector_type)])
    # Vectors neither repeat nor compress, and trying to compress them would take most of the time.
    with parquet.ParquetWriter(
        path, schema, compression="none", use_dictionary=False, write_statistics=False
    ) as writer:
        group, size = [], 0
        for record in records:
            group.append(record)
            size += record[1].nbytes
            if size >= _GROUP_BYTES or len(group) >= _GROUP_ROWS:
                writer.write_table(_table(group, schema))
                group, size = [], 0
        if group:
            writer.write_table(_table(group, schema))


def _table(records: list[Record], schema: pa.Schema) -> pa.Table:
    columns = {
        "key": [without_surrogates(entry.key) for entry, _ in records],
        "words": [list(map(without_surrogates, entry.words)) for entry, _ in records],
        "vectors": _nested([vectors for _, vectors in records]),
    }
    return pa.table({name: columns[name] for name in schema.names}, schema)


def _nested(arrays: list[Vectors]) -> pa.Array:
    """Build nested lists from the innermost axis outward, without a Python object per number."""
    values = pa.array(np.concatenate([array.ravel() for array in arrays]))
    shapes = np.array([array.shape for array in arrays])  # [sentences, axes]
    for axis in reversed(range(shapes.shape[1])):
        lengths = shapes[:, axis].repeat(shapes[:, :axis].prod(axis=1))
        values = pa.ListArray.from_arrays(
            pa.array(np.append(0, lengths.cumsum()), pa.int32()), values
        )
    return values
