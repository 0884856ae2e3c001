"""Writing a model folder so that nothing is overwritten and a half-written one never loads."""

import tempfile
from pathlib import Path

from safetensors import SafetensorError
from transformers import PreTrainedModel

from .core.errors import InputError
from .core.tokenization import ElmoTokenizer


def check_unused(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a new or empty folder for the output.")
    if folder.exists() and (names := sorted(path.name for path in folder.iterdir())):
        raise InputError(
            f"{folder} already holds {names[0]}. Name a new or empty folder for the output."
        )


def create(folder: Path) -> None:
    """Make the folder and try it, so that long work is not lost to a folder that refuses it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written ({error.strerror}). Name another folder for the output."
        ) from error


def save_model(model: PreTrainedModel, tokenizer: ElmoTokenizer, folder: Path) -> None:
    """Write everything aside, then move it in. config.json makes it a model, so it goes last."""
    create(folder)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as staging:
        try:
            model.save_pretrained(staging)
            tokenizer.save_pretrained(staging)
        except (OSError, SafetensorError) as error:
            raise InputError(f"Saving to {folder} failed ({error}). Check its disk.") from error
        for path in sorted(Path(staging).iterdir(), key=lambda path: path.name == "config.json"):
            path.replace(folder / path.name)
