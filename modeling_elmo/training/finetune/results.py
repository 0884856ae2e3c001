"""Records how a task model was trained and how it scores, and saves it."""

import logging
from dataclasses import dataclass
from typing import Any

from ...console import format_scores
from ...hub.cards import has_owners_card
from ...hub.credits import recorded_credits
from ...hub.provenance import History, record_provenance
from ...model.configuration import ElmoConfig
from ...model.task_model import ElmoTaskModel
from ...model.tokenization import ElmoTokenizer
from ...tasks.examples import Split
from .batches import Metrics
from .checkpoints import EpochProgress, FinetuningFolder
from .settings import FinetuningSettings

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    metrics: Metrics  # of validation
    summary: str  # for the card
    facts: dict[str, Any]  # for the card
    report: str  # for the log
    epoch: int = 1
    skipped_steps: int = 0

    @classmethod
    def of_epochs(
        cls, progress: EpochProgress, settings: FinetuningSettings, config: ElmoConfig
    ) -> "Outcome":
        summary = (
            "Fine-tuned with `elmo finetune`. The validation examples chose the epoch, so their "
            "scores are slightly optimistic."
        )
        facts = {
            "epochs": progress.epoch,
            "epoch kept": progress.best_epoch,
            "steps skipped for a non-finite gradient": progress.skipped_steps,
            "batch size a process": settings.batch_size,
            "peak learning rate": settings.learning_rate,
            "biLM": "frozen" if config.freeze_bilm else f"tuned at {settings.bilm_rate(config):g}",
            "BiLSTM layers in the head": config.head_lstm_layers,
        }
        epoch, skipped = progress.best_epoch, progress.skipped_steps
        return cls(progress.best_metrics, summary, facts, f"Kept epoch {epoch}.", epoch, skipped)


def layer_weights(model: ElmoTaskModel) -> list[float]:
    if (only := model.config.head_input_layer) is not None:
        return [float(n == only) for n in range(model.config.num_hidden_layers + 1)]
    return model.scalar_mix.weights.softmax(dim=0).tolist()


def record_training(
    model: ElmoTaskModel,
    settings: FinetuningSettings,
    splits: dict[str, Split],
    outcome: Outcome,
    results: dict[str, Metrics],
    sources: dict[str, dict[str, Any]],
) -> None:
    def describe(split: Split, metrics: Metrics) -> dict[str, Any]:
        shown = {key.replace("_", " "): round(x, 4) for key, x in metrics.items()}
        return {"file": split.source.name, "examples": len(split.examples), **shown}

    config, validation = model.config, splits.get("eval") or splits["train"]
    task = validation.task
    sections = {
        "training": {
            "task": settings.task,
            **(describe(splits["train"], {}) if "train" in splits else {}),
            **outcome.facts,
            **({"CRF": config.use_crf} if task.layout.labels_words else {}),
            "seed": settings.seed,
            "learned layer weights": [round(weight, 3) for weight in layer_weights(model)],
        },
        "validation": describe(validation, results["eval"]),
        **({"test": describe(splits["test"], results["test"])} if "test" in results else {}),
        **sources,
    }
    history = History.of(config).inherited(task=task.name, example=task.card_example)
    record_provenance(model, outcome.summary, history, **sections)


def save(
    model: ElmoTaskModel,
    tokenizer: ElmoTokenizer,
    outcome: Outcome,
    results: dict[str, Metrics],
    folder: FinetuningFolder,
) -> set[str]:
    """Write the model and its scores, and return the files' names."""
    weights = layer_weights(model)
    facts = {
        "epoch": outcome.epoch,
        "layer_weights": weights,
        "skipped_steps": outcome.skipped_steps,
    }
    files = {
        f"{split}_results.json": {**{f"{split}_{name}": x for name, x in metrics.items()}, **facts}
        for split, metrics in results.items()
    }
    names = folder.finish(model, tokenizer, files)
    if has_owners_card(folder.path):
        credits = " Add to it the credits in config.json." * bool(recorded_credits(model.config))
        logger.info(f"Your README.md is kept, so no model card is written.{credits}")
    if skipped := outcome.skipped_steps:
        logger.warning(f"Warning: {skipped} steps were skipped, as their gradient was not finite.")
    logger.info(f"{outcome.report} Layer weights: {', '.join(f'{x:.2f}' for x in weights)}")
    for name, metrics in results.items():
        logger.info(f"{'test' if name == 'test' else 'validation'}: {format_scores(metrics)}")
    return names
