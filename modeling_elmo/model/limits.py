"""The largest sizes that a config may have, so that a mistyped one is refused before any work.

The largest published model has 94 million parameters, or 501 million with its softmax.
"""

from collections.abc import Mapping
from typing import Any

from .errors import InputError

MAX_PARAMETERS = 10_000_000_000
MAX_WORD_LENGTH = 4096
LIMITS = {
    **dict.fromkeys(["num_hidden_layers", "num_highways", "head_lstm_layers"], 128),
    **dict.fromkeys(["char_filters", "adaptive_cutoffs"], 256),  # These are the lists' lengths.
    **dict.fromkeys(["cell_size", "projection_size", "head_size"], 65_536),
    **dict.fromkeys(["char_embedding_size", "word_embedding_size"], 65_536),
    **dict.fromkeys(["vocab_size", "vocab_padding", "num_negatives"], 50_000_000),
    "char_vocab_size": 1_200_000,  # Unicode has fewer code points.
    "max_word_length": MAX_WORD_LENGTH,
    "num_labels": 1_000_000,
}


def check_limits(options: Mapping[str, Any]) -> None:
    for name, most in LIMITS.items():
        value = options.get(name)
        size = len(value) if isinstance(value, list | tuple) else value
        if isinstance(size, int) and size > most:
            raise InputError(f"{name} has a size of {size:,}, but must have at most {most:,}.")


def check_parameters(config: Any) -> None:
    tables = [table for table in (config.word_vectors, config.head_word_vectors) if table]
    check_limits({"max_word_length": max((table["max_pieces"] for table in tables), default=0)})
    if (count := count_parameters(config)) > MAX_PARAMETERS:
        raise InputError(
            f"These sizes make about {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Lower cell_size, projection_size, char_filters or head_size."
        )


def count_parameters(config: Any) -> int:
    """Return about how many weights the token encoder and the biLM have, without building them."""
    size, features = config.projection_size, config.token_feature_size
    count = 2 * config.num_hidden_layers * 9 * size * config.cell_size + features * size
    count += config.vocab_size * (config.word_embedding_size or 0)
    if characters := config.char_embedding_size:
        filters = sum(width * number for width, number in config.char_filters)
        pooled = sum(number for _, number in config.char_filters)
        count += (
            characters * (config.char_vocab_size + filters) + 2 * config.num_highways * pooled**2
        )
    tables = filter(None, [config.word_vectors, config.head_word_vectors])
    return count + sum(table["rows"] * table["size"] for table in tables)
