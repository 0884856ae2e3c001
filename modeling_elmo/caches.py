"""The folders under HF_HOME in which downloads and prepared text are kept."""

from pathlib import Path

from huggingface_hub import cached_assets_path

from .model.errors import InputError


def cache_folder(kind: str, name: str, cure: str) -> Path:
    try:
        return cached_assets_path("modeling_elmo", kind, name)
    except (OSError, ValueError) as error:
        raise InputError(f"HF_HOME cannot be written ({error}). {cure}") from error
