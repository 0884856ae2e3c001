"""Writes the HDF5 layout of `allennlp elmo`: a float32 dataset per sentence, and an index."""

import json
from collections.abc import Iterable
from pathlib import Path

import h5py

from ...hdf5_output import new_hdf5
from .records import Record, escape_key

# HDF5's metadata cache grows by default, and uses many times its nominal size, so its size is set.
_METADATA_CACHE_BYTES = 2**19


def write_hdf5(path: Path, records: Iterable[Record], with_sentences: bool) -> None:
    index: dict[str, str] = {}
    with new_hdf5(path) as (file, check):
        cache = file.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = _METADATA_CACHE_BYTES
        file.id.set_mdc_config(cache)
        for entry, vectors in records:
            file.create_dataset(escape_key(entry.key), data=vectors)
            check()
            if with_sentences:
                index[entry.text] = entry.key
        if with_sentences:
            file.create_dataset(
                "sentence_to_index", data=[json.dumps(index)], dtype=h5py.string_dtype()
            )
