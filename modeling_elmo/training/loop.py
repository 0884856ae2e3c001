"""The training loop: truncated backpropagation over windows, on any number of processes."""

import math
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from tqdm.auto import tqdm

from ..core.errors import InputError
from ..core.language_model import ElmoForLanguageModeling
from ..data.streams import Streams, Window
from ..evaluation.window_scorer import (
    DIRECTIONS,
    ZERO_STATES,
    Tally,
    WindowScorer,
    describe_direction,
)
from .arguments import PretrainingArguments

_MAX_SKIPPED_IN_A_ROW = 20
_RUINED_LOSS = 50.0  # nats a word. Guessing among a million words costs 14.


class TrainingLoop:
    """Every process cuts the same global windows and trains on its own rows of them.

    So N processes take the same steps as one process with N times the rows.
    """

    def __init__(
        self,
        model: ElmoForLanguageModeling,
        streams: Streams,
        arguments: PretrainingArguments,
        accelerator: Accelerator,
    ) -> None:
        self.model, self.streams = model, streams
        self.arguments, self.accelerator = arguments, accelerator
        self.total_steps = arguments.max_steps or math.ceil(
            arguments.num_train_epochs * len(streams)
        )
        self.warmup_steps = (
            self.total_steps // 20 if arguments.warmup_steps is None else arguments.warmup_steps
        )
        self.peak_rate = arguments.learning_rate
        if self.peak_rate is None:  # wider layers need smaller steps
            self.peak_rate = 0.008 * 64 / max(64, model.config.projection_size)
        # Adam's usual epsilon of 1e-8 turns the rounding error in a tiny gradient into a step.
        optimizer = torch.optim.AdamW(
            [weight for weight in model.parameters() if weight.requires_grad],
            eps=1e-6,
            weight_decay=arguments.weight_decay,
            fused=True,
        )
        self.scorer, self.optimizer = accelerator.prepare(WindowScorer(model).train(), optimizer)
        self.step = self.words_trained = self.skipped_steps = self._skipped_in_a_row = 0
        self.seconds = 0.0
        self.latest_figures: dict[str, float] = {}

    def run(self) -> Iterator[int]:
        """Train, and yield each step's number once it is taken."""
        rows = self.arguments.per_device_train_batch_size
        first_row = self.accelerator.process_index * rows
        is_main = self.accelerator.is_main_process
        started, tally, states = time.monotonic(), Tally(), ZERO_STATES
        with tqdm(total=self.total_steps, desc="Training", unit="step", disable=not is_main) as bar:
            for starts_epoch, window in islice(self._windows(), self.total_steps):
                own = window.rows(first_row, first_row + rows).to(self.accelerator.device)
                sums, states = self.scorer(own, ZERO_STATES if starts_epoch else states)
                num_targets = int(window.mask.sum())  # of both directions and all processes
                if self._update(sums[:, 0].sum(), num_targets):
                    tally.add(self.accelerator.reduce(sums.detach(), "sum"))
                else:
                    states = ZERO_STATES  # they may not be finite either
                self.step += 1
                self.words_trained += num_targets // 2
                self.seconds = time.monotonic() - started
                bar.update()
                is_due = self.step % self.arguments.logging_steps == 0
                if tally.num_targets and (is_due or self.step == self.total_steps):
                    self.latest_figures, tally = tally.figures(), Tally()
                    if is_main:
                        parts = (describe_direction(self.latest_figures, d) for d in DIRECTIONS)
                        bar.write(f"step {self.step}: {' | '.join(parts)}")
                yield self.step
        self._check_result(window)

    @torch.no_grad()
    def _check_result(self, window: Window) -> None:
        """Steps can ruin a model without any gradient showing it, the last step above all."""
        sums, _ = WindowScorer(self.model).eval()(window.to(self.accelerator.device), ZERO_STATES)
        if not sums[:, 0].sum() / sums[:, 2].sum() < _RUINED_LOSS:
            raise InputError(
                "Training has diverged: it ends far worse than guessing. Lower --learning_rate."
            )

    def settings(self) -> dict[str, Any]:
        """What has been done so far, for the model card."""
        return {
            "steps": self.step,
            "steps skipped for a non-finite gradient": self.skipped_steps,
            "epochs": round(self.words_trained / self.streams.num_targets, 2),
            "rows a step, over all processes": self.streams.rows,
            "words a row": self.streams.steps,
            "share of lines read from a zero state": self.arguments.fresh_line_share,
            "optimizer": f"AdamW, weight decay {self.arguments.weight_decay}",
            "peak learning rate": self.peak_rate,
            "schedule": f"{self.warmup_steps} steps up, then down to 0 at {self.total_steps}",
            "max_grad_norm": self.arguments.max_grad_norm,
            "seed": self.arguments.seed,
            "processes": self.accelerator.num_processes,
            "device": self.accelerator.device.type,
            "mixed precision": self.accelerator.mixed_precision,
            "seconds": round(self.seconds),
        }

    def _windows(self) -> Iterator[tuple[bool, Window]]:
        for epoch in count():
            shuffler = np.random.default_rng([self.arguments.seed, epoch])
            windows = self.streams.windows(self.arguments.fresh_line_share, shuffler)
            for index, window in enumerate(windows):
                yield index == 0, window

    def _update(self, loss_sum: Tensor, num_targets: int) -> bool:
        """Take one step, unless the gradient is not finite. All processes decide alike."""
        # DDP takes the mean of the processes' gradients, and the sum is what is wanted.
        self.accelerator.backward(loss_sum * self.accelerator.num_processes / num_targets)
        limit = self.arguments.max_grad_norm or math.inf
        is_finite = bool(
            self.accelerator.clip_grad_norm_(self.scorer.parameters(), limit).isfinite()
        )
        for group in self.optimizer.param_groups:
            group["lr"] = self._learning_rate()
        # In fp16 the scaler skips the step itself, and must see it to lower its scale.
        if is_finite or self.accelerator.scaler is not None:
            self.optimizer.step()
        self.optimizer.zero_grad()

        self.skipped_steps += not is_finite
        self._skipped_in_a_row = 0 if is_finite else self._skipped_in_a_row + 1
        if self._skipped_in_a_row == _MAX_SKIPPED_IN_A_ROW:
            raise InputError(
                f"Training has diverged: {_MAX_SKIPPED_IN_A_ROW} gradients in a row were not "
                "finite. Lower --learning_rate."
            )
        return is_finite

    def _learning_rate(self) -> float:
        assert self.peak_rate is not None
        if self.step < self.warmup_steps:
            return self.peak_rate * (self.step + 1) / self.warmup_steps
        return (
            self.peak_rate * (self.total_steps - self.step) / (self.total_steps - self.warmup_steps)
        )
