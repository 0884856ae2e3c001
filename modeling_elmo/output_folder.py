"""Writing a folder so that nothing is overwritten and a half-written one never loads."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def staging(folder: Path, last: str) -> Iterator[Path]:
    """A place aside whose files are moved into `folder` once all are written.

    `last` names the one without which the others do not load.
    """
    create(folder)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as aside:
        try:
            yield Path(aside)
        except (OSError, SafetensorError) as error:
            raise InputError(f"Saving to {folder} failed ({error}). Check its disk.") from error
        for path in sorted(Path(aside).iterdir(), key=lambda path: path.name == last):
            path.replace(folder / path.name)


def save_model(model: PreTrainedModel, tokenizer: ElmoTokenizer, folder: Path) -> None:
    with staging(folder, last="config.json") as aside:
        model.save_pretrained(aside)
        tokenizer.save_pretrained(aside)
