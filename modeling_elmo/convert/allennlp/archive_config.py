"""What an AllenNLP archive's config.json says about its ELMo."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..catalogue import DEFAULT_OPTIONS_FILE
from ..options_files import reading_options


def elmo_settings(folder: Path, prefix: str) -> tuple[dict[str, Any], Path | None]:
    """Return the arguments of the ELMo whose weights are under `prefix`, and its packed options."""
    if not (path := folder / "config.json").is_file():
        return {}, None
    with reading_options(path, "AllenNLP") as config:
        found = list(_elmos(config.get("model"), ("model",)))
    # A module is named after its key, as "elmo" gives `token_embedder_elmo` or `_elmo`.
    steps = prefix.split(".")
    named = [
        (keys, settings)
        for keys, settings in found
        if any(step in (keys[-1], f"_{keys[-1]}", f"token_embedder_{keys[-1]}") for step in steps)
    ]
    # An embedder keeps its module as `_elmo`, so a key of that name is the weakest match.
    named = [(keys, x) for keys, x in named if f"token_embedder_{keys[-1]}" in steps] or named
    candidates = named or found
    if not candidates or any(settings != candidates[0][1] for _, settings in candidates):
        return {}, None
    keys, settings = candidates[0]
    packed = (x for x in folder.glob("fta/*") if x.name == ".".join([*keys, "options_file"]))
    return {"options_file": DEFAULT_OPTIONS_FILE, **settings}, next(packed, None)


def _elmos(node: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    if isinstance(node, dict):
        if "options_file" in node or node.get("type") == "elmo_token_embedder":
            yield keys, node
        for key, child in node.items():
            yield from _elmos(child, (*keys, key))
