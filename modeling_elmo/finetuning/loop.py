"""Sets up `Trainer` from the flags, and runs it from the start or from a checkpoint."""

import logging
from collections import defaultdict

import torch
from transformers import PrinterCallback, TrainingArguments
from transformers.integrations import get_reporting_integration_callbacks

from ..model.errors import InputError
from ..model.task_model import ElmoTaskModel
from ..ops.cpu.bf16_products import allow_bf16_products
from .arguments import FinetuningArguments
from .batches import Batches
from .best_epoch import BestEpochCallback, Progress
from .checkpoints import FinetuningFolder
from .taught_batches import TaughtBatches
from .trainer import Loss, TaskTrainer

logger = logging.getLogger(__name__)

_MAX_EPOCHS, _MIN_EPOCHS = 10, 3
# By default a run reads about this many positions, which takes a small model a few minutes.
_POSITIONS_PER_RUN = 1_700_000
_POSITIONS_WITH_A_TEACHER = 6_000_000  # There is then much more text to learn from.


class OneDeviceArguments(TrainingArguments):
    """Avoids `DataParallel`, which multiplies the batch. Several GPUs need `accelerate launch`."""

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)


def trainer_settings(arguments: FinetuningArguments) -> TrainingArguments:
    """Return `Trainer`'s arguments. Making them starts the processes' group."""
    uses_cpu = arguments.device == "cpu" or not torch.accelerator.is_available()
    if uses_cpu and arguments.precision == "fp16":
        raise InputError("fp16 needs a GPU. On a CPU, use bf16 or leave it out.")
    try:
        settings = OneDeviceArguments(
            str(arguments.output_dir),
            per_device_train_batch_size=arguments.per_device_train_batch_size,
            gradient_accumulation_steps=arguments.gradient_accumulation_steps,
            warmup_steps=arguments.warmup_steps,
            lr_scheduler_type=arguments.lr_scheduler_type.replace(
                "constant", "constant_with_warmup"
            ),
            bf16=arguments.precision == "bf16",
            fp16=arguments.precision == "fp16",
            seed=arguments.seed,
            use_cpu=uses_cpu,
            logging_strategy="epoch",
            logging_nan_inf_filter=False,
            save_strategy="no",  # The callback asks for each checkpoint.
            report_to=list(arguments.report_to) or "none",
            disable_tqdm=True,
            remove_unused_columns=False,
        )
        for tracker in get_reporting_integration_callbacks(settings.report_to):
            tracker()  # This fails if its package is missing.
    except (ValueError, RuntimeError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{cause} Check --report_to and --precision.") from error
    return settings


def _epochs(arguments: FinetuningArguments, training: Batches | TaughtBatches) -> int:
    positions, least = _POSITIONS_PER_RUN, _MIN_EPOCHS
    if arguments.teacher:
        positions, least = _POSITIONS_WITH_A_TEACHER, 1
    fitting = min(max(positions // sum(training.lengths), least), _MAX_EPOCHS)
    return arguments.num_train_epochs or fitting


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
    metric: str,
    loss: Loss | None,
    arguments: FinetuningArguments,
    settings: TrainingArguments,
    folder: FinetuningFolder,
) -> Progress:
    """Train the model, and leave it with the weights of its best epoch."""
    settings.num_train_epochs = _epochs(arguments, training)
    folder.run |= {"the number of epochs": settings.num_train_epochs}
    folder.run |= {"the number of processes": settings.world_size}
    callback, checkpoint = BestEpochCallback(model, validation, metric, arguments, folder), None
    if saved := folder.resume():
        checkpoint, callback.progress, callback.best_weights = (
            saved[0],
            Progress(**saved[1]),
            saved[2],
        )
        if settings.should_save:
            logger.info(f"Resuming from {checkpoint}.")
    model.to(settings.device)  # type: ignore[arg-type]
    if model.config.freeze_bilm:
        if isinstance(training, Batches):  # Raw text is too large, and read too few times.
            training.cache_vectors(model)
        validation.cache_vectors(model)
    trainer = TaskTrainer(
        model,
        settings,
        training,
        arguments.task == "token",
        arguments.batch_words,
        loss,
        callbacks=[callback],
        optimizers=(_optimizer(model, arguments), None),
    )
    callback.log = trainer.log
    trainer.remove_callback(PrinterCallback)
    with allow_bf16_products(arguments.bf16_products):
        trainer.train(checkpoint and str(checkpoint))  # type: ignore[arg-type]
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)  # The test is in float32.
    return callback.progress
