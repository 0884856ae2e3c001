"""Runs `Trainer` from the start or from a checkpoint, and keeps the best epoch's weights."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PrinterCallback, TrainerCallback, TrainingArguments
from transformers.integrations import get_reporting_integration_callbacks

from ...console import format_scores, progress_bar
from ...distributed import Processes
from ...model.configuration import ElmoConfig
from ...model.errors import InputError
from ...model.task_model import ElmoTaskModel
from ...ops.cpu.bf16_products import allow_bf16_products
from .batches import DistillationBatches, LabelledBatches, Metrics
from .checkpoints import Checkpoint, EpochProgress, FinetuningFolder
from .settings import FinetuningSettings
from .trainer import Loss, TaskTrainer, diverged

logger = logging.getLogger(__name__)


_MAX_EPOCHS, _MIN_EPOCHS = 10, 3
_MIN_TAGGER_STEPS = 50  # After ten steps on a few dozen sentences, a tagger still finds nothing.
# By default a run reads about this many positions, which takes a small model a few minutes.
_POSITIONS_PER_RUN = 1_700_000
_POSITIONS_WITH_A_TEACHER = 6_000_000  # There is then much more text to learn from.


class BestEpochCallback(TrainerCallback):
    log: Callable[[Metrics], None]  # `Trainer.log`, which reaches the trackers

    def __init__(
        self,
        model: ElmoTaskModel,
        validation: LabelledBatches,
        metric: str,
        settings: FinetuningSettings,
        folder: FinetuningFolder,
        processes: Processes,
        saved: Checkpoint | None,
    ) -> None:
        self._model, self._validation, self._metric = model, validation, metric
        self._settings, self._folder, self._processes = settings, folder, processes
        self._bar: Any = None
        self.progress = saved.progress if saved else EpochProgress()
        self.best_weights: dict[str, Tensor] = saved.best_weights if saved else {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        options = {"initial": state.global_step, "disable": not args.should_save, "unit": "step"}
        self._bar = progress_bar(None, "Training", state.max_steps, **options)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()
        # An epoch's last step is saved after its validation, which a resumed run would not repeat.
        ends_epoch = math.isclose(state.epoch, round(state.epoch), abs_tol=1e-9)
        if state.global_step % self._settings.save_steps == 0 and not ends_epoch:
            control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" not in logs:
            return
        # A run continues after one bad batch, but not with weights that give no finite loss.
        if not math.isfinite(loss := float(logs["loss"])) and self.progress.skipped_in_a_row:
            raise diverged("the epoch's loss and its last gradient")
        progress, metrics = self.progress, self._validation.evaluate(self._model)
        progress.epoch += 1
        self.log({f"eval_{name}": value for name, value in metrics.items()})
        report = f"epoch {progress.epoch}: loss {loss:.4f}; validation {format_scores(metrics)}"
        if progress.skipped_steps:
            report += f"; steps skipped so far: {progress.skipped_steps}"
        if not progress.best_epoch or self._is_better(metrics, progress.best_metrics):
            progress.best_epoch, progress.best_metrics = progress.epoch, metrics
            trained = ((n, w) for n, w in self._model.named_parameters() if w.requires_grad)
            self.best_weights = {name: w.detach().to("cpu", copy=True) for name, w in trained}
        if progress.epoch - progress.best_epoch == self._settings.early_stopping_patience:
            control.should_training_stop = True
            report += f"\nStopping, as {self._metric} was best in epoch {progress.best_epoch}."
        control.should_save = not control.should_training_stop
        if args.should_save:
            logger.info(report)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._processes.on_main(
            lambda: self._folder.complete(state.global_step, self.progress, self.best_weights)
        )

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
        self._model.load_state_dict(self.best_weights, strict=False)

    def _is_better(self, metrics: Metrics, best: Metrics) -> bool:
        task, settings = self._validation.task, self._settings
        new, old = metrics[self._metric], best[self._metric]
        if new == old:  # A later epoch has seen more letter cases, which validation may not test.
            is_augmented = settings.augmentation and task.scores_raw_text
            return is_augmented and not settings.early_stopping_patience
        return new < old if self._metric in task.error_metrics else new > old


class OneDeviceArguments(TrainingArguments):
    """Avoids `DataParallel`, which multiplies the batch. Several GPUs need `accelerate launch`."""

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)

    @property
    def device(self) -> torch.device:
        # accelerate calls a process's CPU "cpu:0", to which `torch.load` cannot restore a state.
        device = super().device
        return torch.device("cpu") if device.type == "cpu" else device


def make_trainer_arguments(settings: FinetuningSettings) -> TrainingArguments:
    """Return `Trainer`'s arguments. Making them starts the processes' group."""
    uses_cpu = settings.device == "cpu" or not torch.accelerator.is_available()
    precision = settings.precision or os.environ.get("ACCELERATE_MIXED_PRECISION")
    if uses_cpu and precision == "fp16":
        raise InputError("fp16 needs a GPU. On a CPU, use bf16 or leave it out.")
    try:
        trainer_arguments = OneDeviceArguments(
            str(settings.output_dir),
            per_device_train_batch_size=settings.batch_size,
            gradient_accumulation_steps=settings.gradient_accumulation_steps,
            warmup_steps=settings.warmup_steps,
            lr_scheduler_type=settings.lr_scheduler_type.replace(
                "constant", "constant_with_warmup"
            ),
            bf16=settings.precision == "bf16",
            fp16=settings.precision == "fp16",
            seed=settings.seed,
            use_cpu=uses_cpu,
            logging_strategy="epoch",
            logging_nan_inf_filter=False,
            save_strategy="no",  # The callback asks for each checkpoint.
            report_to=list(settings.report_to) or "none",
            disable_tqdm=True,
            remove_unused_columns=False,
        )
        for tracker in get_reporting_integration_callbacks(trainer_arguments.report_to):
            tracker()  # This fails if its package is missing.
    except (ValueError, RuntimeError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{cause} Check --report_to and --precision.") from error
    if precision == "fp32":  # `Trainer` has no way to say so, and takes the launcher's setting.
        trainer_arguments.mixed_precision = "no"
    return trainer_arguments


def count_epochs(
    settings: FinetuningSettings,
    training: LabelledBatches | DistillationBatches,
    is_earlier_run: bool,
) -> int:
    positions, least = _POSITIONS_PER_RUN, _MIN_EPOCHS
    if settings.teacher:
        positions, least = _POSITIONS_WITH_A_TEACHER, 1
    fitting = min(max(positions // sum(training.lengths), least), _MAX_EPOCHS)
    if training.task.layout.labels_words and not is_earlier_run:
        steps = math.ceil(len(training.lengths) / settings.batch_size)
        fitting = max(fitting, math.ceil(_MIN_TAGGER_STEPS / steps))
    return settings.num_train_epochs or fitting


def _optimizer(model: ElmoTaskModel, settings: FinetuningSettings) -> torch.optim.Optimizer:
    by_rate, bilm_rate = defaultdict(list), settings.bilm_rate(model.config)
    for name, weight in model.named_parameters():
        rate = bilm_rate if name.startswith("elmo.") else settings.learning_rate
        # These few weights must move far, and Adam moves each by only about the rate per step.
        needs_high_rate = name.endswith(("scalar_mix.weights", "crf.transitions"))
        if weight.requires_grad:
            by_rate[10 * rate if needs_high_rate else rate].append(weight)
    groups = [{"params": weights, "lr": rate} for rate, weights in by_rate.items()]
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)


def find_checkpoint(
    settings: FinetuningSettings,
    folder: FinetuningFolder,
    processes: Processes,
) -> Checkpoint | None:
    """Return the main process's latest checkpoint, which every process must be able to read."""
    folder.run |= {"the number of processes": processes.size}
    own = folder.run, settings.save_steps
    if any(other != own for other in processes.gather(own)):
        raise InputError("The machines have different examples or flags. Give each the same.")
    if (step := processes.on_main(folder.latest)) is None:
        return None
    read: list[Checkpoint] = []  # A result of `on_all` would be sent to every other process.
    processes.on_all(lambda: read.append(folder.read(step)))
    return read[0]


