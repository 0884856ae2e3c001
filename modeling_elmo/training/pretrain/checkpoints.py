"""A pretraining run's checkpoints, and the check that one belongs to this run.

A checkpoint is a model folder plus the training state. An atomic rename adds or removes it.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from ... import output_folder
from ...console import to_json
from ...hub.saving import CHECKSUMS
from ...model.configuration import ElmoConfig
from ...model.errors import InputError
from ...model.remote_code import ENTRY, copy_code, read_code
from ...model.tokenization import ElmoTokenizer
from ...output_folder import LOCK, TEMP_PREFIX
from ..run_folder import CARD, RunFolder, save_unsharded
from .inputs import Inputs
from .settings import PretrainingSettings

RECORD, TENSORS = "training_state.json", "training_state.safetensors"
RESULTS = "train_results.json"  # It is written after the model, so it marks a finished run.
_TRACKERS = "runs"

_TOKENIZER_OPTIONS = ("word_splitting", "do_lower_case")


class PretrainingFolder(RunFolder):
    state_file, format_version = RECORD, 2
    cure_for_damage = "Remove it, to resume from an earlier checkpoint."

    def check(self) -> None:
        """Raise unless the folder has checkpoints, or only what a run writes before it saves."""
        if not self.steps():
            if (self.path / RESULTS).exists():
                raise InputError(
                    f"{self.path} holds a finished model, without its checkpoints. Load it to "
                    "share it with push_to_hub(), or give it as --model with a new --output_dir."
                )
            output_folder.check_empty(self.path, ignore=(LOCK, _TRACKERS, f"{TEMP_PREFIX}*"))

    def check_cache(self, cache: Path) -> None:
        """Keep the corpus out of a folder that is likely to be passed on as a model."""
        if cache.resolve().is_relative_to(self.path.resolve()) and not (
            self.steps() and cache.exists()
        ):
            raise InputError(
                f"The cache {cache} would put the whole text inside the model's folder, "
                f"{self.path}. Give a --cache_dir outside it."
            )

    def check_replaceable(self, names: Iterable[str], may_be_half_saved: bool) -> None:
        """Raise if saving a model's files would replace any that the run did not write."""
        # A save writes the code first and the results last.
        if self._finished_step() or (may_be_half_saved and (self.path / f"{ENTRY}.py").exists()):
            return
        # The card and the code have their own checks.
        for name in sorted({*names, RESULTS} - {CARD, *read_code()}):
            if (path := self.path / name).exists():
                raise InputError(
                    f"{path} would be replaced by the model's file of that name. Move it away, and "
                    "run the same command."
                )

    def save_checkpoint(
        self,
        step: int,
        model: PreTrainedModel,
        tokenizer: ElmoTokenizer,
        record: Mapping[str, Any],
        tensors: dict[str, Tensor],
    ) -> None:
        with output_folder.atomic_folder(self.checkpoint(step)) as temporary:
            save_unsharded(model, tokenizer, temporary)
            save_file(tensors, temporary / TENSORS)
            _write_record(temporary, record)

    def replace_record(self, step: int, record: Mapping[str, Any]) -> None:
        with output_folder.staging(self.path, last=RECORD, into=self.checkpoint(step)) as temporary:
            _write_record(temporary, record)

    def saved_run(self) -> dict[str, Any]:
        """Return the latest checkpoint's `describe_run`, which has `settings` and `text`."""
        if not (steps := self.steps()):
            return {"settings": {}, "text": None}
        with self.reading(steps[-1]):
            run = self.read_state(steps[-1])["run"]
            return {
                **run,
                "settings": {"early_stopping": False, **run["settings"]},
                "text": run["text"],
            }

    def read_tensors(self, step: int) -> dict[str, Tensor]:
        with self.reading(step) as folder:
            return {name: tensor.clone() for name, tensor in load_file(folder / TENSORS).items()}

    def load_weights(self, step: int, model: PreTrainedModel) -> None:
        with self.reading(step) as folder:
            model.load_state_dict(load_file(folder / "model.safetensors"))

    def prune(self, latest: int, best: int | None) -> None:
        """Delete all checkpoints but the `latest` newest ones and the one at step `best`."""
        self.remove_checkpoints(step for step in self.steps()[:-latest] if step != best)

    def model_files(self) -> set[str]:
        """Return the names of the finished model's files."""
        names = {path.name for path in self.checkpoint(self.steps()[-1]).iterdir()}
        # An earlier version may have saved that checkpoint.
        return {RESULTS, CHECKSUMS, *read_code(), *names} - {RECORD, TENSORS}

    def results(self) -> dict[str, Any]:
        return json.loads((self.path / RESULTS).read_bytes())

    def is_finished_at(self, step: int) -> bool:
        return self._finished_step() == step

    def _finished_step(self) -> int | None:
        try:
            results = self.results()
            return int(results["step"]) if "weights_of_step" in results else None
        except (OSError, KeyError, TypeError, ValueError):
            return None

    def save_model(
        self, model: PreTrainedModel, tokenizer: ElmoTokenizer, results: Mapping[str, Any]
    ) -> None:
        with self.saving_model(model, tokenizer) as temporary:
            self.check_replaceable((path.name for path in temporary.iterdir()), True)
            copy_code(self.path)  # This also removes the code of an earlier version.
        with output_folder.staging(self.path, last=RESULTS) as temporary:
            (temporary / RESULTS).write_text(to_json(results, indent=2))


