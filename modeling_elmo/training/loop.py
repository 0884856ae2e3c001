"""The training loop: steps, checkpoints and validation, from wherever the run had got to."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from itertools import count, islice
from typing import Any

import torch

from ..data.corpus.epochs import Epoch
from ..data.corpus.windows import Batches, PackedBatches, SentenceBatches, Window
from ..distributed import Processes
from ..evaluation.perplexity import evaluate
from ..evaluation.window_scorer import ZERO_STATES, mean_loss, score_window
from ..hub.saved_models import describe_start
from ..model.errors import InputError
from .arguments import PretrainingArguments
from .checkpoint import RunFolder
from .inputs import Inputs
from .metrics import Reporter, log_on_main
from .progress import Progress, Schedule
from .provenance import record_run
from .resuming import changed_settings, check_same_run, describe_run
from .signals import StopRequest, stopping_later
from .train_step import Stepper

_MAX_SKIPPED_IN_A_ROW = 20
_RUINED_LOSS = 50.0  # nats a word. Guessing among a million words costs 14.
_PROBE_WORDS = 64
_MAX_UNREAD_STEPS = 20  # how far the host runs ahead of an accelerator
_REHEARSED_WINDOWS = 16
_ACCELERATOR_EVAL_ROWS = 32
# Processes that differ in these would wait for each other at different places.
_PACING_SETTINGS = ("save_steps", "save_strategy", "logging_steps", "preview_steps")
_CUTTING_SETTINGS = ("batching", "window_length", "keep_line_order", "seed")


class TrainingLoop:
    def __init__(
        self,
        arguments: PretrainingArguments,
        inputs: Inputs,
        folder: RunFolder,
        processes: Processes,
    ) -> None:
        self.arguments, self.inputs, self.folder, self.processes = (
            arguments,
            inputs,
            folder,
            processes,
        )
        self._run = describe_run(arguments, inputs)
        self._start = describe_start(arguments.model_name_or_path, inputs.model.config)
        shapes = [weight.shape for weight in inputs.model.parameters()]
        own = self._run, shapes, [getattr(arguments, name) for name in _PACING_SETTINGS]
        if any(other != own for other in processes.gather(own)):
            raise InputError("The machines have different text or flags. Give each the same.")
        self.stepper = Stepper(inputs.model, inputs.training.target_counts, arguments, processes)
        rows = self.stepper.all_rows
        self._batches: Batches = SentenceBatches(inputs.training, rows)
        if arguments.batching == "windows":
            steps, share = arguments.window_length, arguments.fresh_line_share
            self._batches = PackedBatches(inputs.training, rows, steps, share)
        self.stepper.rehearse(list(islice(self._epoch_windows(0), _REHEARSED_WINDOWS)))

        self.progress, changes = Progress(), []
        if saved := processes.on_main(folder.steps):
            changes = processes.on_all(partial(self._resume, saved[-1]))[0]
        self.progress.recut(rows, len(self._batches))
        self.progress.processes = processes.size
        self.schedule = Schedule(arguments, self.progress, inputs.model.config.projection_size)
        if saved and self.schedule.is_done and any(line.startswith("--") for line in changes):
            raise InputError(
                f"{folder.path} has already taken its {saved[-1]} steps, and {changes[0]}. Name a "
                "new --output_dir, or train for longer."
            )
        if saved and not self.schedule.is_done:
            log_on_main(
                processes,
                "; ".join([f"Resuming from {folder.checkpoint(saved[-1])}", *changes]) + ".",
            )

    def run(self, launcher: int | None) -> None:
        shown = self.arguments, self.inputs, self.progress, self.schedule, self.processes
        windows = self._windows()
        with closing(Reporter(*shown)) as reporter:
            while True:
                # After its checkpoint is safe, so that a signal need not wait for it.
                if self.progress.step and self._is_checkpoint_due():
                    self._validate(reporter)
                if self.schedule.is_done:
                    return
                with stopping_later(launcher) as request:
                    self._train_to_checkpoint(windows, reporter, request)

    @property
    def lacks_validation(self) -> bool:
        """Of the present step."""
        steps = [found["step"] for found in self.progress.validations]
        return self.inputs.validation is not None and self.progress.step not in steps

    def best_validation(self) -> dict[str, Any] | None:
        """Among the checkpoints that are still there."""
        steps = self.folder.steps()
        kept = [found for found in self.progress.validations if found["step"] in steps]
        return min(kept, key=mean_loss, default=None)

    def record_in_card(self, validation: dict[str, Any] | None = None) -> None:
        facts = self.arguments, self.inputs, self.progress, self.schedule, self.processes
        record_run(*facts, self._start, validation)

    def _resume(self, step: int) -> list[str]:
        """Return what has changed."""
        record, model = self.folder.read_record(step), self.inputs.model
        with self.folder.reading(step) as checkpoint:
            before = record["run"]
            check_same_run(checkpoint, before, self._run, self.inputs)
            self.progress = progress = Progress(**record["progress"])
            old, new = before["settings"], self._run["settings"]
            keeps_order = progress.rows == self.stepper.all_rows
            keeps_order &= all(old[name] == new[name] for name in _CUTTING_SETTINGS)
            self.folder.load_weights(step, model)
            self.stepper.load_state(self.folder.read_tensors(step), keeps_rows=keeps_order)
        changes = changed_settings(before, self._run)
        if progress.processes != self.processes.size:
            changes.append(f"the processes were {progress.processes} and are {self.processes.size}")
        if not keeps_order:
            changes.append("the data order changes, so this epoch repeats some text and skips some")
        if before["held_out_text"] != self._run["held_out_text"]:
            progress.validations = []  # they cannot be compared with those to come
            changes.append("the held-out text has changed")
        return changes

    def _windows(self) -> Iterator[Window]:
        first = self.progress.window
        for number in count(self.progress.epoch):
            yield from self._epoch_windows(number, first)
            first = 0

    def _epoch_windows(self, number: int, first: int = 0) -> Iterator[Window]:
        seed, shuffles_lines = (self.arguments.seed, number), not self.arguments.keep_line_order
        epoch = Epoch(self.inputs.training.corpus, seed, shuffles_lines)
        return self._batches.windows(epoch, self.stepper.own_rows, first)

    def _train_to_checkpoint(
        self, windows: Iterator[Window], reporter: Reporter, request: StopRequest
    ) -> None:
        reporter.restart_clock()
        while True:
            rate = self._step(next(windows))
            # A signal may have reached only some of the processes.
            stops = self._is_checkpoint_due() or any(self.processes.gather(request.poll()))
            if stops or reporter.is_due or self.stepper.num_unread >= _MAX_UNREAD_STEPS:
                self._read_outcomes(reporter)
            reporter.step_taken(rate)
            if stops:
                break
        self._save()
        request.signal = max(self.processes.gather(request.signal)) or request.signal
        if request.signal:
            checkpoint = self.folder.checkpoint(self.progress.step)
            log_on_main(
                self.processes, f"Stopped after saving {checkpoint}. Run the same command to go on."
            )

    def _step(self, window: Window) -> float:
        """Return the learning rate."""
        progress, stepper, rate = self.progress, self.stepper, self.schedule.learning_rate()
        if progress.window == 0:
            stepper.reset_rows()
        stepper.take(window, progress.step, rate)
        progress.advance()
        if self.schedule.is_averaging:
            stepper.average.add()
        else:
            stepper.average.forget()  # the run has been made longer
        return rate

    def _read_outcomes(self, reporter: Reporter) -> None:
        progress = self.progress
        for sums, loss_scale in self.stepper.outcomes():
            if sums is not None:
                progress.skipped_in_a_row = 0
                reporter.add(sums)
                continue
            progress.skipped_steps += 1
            # fp16's scaler starts too high on purpose, and overflows until it has come down.
            progress.skipped_in_a_row += loss_scale <= 1
            if progress.skipped_in_a_row >= _MAX_SKIPPED_IN_A_ROW:
                raise InputError(
                    f"Training has diverged: {_MAX_SKIPPED_IN_A_ROW} gradients in a row were not "
                    "finite. Lower --learning_rate."
                )

    def _is_checkpoint_due(self) -> bool:
        if self.arguments.save_strategy == "epoch":
            return self.schedule.is_done or self.progress.window == 0
        return self.schedule.is_done or self.progress.step % self.arguments.save_steps == 0

    def _save(self) -> None:
        def write() -> None:
            self._check_not_ruined()
            self.record_in_card()
            model, tokenizer = self.inputs.model, self.inputs.tokenizer
            self.folder.save_checkpoint(self.progress.step, model, tokenizer, self._record(), state)
            self._prune()

        with self.stepper.average.in_use():
            state = self.stepper.state()
            self.processes.on_main(write)

    def _validate(self, reporter: Reporter) -> None:
        progress, processes, held_out = self.progress, self.processes, self.inputs.validation
        if held_out and self.lacks_validation:
            resets = self.arguments.batching == "sentences"  # it has never met a carried state
            usual = 1 if processes.device.type == "cpu" else _ACCELERATOR_EVAL_ROWS
            rows = 1 if resets else self.arguments.per_device_eval_batch_size or usual
            with self.stepper.average.in_use():
                share = processes.rank, processes.size
                figures = evaluate(self.inputs.model, held_out, resets, rows, share, processes.sum)
            progress.validations.append(
                {"step": progress.step, **figures, "stretches": rows * processes.size}
            )
            reporter.validated(figures)
            processes.on_main(lambda: self.folder.replace_record(progress.step, self._record()))
        processes.on_main(self._prune)

    def _prune(self) -> None:
        best = self.best_validation()
        self.folder.prune(self.arguments.save_total_limit, best["step"] if best else None)

    def _record(self) -> dict[str, Any]:
        return {"run": self._run, "progress": asdict(self.progress)}

    @torch.no_grad()
    def _check_not_ruined(self) -> None:
        """Steps can ruin a model without any gradient showing it. It must not replace good ones."""
        encoded = self.inputs.training
        window = next(
            PackedBatches(encoded, 1, _PROBE_WORDS).windows(Epoch(encoded.corpus), range(1))
        )
        sums, _ = score_window(
            self.inputs.model.eval(), window.to(self.processes.device), ZERO_STATES
        )
        if not sums[:, 0].sum() / sums[:, 2].sum() < _RUINED_LOSS:
            raise InputError(
                "Training has diverged: the model is far worse than guessing. Lower "
                "--learning_rate."
            )
