"""Loads the model that a user names. Every class and command goes through this file."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
from torch import nn

from .convert import discovery, expected_input
from .convert.allennlp import STATE_DICT_EXTENSIONS, Choices, read_allennlp
from .convert.archives import extracted_archive
from .convert.bilm_tf.reader import BilmTfFiles, read_bilm_tf, reads_residues
from .convert.bilm_tf.training_checkpoints import dumped_weights, index_file
from .convert.catalogue import BUILT_IN, CATALOGUE, NAMES, name_at
from .convert.downloads import cached_download, is_url, public_url
from .convert.manylangs import read_manylangs
from .convert.weight_files import ModelAndTokenizer
from .data.formats.text import first_bytes, refuse_lfs_pointer
from .hub.saved_models import load_saved, saved_classes
from .model import auto_classes
from .model.elmo import ElmoModel
from .model.errors import InputError
from .model.language_model import NO_SOFTMAX, ElmoForLanguageModeling
from .model.task_model import ElmoTaskModel
from .model.tokenization import ElmoTokenizer
from .model.words import ASSUMED_RULE, word_splitter

Location = str | os.PathLike[str]  # This is a path or a URL.
Source = Location | Sequence[Location]
Loaded = tuple[Any, ElmoTokenizer]  # a model and its tokenizer
Heads = tuple[type, ...]

SOFTMAX, TASK_HEAD = (ElmoForLanguageModeling,), (ElmoTaskModel,)
_NO_CHOICES = Choices()
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_EXTENSION = re.compile(r"\.(json|hdf5|h5|th|index|zip|tar|tgz|gz|bz2|xz)$", re.IGNORECASE)


def import_checkpoint(
    source: Source,
    weight_file: Location | None = None,
    *,
    softmax_file: Location | None = None,
    vocab_file: Location | None = None,
    revision: str | None = None,
    options_file: Location | None = None,
    mix: int | None = None,
    mix_layer_norm: bool | None = None,
    with_softmax: bool = True,
    with_head: bool = False,
    word_splitting: str | None = None,
) -> ModelAndTokenizer:
    """Read a checkpoint of bilm-tf (NLPL, SeqVec), AllenNLP or ELMoForManyLangs.

    Args:
        source: A folder, a zip or tar archive, its URL, a catalogue name such as "original", or an
            options file and a weights file as a pair. A model folder or a Hub id is just loaded.
        weight_file: Makes `source` the options file of a pair.
        softmax_file: A bilm-tf softmax, if it does not lie beside the weights.
        vocab_file: The words of that softmax or of a word-level model, likewise.
        revision: The branch, tag or commit of a Hub id.
        options_file: The ELMo's options.json, if the checkpoint lacks it. For a model that AllenNLP
            trained, the name of an official model, such as "original", will do.
        mix: Which mix of such a model to take, from 0, if it has several.
        mix_layer_norm: Whether that mix had `do_layer_norm`. By default its config.json says.
        with_softmax: False leaves any softmax out.
        with_head: True keeps the head of a fine-tuned model, which then has its task's class.
        word_splitting: The tokenizer's rule for raw text. A protein model needs "character", which
            is the default only if its files show what it is.

    Returns:
        An `ElmoModel`, or with a softmax an `ElmoForLanguageModeling`, in evaluation mode, and its
        tokenizer. Call `save_pretrained` on both to make a model folder.

    Examples:
        >>> from modeling_elmo import import_checkpoint
        >>> model, tokenizer = import_checkpoint("published/options.json", "published/weights.hdf5")
        >>> model.save_pretrained("converted")
        >>> files = tokenizer.save_pretrained("converted")
    """
    locations = [*_as_locations(source), *([] if weight_file is None else [weight_file])]
    extras = {"vocabulary": vocab_file, "softmax": softmax_file}
    choices = Choices(os.fspath(options_file) if options_file else None, mix, mix_layer_norm)
    if word_splitting is not None:
        word_splitter(word_splitting)  # Reject an unknown rule before a long download.
    heads = (*(SOFTMAX if with_softmax else ()), *(TASK_HEAD if with_head else ()))
    model, tokenizer = _import(locations, extras, heads, revision, choices)
    if word_splitting is not None:
        tokenizer = tokenizer.with_word_splitting(word_splitting)
        expected_input.record_rule(model, word_splitting)
    return model, tokenizer


def load(
    source: Source | Loaded, revision: str | None = None, keep: Heads = ()
) -> tuple[Any, ElmoTokenizer]:
    """Return a model and its tokenizer. Two that are already loaded are returned as they are.

    A model that was saved as a subclass of one in `keep`, such as `SOFTMAX` or `TASK_HEAD`, has its
    head. Any other is an `ElmoModel`, and its softmax is neither fetched nor read.
    """
    given: Any = source
    if is_loaded(source):
        _reject_revision(revision, "a model that is already loaded")
        return given[0], given[1]
    return _import(_as_locations(given), {}, keep, revision)


def is_loaded(source: object) -> bool:
    return isinstance(source, tuple | list) and bool(source) and isinstance(source[0], nn.Module)


def require_softmax(model: Any) -> None:
    if not hasattr(model, "softmaxes"):
        raise InputError(NO_SOFTMAX.replace("this", "This", 1))


def _as_locations(source: Source) -> list[Location]:
    return list(source) if isinstance(source, list | tuple) else [source]  # type: ignore[list-item]


def _import(
    locations: list[Location],
    extras: dict[str, Location | None],
    heads: Heads,
    revision: str | None,
    choices: Choices = _NO_CHOICES,
) -> ModelAndTokenizer:
    if len(locations) not in (1, 2) or not all(isinstance(x, str | os.PathLike) for x in locations):
        raise InputError("A source is one path, URL or name, or an options and a weights file.")
    locations = [x if is_url(x) else index_file(os.fspath(x)) or x for x in locations]
    name = os.fspath(locations[0])
    label = public_url(name) if is_url(name) else os.path.basename(os.path.abspath(name))
    if len(locations) == 1 and not is_url(name) and not _exists(name):
        if entry := CATALOGUE.get(name.lower()):
            locations = list(entry.files)
            if ElmoForLanguageModeling in heads:
                listed = {"vocabulary": entry.vocabulary, "softmax": entry.softmax}
                extras = {role: extras.get(role) or url for role, url in listed.items()}
        elif _HUB_ID.fullmatch(name) and not (_FILE_EXTENSION.search(name) or os.path.exists(name)):
            _reject_extra_files(extras, name)
            _reject_choices(choices, name)
            return _read_saved(name, heads, revision)
        elif not os.path.exists(name):
            raise InputError(
                f"{name} does not exist, and is not a catalogue name ({NAMES}). Check the path."
            )

    _reject_revision(revision, label)
    with ExitStack() as stack:
        fetch = cache(partial(_local_path, stack=stack))
        given = {role: fetch(os.fspath(x)) for role, x in extras.items() if x}
        folder = _locate(locations, [fetch(os.fspath(x)) for x in locations], given, stack)
        files = discovery.list_files(folder)
        is_bilm_tf = "weights" in given or "options" in given.get("options", Path()).name
        if not is_bilm_tf and (discovery.is_model_folder(files) or discovery.is_manylangs(files)):
            _reject_extra_files(given, label)
            _reject_choices(choices, label)
            if discovery.is_model_folder(files):
                return _read_saved(str(_without_pointers(folder)), heads, None)
            return _with_input(read_manylangs(files, label), locations, label)
        weights = given.get("weights") or discovery.allennlp_file(files)
        if weights and weights.name.endswith(".tar.gz"):
            weights = stack.enter_context(extracted_archive(weights)) / "weights.th"
        if weights and weights.suffix.lower() in STATE_DICT_EXTENSIONS:
            _reject_extra_files(given, label)
            if "options" in given and given["options"].name != "config.json":
                choices = replace(choices, options_file=str(given["options"]))
            return _with_input(read_allennlp(weights, choices, fetch, label), locations, label)
        if choices.options_file:
            given["options"] = fetch(choices.options_file)
        _reject_choices(replace(choices, options_file=None), label)
        pair = _read_bilm_tf(discovery.bilm_tf_files(folder, given), heads, label, stack)
        return _with_input(pair, locations, label)


def _with_input(pair: ModelAndTokenizer, locations: list[Location], name: str) -> ModelAndTokenizer:
    """Record and tell what input a newly imported model expects."""
    if listed := name_at(locations):
        pair[1].init_kwargs.pop(ASSUMED_RULE, None)
    expected_input.record_input(pair[0], listed)
    expected_input.note_input(name, pair[0].config)
    return pair


def _locate(
    locations: Sequence[Location], paths: list[Path], given: dict[str, Path], stack: ExitStack
) -> Path:
    """Return the checkpoint's folder, and add to `given` those of its files that were named."""
    path = paths[-1]
    if len(paths) == 2:
        pair = sorted(paths, key=_is_weights)
        if folders := [path for path in pair if path.is_dir()]:
            raise InputError(f"{folders[0]} is a folder. Give it alone, or give two files.")
        given["options"], given["weights"] = pair
        return given["weights"].parent
    if path.is_dir():
        return discovery.checkpoint_folder(path)
    if _is_weights(path) or path.suffix.lower() in (".json", ".pkl") or path.name == "options_file":
        if is_url(locations[0]) and path.suffix.lower() not in STATE_DICT_EXTENSIONS:
            raise InputError(f"{path} is part of a checkpoint. Give the options and weights.")
        given["weights" if _is_weights(path) else "options"] = path
        return path.parent
    if path.suffix == ".safetensors":
        raise InputError(f"{path} is part of a model. Give its folder.")
    return discovery.checkpoint_folder(stack.enter_context(extracted_archive(path)))


