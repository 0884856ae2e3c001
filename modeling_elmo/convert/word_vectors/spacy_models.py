"""Reads the word vectors of a spaCy model. None of the model's code is run."""

import importlib.util
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...model.errors import InputError, require_extra

_MODEL_NAME = re.compile(r"[a-z]{2,3}_(core|ent|dep)_[a-z]+_(sm|md|lg|trf)")


def find_spacy_model(source: str) -> Path | None:
    """Return the folder of the model that a path or an installed package's name stands for."""
    places = [source] if Path(source).is_dir() else []
    if not places and source.isidentifier() and (package := importlib.util.find_spec(source)):
        places = list(package.submodule_search_locations or ())
    # A package keeps its model in a folder that is named after its version.
    patterns = "vocab/strings.json", "*/vocab/strings.json"
    found = [path.parents[1] for x in places for glob in patterns for path in Path(x).glob(glob)]
    if found := [folder for folder in sorted(found) if (folder / "meta.json").is_file()]:
        if found[1:]:
            raise InputError(f"{source} holds several spaCy models. Name one, such as {found[0]}.")
        require_extra("spacy", "spacy", f"--word_vectors {source}")
        return found[0]
    if not places and _MODEL_NAME.fullmatch(source):
        raise InputError(f"{source} is not installed. Run: python -m spacy download {source}")
    return None


def read_spacy_vectors(folder: Path) -> tuple[list[str], NDArray[np.int64], NDArray[np.float32]]:
    """Return the words, commonest first, each one's row, and the table [rows, size]."""
    from spacy.vocab import Vocab

    try:
        vocab = Vocab().from_disk(folder / "vocab", exclude=["lookups"])
        table = np.asarray(vocab.vectors.data, np.float32)
        # The rows are in no order, but spaCy's models list their keys by frequency.
        keys = vocab.vectors.key2row.items()
        rows = {vocab.strings[key]: row for key, row in keys if key in vocab.strings}
        if max(rows.values(), default=-1) >= len(table) or not np.isfinite(table).all():
            raise ValueError("its table lacks rows or numbers")
    except (ValueError, OSError, EOFError, TypeError) as error:
        cause = str(error).partition("\n")[0][:100]
        raise InputError(f"{folder} is damaged ({cause}). Install or save it again.") from error
    if not rows:
        raise InputError(
            f"{folder.name} has no table of words' vectors. spaCy's md and lg models have one, "
            "unless they use floret."
        )
    rows = _without_case_variants(rows)
    return list(rows), np.array(list(rows.values())), table


def _without_case_variants(rows: dict[str, int]) -> dict[str, int]:
    """Let a lower-case form stand for the spellings that share its row, as lookups fall back."""
    by_lower_case = defaultdict(set)
    for word, row in rows.items():
        by_lower_case[word.lower()].add(row)
    kept: dict[str, int] = {}
    for word, row in rows.items():
        lower = word.lower()
        kept.setdefault(
            lower if len(by_lower_case[lower]) == 1 or rows.get(lower) == row else word, row
        )
    return kept


def spacy_credit(folder: Path) -> dict[str, Any]:
    """Return the model's name and its vectors' licence, which may be freer than the model's."""
    try:
        meta = json.loads((folder / "meta.json").read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / 'meta.json'} is damaged. Install or save it again.") from error
    listed = (x for x in meta.get("sources") or () if isinstance(x, dict))
    source = next((x for x in listed if "vector" in str(x.get("name")).lower()), meta)
    credit = {"name": f"{meta.get('lang')}_{meta.get('name')} {meta.get('version')}"}
    if terms := source.get("license"):
        credit["license"] = str(terms).lower().replace(" ", "-")  # This is the Hub's spelling.
    return {**credit, "role": "word vectors"}