def _write_record(folder: Path, record: Mapping[str, Any]) -> None:
    (folder / RECORD).write_text(json.dumps(record))


def describe_run(settings: PretrainingSettings, inputs: Inputs) -> dict[str, Any]:
    """Return what identifies a run besides its model files. Call it before the first step."""
    return {
        "text": inputs.training.corpus.digest,
        "held_out_text": inputs.validation and inputs.validation.corpus.digest,
        "starting_weights": inputs.starting_weights,
        "teacher": inputs.teacher_vectors and inputs.teacher_vectors.identity,
        "word_vectors": inputs.word_vectors and inputs.word_vectors["checksum"],
        "settings": settings.training_settings(),
    }


def check_same_run(
    folder: Path, record: dict[str, Any], now: dict[str, Any], inputs: Inputs
) -> None:
    if reason := _difference(folder, record["run"], now, inputs):
        advice = "Run the command that made it, or name a new --output_dir."
        commit = record.get("dataset_commit")
        if record["run"]["text"] != now["text"] and commit not in (
            None,
            inputs.training.corpus.commit,
        ):
            advice = f"Give --dataset_revision {commit}, or name a new --output_dir."
        raise InputError(f"{folder} cannot be resumed: {reason}. {advice}")


def changed_settings(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    old, new = before["settings"], now["settings"]
    changed = (name for name in new if name in old and old[name] != new[name])
    return [
        f"--{name.removeprefix('per_device_train_')} was {old[name]} and is {new[name]}"
        for name in changed
    ]


def _difference(
    folder: Path, before: dict[str, Any], now: dict[str, Any], inputs: Inputs
) -> str | None:
    tokenizer = ElmoTokenizer.from_pretrained(folder)
    for name in _TOKENIZER_OPTIONS:
        old, new = getattr(tokenizer, name), getattr(inputs.tokenizer, name)
        if old != new:
            return f"its {name} is {old}, not {new}"
    if before["text"] != now["text"]:
        if before["settings"].get("early_stopping", False) != now["settings"]["early_stopping"]:
            return "it had another setting of --early_stopping"
        return f"it was trained on other text than {inputs.training.corpus.name} now holds"
    if (vectors := before.get("word_vectors")) != now["word_vectors"]:
        return f"it had {'other' if vectors else 'no'} --word_vectors"
    if before["starting_weights"] != now["starting_weights"]:
        return "it started from another model"
    if (teacher := before.get("teacher")) != now["teacher"]:
        return "it had another teacher or --teacher_layer" if teacher else "it had no teacher"
    if tokenizer.get_vocab() != inputs.tokenizer.get_vocab():
        return f"its vocabulary is another, of {len(tokenizer):,} words"
    config = ElmoConfig.from_pretrained(folder)
    ignored = {"format_version", "provenance", *(f.name for f in fields(PreTrainedConfig))}
    ignored |= {"mix_norm_by_sentence", "share_word_vectors"}  # Pretraining has no mix or head.
    for name in (option.name for option in fields(ElmoConfig) if option.name not in ignored):
        old, new = getattr(config, name), getattr(inputs.model.config, name)
        if old != new:
            return f"its model's {name} is {old}, not {new}"
    if before["settings"].get("tie_word_embedding", False) != now["settings"]["tie_word_embedding"]:
        return "it had another setting of --tie_word_embedding"
    if (old := before["settings"]["optim"]) != (new := now["settings"]["optim"]):
        return f"its optimizer is {old}, not {new}"
    return None