def _read_bilm_tf(
    files: BilmTfFiles, heads: Heads, label: str, stack: ExitStack
) -> ModelAndTokenizer:
    is_for_proteins = reads_residues(files, label)
    rule = "character" if is_for_proteins else "punctuation"
    if files.weights.suffix == ".index":
        files.weights = stack.enter_context(dumped_weights(files.weights, files.options))
        files.softmax = files.softmax or files.weights
    model, tokenizer = read_bilm_tf(files, ElmoForLanguageModeling in heads, label, rule)
    if is_for_proteins is None:
        tokenizer.init_kwargs[ASSUMED_RULE] = True
    return model, tokenizer


def _without_pointers(folder: Path) -> Path:
    for path in (*folder.glob("*.safetensors"), *folder.glob("*.json")):
        refuse_lfs_pointer(path, first_bytes(path))
    return folder


def _read_saved(name: str, heads: Heads, revision: str | None) -> ModelAndTokenizer:
    saved = saved_classes(name, revision) if heads else []
    classes = (getattr(auto_classes, x, ElmoModel) for x in saved if x.startswith("ElmoFor"))
    model_class = next((each for each in classes if issubclass(each, heads)), ElmoModel)
    model, tokenizer = load_saved(name, model_class, revision)
    expected_input.mark_unsettled(model.config, tokenizer)
    expected_input.note_input(name, model.config)
    return model, tokenizer


