"""bilm-tf's options.json to an `ElmoConfig`."""

import json
from pathlib import Path
from typing import Any

from ..core.configuration import ElmoConfig
from ..core.errors import InputError


def read_options(path: Path) -> ElmoConfig:
    """A word-level model's `vocab_size` is left to the caller, who has the vocabulary."""
    try:
        options = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not JSON ({error}). Download it again.") from error
    try:
        return _to_config(options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else "is not in bilm-tf's form"
        raise InputError(f"{path} {cause}. Use the options published with the weights.") from error


def _to_config(options: dict[str, Any]) -> ElmoConfig:
    lstm = options["lstm"]
    size = lstm["projection_dim"]
    # bilm-tf leaves out any projection that would not change the width, and its clip with it.
    projects = lstm["dim"] != size
    if (characters := options.get("char_cnn")) is not None:
        # n_characters is not read: it says 261 or 262 for the same weights.
        token_encoder = {
            "char_embedding_size": characters["embedding"]["dim"],
            "char_filters": characters["filters"],
            "char_activation": characters["activation"],
            "max_word_length": characters["max_characters_per_token"],
            "num_highways": characters.get("n_highway") or 0,
            "token_projection": sum(count for _, count in characters["filters"]) != size,
        }
    else:
        token_encoder = {
            "char_embedding_size": None,
            "word_embedding_size": size,
            "token_projection": False,
        }
    return ElmoConfig(
        **token_encoder,
        num_hidden_layers=lstm.get("n_layers", 1),
        cell_size=lstm["dim"],
        projection_size=size,
        lstm_projection=projects,
        cell_clip=lstm.get("cell_clip"),
        projection_clip=lstm.get("proj_clip") if projects else None,
        skip_connections=bool(lstm.get("use_skip_connections")),
        dropout=options.get("dropout", 0.1),
    )
