"""A run's output folder, which holds its checkpoints and, at the end, its model.

A checkpoint is a model folder plus the training state. An atomic rename adds or removes it.
"""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import PreTrainedModel

from .. import output_folder
from ..hub.saving import CHECKSUMS
from ..model.errors import InputError
from ..model.remote_code import copy_code, read_code
from ..model.tokenization import ElmoTokenizer
from ..output_folder import LOCK, TEMP_PREFIX

FORMAT_VERSION = 2
RECORD, TENSORS = "training_state.json", "training_state.safetensors"
RESULTS = "train_results.json"  # It is written after the model, so it marks a finished run.
_TRACKERS = "runs"
_CHECKPOINT = re.compile(r"checkpoint-([1-9][0-9]*)")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def check(self) -> None:
        """Raise unless the folder has checkpoints, or only what a run writes before it saves."""
        if not self.steps():
            if (self.path / RESULTS).exists():
                raise InputError(
                    f"{self.path} holds a finished model, without its checkpoints. Share it with "
                    "`hf upload`, or give it as --model with a new --output_dir."
                )
            output_folder.check_empty(self.path, ignore=(LOCK, _TRACKERS, f"{TEMP_PREFIX}*"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        with output_folder.locked(self.path):
            self.check()
            yield

    def steps(self) -> list[int]:
        """Return the steps that have a checkpoint, in ascending order."""
        names = (path.parent.name for path in self.path.glob(f"checkpoint-*/{RECORD}"))
        return sorted(int(match[1]) for name in names if (match := _CHECKPOINT.fullmatch(name)))

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def save_checkpoint(
        self,
        step: int,
        model: PreTrainedModel,
        tokenizer: ElmoTokenizer,
        record: Mapping[str, Any],
        tensors: dict[str, Tensor],
    ) -> None:
        with output_folder.atomic_folder(self.checkpoint(step)) as temporary:
            _save(model, tokenizer, temporary)
            save_file(tensors, temporary / TENSORS)
            _write_record(temporary, record)

    def replace_record(self, step: int, record: Mapping[str, Any]) -> None:
        with output_folder.staging(self.path, last=RECORD, into=self.checkpoint(step)) as temporary:
            _write_record(temporary, record)

    def read_record(self, step: int) -> dict[str, Any]:
        with self.reading(step) as folder:
            record: dict[str, Any] = json.loads((folder / RECORD).read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder} was saved by a newer modeling_elmo. Upgrade it.")
            return record

    def saved_settings(self) -> dict[str, Any]:
        """Return the latest checkpoint's training flags, or none if there is no checkpoint."""
        if not (steps := self.steps()):
            return {}
        with self.reading(steps[-1]):
            return {"early_stopping": False, **self.read_record(steps[-1])["run"]["settings"]}

    def read_tensors(self, step: int) -> dict[str, Tensor]:
        with self.reading(step) as folder:
            return {name: tensor.clone() for name, tensor in load_file(folder / TENSORS).items()}

    def load_weights(self, step: int, model: PreTrainedModel) -> None:
        with self.reading(step) as folder:
            model.load_state_dict(load_file(folder / "model.safetensors"))

    @contextmanager
    def reading(self, step: int) -> Iterator[Path]:
        """Yield a checkpoint's folder, and turn any error in reading it into an `InputError`."""
        folder = self.checkpoint(step)
        if not folder.is_dir():
            raise InputError(
                f"{folder} is missing on one machine. Use a folder that all of them share, or copy "
                "it to each."
            )
        try:
            yield folder
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{folder} is damaged ({cause}). Remove it, to go on from an earlier checkpoint."
            ) from error

    def prune(self, latest: int, best: int | None) -> None:
        """Delete all checkpoints but the `latest` newest ones and the one at step `best`."""
        for step in self.steps()[:-latest]:
            if step != best:
                shutil.rmtree(self.checkpoint(step).rename(self.path / f"{TEMP_PREFIX}{step}"))

    def model_files(self) -> set[str]:
        """Return the names of the finished model's files."""
        names = {path.name for path in self.checkpoint(self.steps()[-1]).iterdir()}
        # An earlier version may have saved that checkpoint.
        return {RESULTS, CHECKSUMS, *read_code(), *names} - {RECORD, TENSORS}

    def is_finished_at(self, step: int) -> bool:
        try:
            return bool(json.loads((self.path / RESULTS).read_bytes())["step"] == step)
        except (OSError, KeyError, TypeError, ValueError):
            return False

    def save_model(
        self, model: PreTrainedModel, tokenizer: ElmoTokenizer, results: Mapping[str, Any]
    ) -> None:
        copy_code(self.path)  # This also removes the code of an earlier version.
        with output_folder.staging(self.path, last="config.json") as temporary:
            if (card := self.path / "README.md").exists():  # The user may have edited it.
                shutil.copyfile(card, temporary / card.name)
            _save(model, tokenizer, temporary)
        with output_folder.staging(self.path, last=RESULTS) as temporary:
            (temporary / RESULTS).write_text(json.dumps(results, indent=2))


def _save(model: PreTrainedModel, tokenizer: ElmoTokenizer, folder: Path) -> None:
    model.save_pretrained(folder, max_shard_size=2**60)  # Never split it into shards.
    tokenizer.save_pretrained(folder)


def _write_record(folder: Path, record: Mapping[str, Any]) -> None:
    (folder / RECORD).write_text(json.dumps(record))