def train(
    model: ElmoTaskModel,
    training: LabelledBatches | DistillationBatches,
    validation: LabelledBatches,
    metric: str,
    loss: Loss | None,
    settings: FinetuningSettings,
    trainer_arguments: TrainingArguments,
    folder: FinetuningFolder,
    processes: Processes,
    saved: Checkpoint | None,
) -> EpochProgress:
    """Train the model, and leave it with the weights of its best epoch."""
    callback = BestEpochCallback(model, validation, metric, settings, folder, processes, saved)
    if saved and processes.is_main:
        logger.info(f"Resuming from {saved.path}.")
    if saved:  # The checkpoint may be from before its starting model was converted with this norm.
        by_sentence = ElmoConfig.from_pretrained(saved.path).mix_norm_by_sentence
        model.config.mix_norm_by_sentence = model.scalar_mix.norm_by_sentence = by_sentence
    model.to(trainer_arguments.device)  # type: ignore[arg-type]
    if model.config.freeze_bilm:
        if isinstance(training, LabelledBatches):  # Raw text is too large, and read too few times.
            training.cache_vectors(model)
        validation.cache_vectors(model)
    trainer = TaskTrainer(
        model,
        trainer_arguments,
        training,
        settings.batch_words,
        settings.augmentation,
        loss,
        callback.progress,
        callbacks=[callback],
        optimizers=(_optimizer(model, settings), None),
    )
    callback.log = trainer.log
    trainer.remove_callback(PrinterCallback)
    with allow_bf16_products(settings.bf16_products and settings.precision != "fp32"):
        trainer.train(str(saved.path) if saved else None)
    # This also holds the main process back from deleting a checkpoint that another still reads.
    processes.on_all(trainer.check_has_learned)
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)  # The test is in float32.
    return callback.progress
