"""The stock Trainer, with a score after each epoch and the best epoch's weights at the end."""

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
from .arguments import FinetuningArguments
from .batches import Batches
from .task import Figures

logger = logging.getLogger(__name__)

_MOST_EPOCHS, _FEWEST_EPOCHS = 10, 3
_USUAL_POSITIONS = 1_700_000  # in a whole run, which is some minutes for a small model


class Epochs(TrainerCallback):
    def __init__(self, model: ElmoTaskModel, validation: Batches, main_figure: str) -> None:
        self._model, self._validation, self._main_figure = model, validation, main_figure
        self._weights: dict[str, torch.Tensor] = {}
        self._bar: Any = None
        self.done = self.best = 0
        self.figures: Figures = {}  # of the best

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = tqdm(total=state.max_steps, disable=None if args.should_save else True)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" not in logs:
            return
        if not math.isfinite(loss := float(logs["loss"])):
            raise InputError("Training has diverged. Lower the two learning rates.")
        self.done += 1
        figures = self._validation.evaluate(self._model)
        if args.should_save:
            logger.info(f"epoch {self.done}: loss {loss:.4f}; validation {describe(figures)}")
        if not self.best or figures[self._main_figure] > self.figures[self._main_figure]:
            self.best, self.figures = self.done, figures
            trained = ((n, w) for n, w in self._model.named_parameters() if w.requires_grad)
            self._weights = {name: weight.detach().to("cpu", copy=True) for name, weight in trained}

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
        self._model.load_state_dict(self._weights, strict=False)


def describe(figures: Figures) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in figures.items())


class OneDeviceArguments(TrainingArguments):
    """Several GPUs need `accelerate launch`. Trainer's DataParallel would multiply the batch."""

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)


def _trainer_arguments(
    arguments: FinetuningArguments, training: Batches, scratch: str
) -> TrainingArguments:
    epochs = min(max(_USUAL_POSITIONS // sum(training.lengths), _FEWEST_EPOCHS), _MOST_EPOCHS)
    return OneDeviceArguments(
        scratch,
        num_train_epochs=arguments.num_train_epochs or epochs,
        per_device_train_batch_size=arguments.per_device_train_batch_size,
        warmup_steps=0.05,
        # Grouping saves padding, but a batch of short sentences would overweight each of its tags.
        train_sampling_strategy="random" if arguments.task == "token" else "group_by_length",
        seed=arguments.seed,
        use_cpu=arguments.device == "cpu" or not torch.accelerator.is_available(),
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
        # These few numbers have far to go, and Adam moves each by about the rate.
        is_slow = name.endswith(("scalar_mix.weights", "crf.transitions"))
        if weight.requires_grad:
            by_rate[10 * rate if is_slow else rate].append(weight)
    groups = [{"params": weights, "lr": rate} for rate, weights in by_rate.items()]
    return torch.optim.AdamW(groups, weight_decay=arguments.weight_decay, fused=True)


def train(
    model: ElmoTaskModel,
    training: Batches,
    validation: Batches,
    main_figure: str,
    arguments: FinetuningArguments,
) -> tuple[Epochs, bool]:
    """Also returns whether this is the process that saves."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = _trainer_arguments(arguments, training, scratch)
        model.to(settings.device)  # type: ignore[arg-type]
        if model.config.freeze_bilm:
            training.keep_vectors(model)
            validation.keep_vectors(model)
        rows = {"index": range(len(training.lengths)), "length": training.lengths}
        epochs = Epochs(model, validation, main_figure)
        trainer = Trainer(
            model,
            settings,
            data_collator=training.for_training,
            train_dataset=Dataset.from_dict(rows),
            callbacks=[epochs],
            optimizers=(_optimizer(model, arguments), None),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return epochs, settings.should_save