def _reject_revision(revision: str | None, name: str) -> None:
    if revision is not None:
        raise InputError(f"Only a Hub id has revisions, and {name} is not one. Leave it out.")


def _reject_extra_files(extras: Mapping[str, Location | None], name: str) -> None:
    if extras.get("softmax") or extras.get("vocabulary"):
        raise InputError(
            f"{name} is not a bilm-tf checkpoint. Leave out the softmax and vocabulary."
        )


def _reject_choices(choices: Choices, name: str) -> None:
    if given := [flag for flag, value in vars(choices).items() if value is not None]:
        raise InputError(f"{name} is not a model that AllenNLP trained. Leave out --{given[0]}.")


def _exists(name: str) -> bool:
    """Whether a local file or folder stands in the way of a catalogue name.

    An empty folder does not: it may be an output folder. Nor does a folder of texts that is called
    `english`, say.
    """
    if not os.path.isdir(name):
        return os.path.exists(name)
    if name.lower() in BUILT_IN:
        return discovery.has_checkpoint_files(Path(name))
    return bool(os.listdir(name))


def _local_path(location: Location, stack: ExitStack) -> Path:
    if is_url(location):
        return stack.enter_context(cached_download(os.fspath(location)))
    if not os.path.exists(location):
        raise InputError(f"{os.fspath(location)} does not exist. Check the path.")
    if (path := Path(location)).is_file():
        refuse_lfs_pointer(path, first_bytes(path))
    return path


def _is_weights(path: Path) -> bool:
    extensions = ".hdf5", ".h5", ".index", *STATE_DICT_EXTENSIONS
    return path.suffix.lower() in extensions or h5py.is_hdf5(path)
