"""Preparing a corpus once, for all processes and later runs."""

import hashlib
import json
import shutil
import sqlite3
import tempfile
import weakref
from dataclasses import astuple
from pathlib import Path

from filelock import FileLock

from ...caches import cache_folder
from ...model.errors import InputError
from ...output_folder import rename_durably
from .sources import Source
from .storage import Corpus
from .writer import Preprocessing, write_corpus

_FORMAT_VERSION = 2  # Increase this if the same source and preprocessing would give other files.


def cached_corpus(
    source: Source, preprocessing: Preprocessing, cache: Path | None = None
) -> Corpus:
    """Return the corpus from the cache, building it if needed. Older versions are deleted."""
    if (version := source.version()) is None:
        return temporary_corpus(source, preprocessing)
    cache = cache or cache_folder("corpora", "prepared", "Set --cache_dir.")
    source_folder = cache / cache_key([source.address(), astuple(preprocessing)])
    folder = source_folder / cache_key([version, _FORMAT_VERSION])
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(source_folder.with_suffix(".lock")):
            if not folder.exists():
                shutil.rmtree(source_folder, ignore_errors=True)
                source_folder.mkdir(exist_ok=True)
                with tempfile.TemporaryDirectory(dir=source_folder) as temporary:
                    (written := Path(temporary, "corpus")).mkdir()
                    write_corpus(source, preprocessing, written)
                    rename_durably(written, folder)
            return Corpus(folder)
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"{source.name} cannot be prepared in {cache} ({error}). Check its disk, or set "
            "--cache_dir."
        ) from error


def temporary_corpus(source: Source, preprocessing: Preprocessing) -> Corpus:
    """Build the corpus in a temporary folder, which is deleted when the corpus is collected."""
    temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    try:
        write_corpus(source, preprocessing, Path(temporary.name))
    except BaseException as error:
        temporary.cleanup()
        if isinstance(error, OSError | sqlite3.Error):
            problem = f"{source.name} cannot be prepared in {tempfile.gettempdir()} ({error})."
            raise InputError(f"{problem} Check its disk, or set TMPDIR.") from error
        raise
    corpus = Corpus(Path(temporary.name))
    weakref.finalize(corpus, temporary.cleanup)
    return corpus


def cache_key(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
