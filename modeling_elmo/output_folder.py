"""Writing a folder so that nothing is overwritten and a half-written one never loads."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from transformers import PreTrainedModel

from .model.errors import InputError
from .model.tokenization import ElmoTokenizer

ASIDE = ".saving-"  # starts the name of whatever is not whole


def check_unused(folder: Path, apart_from: Sequence[str] = ()) -> None:
    """`apart_from` has patterns of names that may be there."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a new or empty folder for the output.")
    paths = folder.iterdir() if folder.exists() else ()
    if names := sorted(path.name for path in paths if not any(map(path.match, apart_from))):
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
def staging(folder: Path, last: str, into: Path | None = None) -> Iterator[Path]:
    """A place aside whose files are moved into `folder`, or `into`, once all are written.

    `last` names the one without which the others do not load.
    """
    create(folder)
    with _aside(folder) as aside:
        yield aside
        for path in sorted(aside.iterdir(), key=lambda path: path.name == last):
            rename_durably(path, (into or folder) / path.name)


@contextmanager
def appearing_whole(folder: Path) -> Iterator[Path]:
    """A place aside that becomes `folder` once everything is written."""
    with _aside(folder.parent) as aside:
        (written := aside / folder.name).mkdir()
        yield written
        rename_durably(written, folder)


def rename_durably(path: Path, new_path: Path) -> None:
    """A file, or a folder of files. They reach the disk first, or a power cut could empty them."""
    for file in path.iterdir() if path.is_dir() else [path]:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())
    path.replace(new_path)


@contextmanager
def _aside(folder: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix=ASIDE, dir=folder) as aside:
            yield Path(aside)
    except Exception as error:
        # The tokenizers library reports a full disk as a bare Exception.
        if isinstance(error, OSError | SafetensorError) or type(error) is Exception:
            raise InputError(f"Saving to {folder} failed ({error}). Check its disk.") from error
        raise


def save_model(model: PreTrainedModel, tokenizer: ElmoTokenizer, folder: Path) -> None:
    with staging(folder, last="config.json") as aside:
        model.save_pretrained(aside)
        tokenizer.save_pretrained(aside)
