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
from huggingface_hub import cached_assets_path

from ...model.errors import InputError
from ...output_folder import rename_durably
from .sources import Source
from .storage import Corpus
from .writer import Preprocessing, write_corpus

_LAYOUT = 1  # raise it when the same source and cutting would give other files


def cached_corpus(
    source: Source, preprocessing: Preprocessing, cache: Path | None = None
) -> Corpus:
    """Only the newest version of a source is kept."""
    if (version := source.version()) is None:
        return temporary_corpus(source, preprocessing)
    cache = cache or cached_assets_path("modeling_elmo", "corpora", "prepared")
    home = cache / _name_for([source.address(), astuple(preprocessing)])
    folder = home / _name_for([version, _LAYOUT])
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(home.with_suffix(".lock")):
            if not folder.exists():
                shutil.rmtree(home, ignore_errors=True)
                home.mkdir(exist_ok=True)
                with tempfile.TemporaryDirectory(dir=home) as aside:
                    (written := Path(aside, "corpus")).mkdir()
                    write_corpus(source, preprocessing, written)
                    rename_durably(written, folder)
            return Corpus(folder)
    except (OSError, sqlite3.Error) as error:
        raise InputError(
            f"{source.name} cannot be prepared in {cache} ({error}). Check its disk, or set "
            "--cache_dir."
        ) from error


def temporary_corpus(source: Source, preprocessing: Preprocessing) -> Corpus:
    """Its files go when it does."""
    aside = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    try:
        write_corpus(source, preprocessing, Path(aside.name))
    except BaseException:
        aside.cleanup()
        raise
    corpus = Corpus(Path(aside.name))
    weakref.finalize(corpus, aside.cleanup)
    return corpus


def _name_for(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
