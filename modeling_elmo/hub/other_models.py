"""Loads a model that is not an ELMo, to be a teacher or to lend its word vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer

from ..model.errors import InputError


def load_config(name: str) -> Any:
    with _short_errors(name):
        return AutoConfig.from_pretrained(name, trust_remote_code=False)


def load_tokenizer(name: str) -> Any:
    with _short_errors(name):
        # Without the space, RoBERTa would read every given word as the rest of the one before it.
        tokenizer = AutoTokenizer.from_pretrained(
            name, add_prefix_space=True, trust_remote_code=False
        )
    # For a folder without a tokenizer, transformers makes one that has only the special tokens.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer.json. Save its tokenizer in the same place.")
    return tokenizer


def load_model(name: str, auto_class: Any) -> tuple[Any, list[str]]:
    """Return the model in float32, and the names of the weights that its files did not have."""
    with _short_errors(name):
        model, report = auto_class.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    return model.eval(), sorted(report["missing_keys"])


def public_name(name: str) -> str:
    """Return the name for a model card, which must not show the user's folders."""
    return Path(name).resolve().name if Path(name).exists() else name


@contextmanager
def _short_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ImportError, KeyError, TypeError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        where = "cannot be loaded" if Path(name).is_dir() else "is neither here nor on the Hub"
        raise InputError(f"{name} {where} ({cause}). Check the name.") from error
