"""Which of a folder's files make up a checkpoint."""

import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from ..model.errors import InputError
from .bilm_tf.reader import BilmTfFiles
from .bilm_tf.training_checkpoints import latest_index

logger = logging.getLogger(__name__)

Listing = Mapping[str, Path]  # a folder's files by lower-case name

_MAX_DEPTH = 3
# bio_embeddings keeps SeqVec under the last name of each list.
_OPTIONS = ["*options.json", "*options*.json", "options_file"]
_WEIGHTS = ["*weights*.hdf5", "*.hdf5", "*.h5", "weights_file"]
_ALLENNLP = ("weights.th", "best.th", "model.tar.gz")  # in an archive, and in a training folder
_MANYLANGS = {"encoder.pkl", "token_embedder.pkl"}


def list_files(folder: Path) -> Listing:
    return {path.name.lower(): path for path in _visible(folder) if path.is_file()}


def is_model_folder(files: Listing) -> bool:
    return "config.json" in files and any(name.endswith(".safetensors") for name in files)


def is_manylangs(files: Listing) -> bool:
    return bool(_MANYLANGS & files.keys())


def allennlp_file(files: Listing) -> Path | None:
    """Return AllenNLP's weights or archive, unless the folder is a bilm-tf checkpoint."""
    if _has(files, _OPTIONS) and _has(files, _WEIGHTS):
        return None
    return next((files[name] for name in _ALLENNLP if name in files), None)


def has_checkpoint_files(root: Path) -> bool:
    """Whether the folder holds a checkpoint, or what may be a part of one."""
    patterns = [*_OPTIONS, *_WEIGHTS, *_ALLENNLP, *_MANYLANGS, "config.json", "*.safetensors"]
    levels = (root.glob("*/" * depth + "*") for depth in range(_MAX_DEPTH + 1))
    return any(_has({path.name.lower(): path}, patterns) for level in levels for path in level)


def checkpoint_folder(root: Path) -> Path:
    """Return `root` if it holds a checkpoint, or else the one nearest subfolder that does."""
    level = [root]
    for _ in range(_MAX_DEPTH + 1):
        found = [folder for folder in level if _holds_checkpoint(list_files(folder))]
        if len(found) == 1:
            return found[0]
        if found and (root / "model.safetensors").exists():
            raise InputError(f"{root} has weights, but no config.json. Put it back beside them.")
        if found:
            raise InputError(
                f"{root} holds several models, such as {found[0].relative_to(root)} and "
                f"{found[1].relative_to(root)}. Give one of these folders, unpacked."
            )
        level = [path for folder in level for path in _visible(folder) if path.is_dir()]
    raise InputError(
        f"{root} has no options.json (bilm-tf), weights.th (AllenNLP) or encoder.pkl "
        "(ELMoForManyLangs). Put all of the checkpoint's files in one folder."
    )


def bilm_tf_files(folder: Path, given: Mapping[str, Path]) -> BilmTfFiles:
    """Find in `folder` each file that is not `given`. Its keys are the fields of `BilmTfFiles`."""
    files = list_files(folder)
    model = {name: path for name, path in files.items() if "softmax" not in name}
    options, weights = given.get("options"), given.get("weights")
    # Several models often share a folder, each with a prefix of its own.
    options = options or _sibling(weights, "weights.hdf5", "options.json")
    options = options or _match_one(model, _OPTIONS)
    weights = weights or _sibling(given.get("options"), "options.json", "weights.hdf5")
    weights = weights or _match_one(model, _WEIGHTS)
    if (index := latest_index(folder)) and weights and "weights" not in given:
        logger.warning(f"{weights.name} is read. For the softmax too, give {index} in its place.")
    weights = weights or index
    if options is None or weights is None:
        raise InputError(
            f"{folder} has no {'HDF5 weights or model.ckpt' if options else 'options.json'}. Put "
            "all of the checkpoint's files in this folder, or name both files."
        )

    # Few models need a vocabulary, so finding several is not an error here, and none is chosen.
    vocabularies = [path for name, path in files.items() if fnmatchcase(name, "*vocab*.txt*")]
    vocabulary = given.get("vocabulary") or (vocabularies[0] if len(vocabularies) == 1 else None)
    softmax = given.get("softmax")
    if softmax is None and vocabulary is not None:
        if given.keys() & {"options", "weights"}:  # Other softmaxes may be other models'.
            softmax = _sibling(weights, "weights.hdf5", "softmax_weights.hdf5")
        else:
            softmax = _match_one(files, ["*softmax*.hdf5", "*softmax*.h5"])
    return BilmTfFiles(options, weights, vocabulary, softmax)


def _sibling(path: Path | None, suffix: str, other_suffix: str) -> Path | None:
    if path is None or not path.name.endswith(suffix):
        return None
    sibling = path.with_name(path.name.removesuffix(suffix) + other_suffix)
    return sibling if sibling.is_file() else None


def _holds_checkpoint(files: Listing) -> bool:
    is_other = is_manylangs(files) or is_model_folder(files) or allennlp_file(files)
    return _has(files, _OPTIONS) or bool(is_other)


def _has(files: Listing, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in files for pattern in patterns)


def _visible(folder: Path) -> list[Path]:
    # macOS adds a "._" metadata file for every file, beside it or under __MACOSX.
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))


def _match_one(files: Listing, patterns: list[str]) -> Path | None:
    """Return the only match of the first pattern that has any, or None. Several are an error."""
    for pattern in patterns:
        found = [path for name, path in files.items() if fnmatchcase(name, pattern)]
        if len(found) > 1:
            raise InputError(
                f"{found[0].parent} holds both {found[0].name} and {found[1].name}. Name the files "
                "to use, or put each model's in a folder of their own."
            )
        if found:
            return found[0]
    return None
