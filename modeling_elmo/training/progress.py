"""How far a run has come, and the learning rate that follows from it."""

import math
from dataclasses import dataclass, field
from typing import Any

from .arguments import PretrainingArguments


def zero_sums() -> list[list[float]]:
    return [[0.0] * 3, [0.0] * 3]


@dataclass
class Progress:
    """A run's counters and metrics. Checkpoints store them, so a new field needs a default."""

    step: int = 0
    epoch: int = 0
    window: int = 0  # This is the index of the next window in the epoch.
    windows_in_epoch: int = 1
    rows: int = 0
    processes: int = 1
    words: int = 0
    seconds: float = 0.0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    # These hold `MetricSums.sums` since the last report, and since the epoch began.
    recent_sums: list[list[float]] = field(default_factory=zero_sums)
    epoch_sums: list[list[float]] = field(default_factory=zero_sums)
    epoch_began: float = 0.0  # This is the value that `seconds` had then.
    latest_figures: dict[str, float] = field(default_factory=dict)
    losses: list[tuple[int, float]] = field(default_factory=list)
    validations: list[dict[str, Any]] = field(default_factory=list)  # Each has metrics and "step".

    @property
    def epochs(self) -> float:
        return self.epoch + self.window / self.windows_in_epoch

    def advance(self) -> None:
        self.step += 1
        self.window = (self.window + 1) % self.windows_in_epoch
        self.epoch += self.window == 0

    def resize_epoch(self, rows: int, windows_in_epoch: int) -> None:
        """Set the batch size and the epoch's length, keeping the fraction of it that is done."""
        self.window = self.window * windows_in_epoch // self.windows_in_epoch
        self.rows, self.windows_in_epoch = rows, windows_in_epoch


class Schedule:
    def __init__(self, arguments: PretrainingArguments, progress: Progress, width: int) -> None:
        """`width` is the model's `projection_size`."""
        self._arguments, self._progress = arguments, progress
        epochs, windows = arguments.num_train_epochs, progress.windows_in_epoch
        self._length = arguments.max_steps or math.ceil(epochs * windows)
        # After a change of batch size, the epochs done equal a different number of steps.
        counted = progress.step if arguments.max_steps else round(progress.epochs * windows)
        self._step_offset = progress.step - counted
        self.last_step = self._length + self._step_offset
        warmup = arguments.warmup_steps
        self.warmup_steps = self._length // 20 if warmup is None else warmup
        narrowness = 64 / max(64, width)  # Wider layers need smaller steps.
        rates = {"muon": 0.012 * narrowness**0.5, "adamw": 0.008 * narrowness, "adagrad": 0.2}
        default = rates[arguments.optim]
        self.peak_rate = default if arguments.learning_rate is None else arguments.learning_rate

    @property
    def is_done(self) -> bool:
        return self._progress.step >= self.last_step

    @property
    def is_averaging(self) -> bool:
        """Whether the step just taken is among those whose weights are averaged."""
        return self.last_step - self._progress.step < self._arguments.average_last * self._length

    def learning_rate(self) -> float:
        step = self._progress.step - self._step_offset
        if step < self.warmup_steps:
            return self.peak_rate * (step + 1) / self.warmup_steps
        left = (self._length - step) / (self._length - self.warmup_steps)
        shares = {"linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2, "constant": 1}
        return self.peak_rate * shares[self._arguments.lr_scheduler_type]
