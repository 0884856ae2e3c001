"""A fine-tuning run's output folder, which holds one checkpoint until the model is saved.

`Trainer` writes the checkpoint. It counts only once `finetuning_state.json` has been added to it.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from .. import output_folder
from ..model.errors import InputError
from ..output_folder import LOCK, TEMP_PREFIX, atomic_file

FORMAT_VERSION = 1
_UNFINISHED = "unfinished_run.txt"  # Only a folder that has this is ever tidied.
_STATE, _BEST = "finetuning_state.json", "best_weights.safetensors"


class FinetuningFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.run: dict[str, Any] = {}  # all that decides the steps, which `resume` compares

    def check(self) -> None:
        if not (self.path / _UNFINISHED).exists():
            output_folder.check_empty(self.path, ignore=(LOCK, f"{TEMP_PREFIX}*"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        with output_folder.locked(self.path):
            self.check()
            note = "`elmo finetune` has not finished here. Run the same command to go on.\n"
            (self.path / _UNFINISHED).write_text(note)
            self._remove_checkpoints(but=self._latest())
            yield

    def resume(self) -> tuple[Path, dict[str, Any], dict[str, Tensor]] | None:
        """Return the latest checkpoint, with its progress and the best epoch's weights."""
        if (folder := self._latest()) is None:
            return None
        try:
            state = json.loads((folder / _STATE).read_bytes())
            if state["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder} was saved by a newer modeling_elmo. Upgrade it.")
            before, now = state["run"], json.loads(json.dumps(self.run))
            if changed := [name for name in now if before.get(name, now[name]) != now[name]]:
                raise InputError(
                    f"{folder} cannot be resumed, as it differs in {changed[0]}. Run the command "
                    "that made it, or remove it to start again."
                )
            return folder, state["progress"], load_file(folder / _BEST)
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
            raise InputError(f"{folder} is damaged ({error}). Remove it to start again.") from error

    def complete(self, step: int, progress: dict[str, Any], best: dict[str, Tensor]) -> None:
        """Add to what `Trainer` has just saved, and then remove the checkpoint before it."""
        folder = self.path / f"checkpoint-{step}"
        with atomic_file(folder / _BEST) as temporary:
            save_file(best, temporary)
        output_folder.flush(folder)
        with atomic_file(folder / _STATE) as temporary:
            state = {"format_version": FORMAT_VERSION, "run": self.run, "progress": progress}
            temporary.write_text(json.dumps(state))
        self._remove_checkpoints(but=folder)

    def finish(self) -> None:
        self._remove_checkpoints()
        (self.path / _UNFINISHED).unlink()

    def _latest(self) -> Path | None:
        whole = (path.parent for path in self.path.glob(f"checkpoint-*/{_STATE}"))
        return max(whole, key=lambda folder: (len(folder.name), folder.name), default=None)

    def _remove_checkpoints(self, but: Path | None = None) -> None:
        for folder in self.path.glob("checkpoint-*"):
            if folder != but and folder.name.removeprefix("checkpoint-").isdecimal():
                (folder / _STATE).unlink(missing_ok=True)
                shutil.rmtree(folder)
