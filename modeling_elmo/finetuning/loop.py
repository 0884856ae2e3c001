"""Runs transformers' `Trainer`, evaluates after each epoch, and restores the best weights."""

import logging
import math
import tempfile
from collections import defaultdict
from typing import Any

import torch
from datasets import Dataset
from tqdm import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from ..model.errors import InputError
from ..model.task_model import ElmoTaskModel
from ..ops.cpu.bf16_products import allow_bf16_products
from .arguments import FinetuningArguments
from .batches import Batches
from .task import Metrics
from .taught_batches import TaughtBatches

logger = logging.getLogger(__name__)

_MAX_EPOCHS, _MIN_EPOCHS = 10, 3
# By default a run reads about this many positions, which takes a small model a few minutes.
_POSITIONS_PER_RUN = 1_700_000
_POSITIONS_WITH_A_TEACHER = 6_000_000  # There is then much more text to learn from.


class BestEpochCallback(TrainerCallback):
    def __init__(self, model: ElmoTaskModel, validation: Batches, main_metric: str) -> None:
        self._model, self._validation, self._main_metric = model, validation, main_metric
        self._weights: dict[str, torch.Tensor] = {}
        self._bar: Any = None
        self.epoch = self.best_epoch = 0
        self.best_metrics: Metrics = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = tqdm(total=state.max_steps, disable=None if args.should_save else True)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" not in logs:
            return
        if not math.isfinite(loss := float(logs["loss"])):
            raise InputError("Training has diverged. Lower the two learning rates.")
        self.epoch += 1
        metrics = self._validation.evaluate(self._model)
        if args.should_save:
            scores = format_metrics(metrics)
            logger.info(f"epoch {self.epoch}: loss {loss:.4f}; validation {scores}")
        if not self.best_epoch or metrics[self._main_metric] > self.best_metrics[self._main_metric]:
            self.best_epoch, self.best_metrics = self.epoch, metrics
            trained = ((n, w) for n, w in self._model.named_parameters() if w.requires_grad)
            self._weights = {name: weight.detach().to("cpu", copy=True) for name, weight in trained}

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
        self._model.load_state_dict(self._weights, strict=False)


def format_metrics(metrics: Metrics) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in metrics.items())


class OneDeviceArguments(TrainingArguments):
    """Avoids `DataParallel`, which multiplies the batch. Several GPUs need `accelerate launch`."""

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)


def training_device(arguments: FinetuningArguments) -> torch.device:
    """Return the device that `Trainer` will use in this process."""
    return OneDeviceArguments(use_cpu=_uses_cpu(arguments), report_to="none").device


def _uses_cpu(arguments: FinetuningArguments) -> bool:
    return arguments.device == "cpu" or not torch.accelerator.is_available()


def _trainer_arguments(
    arguments: FinetuningArguments, training: Batches | TaughtBatches, scratch: str
) -> TrainingArguments:
    positions, least = _POSITIONS_PER_RUN, _MIN_EPOCHS
    if arguments.teacher:
        positions, least = _POSITIONS_WITH_A_TEACHER, 1
    epochs = min(max(positions // sum(training.lengths), least), _MAX_EPOCHS)
    return OneDeviceArguments(
        scratch,
        num_train_epochs=arguments.num_train_epochs or epochs,
        per_device_train_batch_size=arguments.per_device_train_batch_size,
        warmup_steps=0.05,
        # Grouping saves padding, but a batch of short sentences would overweight each of its tags.
        train_sampling_strategy="random" if arguments.task == "token" else "group_by_length",
        seed=arguments.seed,
        use_cpu=_uses_cpu(arguments),
        logging_strategy="epoch",
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
    )


def _optimizer(model: ElmoTaskModel, arguments: FinetuningArguments) -> torch.optim.Optimizer:
    by_rate, bilm_rate = defaultdict(list), arguments.bilm_rate(model.config)
    for name, weight in model.named_parameters():
        rate = bilm_rate if name.startswith("elmo.") else arguments.learning_rate
        # These few weights must move far, and Adam moves each by only about the rate per step.
        needs_high_rate = name.endswith(("scalar_mix.weights", "crf.transitions"))
        if weight.requires_grad:
            by_rate[10 * rate if needs_high_rate else rate].append(weight)
    groups = [{"params": weights, "lr": rate} for rate, weights in by_rate.items()]
    return torch.optim.AdamW(groups, weight_decay=arguments.weight_decay, fused=True)


def train(
    model: ElmoTaskModel,
    training: Batches | TaughtBatches,
    validation: Batches,
    main_metric: str,
    arguments: FinetuningArguments,
) -> tuple[BestEpochCallback, bool]:
    """Train the model. Return the callback with its scores, and whether this process saves."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = _trainer_arguments(arguments, training, scratch)
        model.to(settings.device)  # type: ignore[arg-type]
        if model.config.freeze_bilm:
            if isinstance(training, Batches):  # Raw text is too large, and read too few times.
                training.cache_vectors(model)
            validation.cache_vectors(model)
        rows = {"index": range(len(training.lengths)), "length": training.lengths}
        callback = BestEpochCallback(model, validation, main_metric)
        trainer = Trainer(
            model,
            settings,
            data_collator=training.collate,
            train_dataset=Dataset.from_dict(rows),
            callbacks=[callback],
            optimizers=(_optimizer(model, arguments), None),
        )
        trainer.remove_callback(PrinterCallback)
        with allow_bf16_products(arguments.bf16_products):
            trainer.train()
    return callback, settings.should_save
