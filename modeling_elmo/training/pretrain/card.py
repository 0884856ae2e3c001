"""Record a run's data, settings and metrics for its model card."""

from typing import Any

from ...distributed import Processes
from ...hub.credits import add_credits, source_credits
from ...hub.provenance import History, record_provenance
from ...inference.perplexity import mean_loss
from ...model.words import UNK_ID
from .inputs import Inputs
from .progress import Progress, Schedule
from .settings import PretrainingSettings

_SUMMARY = (
    "{} with `elmo pretrain`, which does not train the layer mix. Perplexity is over words and one "
    "end marker a line, with unknown words as `<UNK>`."
)
_PLOTTED_POINTS = 50
_REGULARISERS = ("word_dropout", "weight_dropout", "average_last", "tie_word_embedding")


def describe_data(inputs: Inputs) -> dict[str, Any]:
    corpus = inputs.training.corpus
    skipped = {"lines left out as too long": corpus.skipped_lines} if corpus.skipped_lines else {}
    return {
        "training text": corpus.name,
        "lines read": corpus.num_lines,
        **skipped,
        "words read": corpus.num_words,
        "word splitting": inputs.tokenizer.word_splitting,
        "vocabulary, with the markers": len(inputs.tokenizer),
        "words outside the vocabulary": int(inputs.training.target_counts[0, UNK_ID]),
    }


def record_run(
    settings: PretrainingSettings,
    inputs: Inputs,
    progress: Progress,
    schedule: Schedule,
    processes: Processes,
    start: dict[str, Any],
    validation: dict[str, Any] | None = None,
) -> None:
    """Store the run in the model's config. `validation` has its current weights' metrics."""
    rows = {"batches": "whole lines, padded"}
    if settings.batching == "windows":
        rows = _readable(
            {"words a row": settings.window_length, "fresh_line_share": settings.fresh_line_share}
        )
    optimizer = {"muon": "Muon and AdamW", "adamw": "AdamW", "adagrad": "Adagrad"}[settings.optim]
    if settings.optim != "adagrad":
        optimizer += f", weight decay {settings.weight_decay}"
    training = {
        "steps": progress.step,
        "steps skipped for a non-finite gradient": progress.skipped_steps,
        "epochs": progress.epochs,
        "rows a step, over all processes": progress.rows,
        **rows,
        "softmax": inputs.model.config.softmax,
        "optimizer": optimizer,
        "peak learning rate": f"{schedule.peak_rate:g}",
        "schedule": f"{schedule.warmup_steps} steps up, then {settings.lr_scheduler_type} until "
        f"{schedule.last_step}",
        "loss_scale": settings.loss_scale,
        "max_grad_norm": settings.max_grad_norm,
        **{name: getattr(settings, name) for name in _REGULARISERS if getattr(settings, name)},
        "seed": settings.seed,
        "processes": processes.size,
        "device": processes.device.type,
        "mixed precision": processes.accelerator.mixed_precision,
        "seconds in steps": round(progress.seconds),
        **{f"latest {name}": value for name, value in progress.latest_figures.items()},
    }
    sections = {"data": describe_data(inputs), "training": _readable(training)}
    if validation is not None and inputs.validation is not None:
        sections["validation"] = _readable({"text": inputs.validation.corpus.name, **validation})
    if inputs.word_vectors:
        sections["word vectors"] = facts = dict(inputs.word_vectors)
        add_credits(inputs.model.config, facts.pop("credits"))
    if (teacher := inputs.teacher_vectors) and settings.teacher:
        weight = settings.teacher_weight
        sections["teacher"] = {"name": teacher.name, "layer": teacher.layer, "weight": weight}
        add_credits(inputs.model.config, source_credits(settings.teacher, teacher.name, "teacher"))
    if start:
        sections["starting model"] = start
    summary = _SUMMARY.format("Trained further" if start else "Trained from scratch")
    own = {"had_teacher": teacher is not None, "had_muon": settings.optim == "muon"}
    history = History.of(inputs.model.config).inherited(**own)
    record_provenance(inputs.model, summary, history, **sections)
    validated = [(found["step"], round(mean_loss(found), 4)) for found in progress.validations]
    curves = {"training": progress.losses, "validation": validated}
    thinned = {
        name: points[:: -(len(points) // _PLOTTED_POINTS + 1)][::-1]
        for name, points in curves.items()
        if points
    }
    inputs.model.config.provenance["losses"] = thinned  # type: ignore[index]


def _readable(facts: dict[str, Any]) -> dict[str, Any]:
    return {
        name.replace("_", " "): round(value, 3) if isinstance(value, float) else value
        for name, value in facts.items()
    }
