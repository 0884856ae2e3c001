"""`import_checkpoint`: another tool's files to a model and its tokenizer."""

import os
from pathlib import Path

from ..core.base_model import ElmoModel
from ..core.errors import InputError
from ..core.tokenization import ElmoTokenizer
from .bilm_tf import read_bilm_tf


def import_checkpoint(source: str | os.PathLike[str]) -> tuple[ElmoModel, ElmoTokenizer]:
    """Read a bilm-tf folder, as AllenNLP and NLPL publish them: options and HDF5 weights.

    The model is in evaluation mode. Call `save_pretrained` on both results to make a model folder.
    """
    folder = Path(source)
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give the folder that holds options.json and the HDF5 "
            "weights, unpacked."
        )
    return read_bilm_tf(folder)
