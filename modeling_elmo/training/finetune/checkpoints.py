"""A fine-tuning run's output folder, which holds one checkpoint until the model is saved.

`Trainer` writes the checkpoint. It counts only once `finetuning_state.json` has been added to it.
"""

import filecmp
import glob
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ... import output_folder
from ...console import to_json
from ...model.errors import InputError
from ...model.tokenization import ElmoTokenizer
from ...output_folder import LOCK, TEMP_PREFIX
from ..run_folder import CARD, RunFolder

_UNFINISHED = "unfinished_run.txt"  # Only a folder that has this is ever tidied.
_BEST = "best_weights.safetensors"
# `Trainer` reads these, and would silently resume without most of them. fp16 adds the scaler's.
_TRAINER_FILES = (
    "config.json",
    "model.safetensors",
    "optimizer.pt",
    "scheduler.pt",
    "trainer_state.json",
)
_SCALER = "scaler.pt"


@dataclass
class EpochProgress:
    """Checkpoints store this, so a new field needs a default."""

    epoch: int = 0
    best_epoch: int = 0
    best_metrics: dict[str, float] = field(default_factory=dict)
    skipped_steps: int = 0  # Their gradient was not finite.
    skipped_in_a_row: int = 0


@dataclass
class Checkpoint:
    path: Path
    progress: EpochProgress
    best_weights: dict[str, Tensor]


class FinetuningFolder(RunFolder):
    state_file, format_version = "finetuning_state.json", 1
    cure_for_damage = "Remove it to start again."

    def __init__(self, path: Path, cache: Path | None = None) -> None:
        """`cache` is where a teacher's outputs are kept, which may be inside the folder."""
        super().__init__(path)
        self._cache = cache
        self.run: dict[str, Any] = {}  # all that decides the steps, which `read` compares
        self.also_accepted: dict[str, Any] = {}  # what an earlier release stored for the same run

    def check(self) -> None:
        ignored = [LOCK, f"{TEMP_PREFIX}*"]
        if self._cache and (cache := self._cache.resolve()).is_relative_to(self.path.resolve()):
            parts = cache.relative_to(self.path.resolve()).parts
            ignored.append(glob.escape(parts[0]) if parts else "teacher-*")
        if not (self.path / _UNFINISHED).exists():
            if (self.path / "eval_results.json").exists():
                raise InputError(f"{self.path} already holds a finished model. Name a new folder.")
            output_folder.check_empty(self.path, ignored)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked():
            if not (marker := self.path / _UNFINISHED).exists():
                marker.write_text("Fine-tuning has not finished here. Run it again to resume.\n")
            self._keep_only(self.latest())
            try:
                yield
            except (InputError, OSError):
                if {path.name for path in self.path.iterdir()} <= {LOCK, _UNFINISHED}:
                    marker.unlink()
                raise

    def latest(self) -> int | None:
        """Return the step to resume from, if there is one."""
        # One that has only the best weights may have lost its state, and is reported as damaged.
        return max(self.steps() or self.steps(having=_BEST), default=None)

    def saved_run(self) -> dict[str, Any]:
        """Return the `run` of the checkpoint to resume from, or nothing."""
        if (step := self.latest()) is None:
            return {}
        state = self.read_state(step)
        with self.reading(step, self.state_file):
            return dict(state["run"])

    def read(self, step: int) -> Checkpoint:
        """Read a checkpoint, and check that it is whole and belongs to this run."""
        state, now = self.read_state(step), json.loads(json.dumps(self.run))
        with self.reading(step, self.state_file):
            progress, pairs = EpochProgress(**state["progress"]), dict(state["run"]).items()
            before = {name: x for name, x in pairs if (name, x) not in self.also_accepted.items()}
            if isinstance(weights := before.get("--class_weights"), str) and "{" in weights:
                before["--class_weights"] = json.loads(weights)  # Release 0.3.0 stored the text.
        if changed := [name for name in now if before.get(name, now[name]) != now[name]]:
            raise InputError(
                f"{self.checkpoint(step)} cannot be resumed, as it differs in {changed[0]}. Run "
                "the command that made it, or remove it to start again."
            )
        for name in (*_TRAINER_FILES, *[_SCALER] * state.get("has_scaler", False)):
            with self.reading(step, name) as path:
                _check_whole(path)
        with self.reading(step, _BEST) as path:
            # They are copied, as Windows cannot delete a file that is still mapped.
            best = {name: weight.clone() for name, weight in load_file(path).items()}
        return Checkpoint(self.checkpoint(step), progress, best)

    def complete(self, step: int, progress: EpochProgress, best: dict[str, Tensor]) -> None:
        """Add to what `Trainer` has just saved, and then remove the checkpoint before it."""
        output_folder.flush(folder := self.checkpoint(step))
        state = {
            "format_version": self.format_version,
            "run": self.run,
            "progress": asdict(progress),
        }
        state["has_scaler"] = (folder / _SCALER).exists()
        with output_folder.staging(self.path, last=self.state_file, into=folder) as temporary:
            save_file(best, temporary / _BEST)
            (temporary / self.state_file).write_text(json.dumps(state))
        self._keep_only(step)

    def finish(self, model: Any, tokenizer: ElmoTokenizer, results: dict[str, Any]) -> set[str]:
        """Put the model and these JSON files in the checkpoint's place, and return their names."""
        with self.saving_model(model, tokenizer) as temporary:
            for name, values in results.items():
                (temporary / name).write_text(to_json(values, indent=2) + "\n")
            names = {path.name for path in temporary.iterdir()} - {CARD}
            for old in sorted(self.path / name for name in names):
                if old.exists() and not filecmp.cmp(old, temporary / old.name, shallow=False):
                    raise InputError(
                        f"{old} would be replaced by the model's. Move it away and run the same "
                        "command, which resumes from the last checkpoint."
                    )
        self._keep_only(None)
        (self.path / _UNFINISHED).unlink()
        return names | {CARD}

    def _keep_only(self, kept: int | None) -> None:
        self.remove_checkpoints(step for step in self.steps(having="") if step != kept)


def _check_whole(path: Path) -> None:
    if path.suffix == ".json":
        json.loads(path.read_bytes())
    elif path.suffix == ".safetensors":
        with safe_open(path, "pt"):  # This compares the file's length with its header.
            pass
    else:
        with zipfile.ZipFile(path) as archive:  # `torch.save` writes a zip file, with checksums.
            if archive.testzip() is not None:
                raise ValueError("its checksum is wrong")
