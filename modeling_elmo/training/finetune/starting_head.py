"""Puts a head on the starting model, and keeps what fits of any head that it already has."""

from typing import Any

import torch

from ...convert.word_vectors.table import WordTable
from ...model.configuration import ElmoConfig
from ...model.options import HEAD_OPTIONS, REGRESSION, label_names, problem_type_of
from ...model.task_model import ElmoTaskModel
from ...model.words import MARKERS
from ...tasks import task_class
from ...tasks.base import Task
from ...tasks.regression import output_layer
from ..memory import check_fits
from .settings import FinetuningSettings

_SHAPE_OPTIONS = (
    "head_size",
    "head_lstm_layers",
    "head_input_layer",
    "share_word_vectors",
    "mix_layer_norm",
    "mix_norm_by_sentence",
)


def why_not_kept(start: Any, settings: FinetuningSettings) -> str | None:
    """Return why a fine-tuned model's head cannot be trained further, if it cannot."""
    if settings.new_head:
        return "--new_head asks for that"
    if settings.linear_probe:
        return "--linear_probe asks for that"
    if type(start) is not task_class(settings.task).model_class:
        return "the starting model's is for another task"
    if settings.word_vectors:
        return "it has --word_vectors to read"
    options = settings.config_options()
    for name in _SHAPE_OPTIONS:
        if options.get(name, old := getattr(start.config, name)) != old:
            return f"the starting model's has another {name}"
    return None


def with_head(
    start: Any,
    keeps_head: bool,
    table: WordTable | None,
    task: Task,
    settings: FinetuningSettings,
) -> tuple[ElmoTaskModel, str | None]:
    """Return the model to train and, if it has an earlier head, a sentence about that."""
    dropped = {"id2label", "label2id", "problem_type", "use_crf", "freeze_bilm"}
    dropped |= set() if keeps_head else {*HEAD_OPTIONS, "head_word_vectors"}
    kept = {key: x for key, x in start.config.to_dict().items() if key not in dropped}
    if not start.reads_vocabulary:
        kept |= {"vocab_size": len(MARKERS), "vocab_padding": 0}
    if table is not None:
        kept["head_word_vectors"] = table.shape
    config = ElmoConfig(**(kept | task.config_options | settings.config_options()))
    check_fits(task.model_class, config, settings.device)
    model = task.model_class(config)
    model.elmo.load_state_dict(start.base_model.state_dict())
    if table is not None:
        model.get_submodule("head_vectors").load_state_dict(table.weights)
    return model, _copy_head(start, model, task) if keeps_head else None


@torch.no_grad()
def _copy_head(start: Any, model: Any, task: Task) -> str:
    by_label = ("classifier.tag_scores.", "classifier.text_scores.", "classifier.crf.")
    weights = {name: x for name, x in start.state_dict().items() if not name.startswith(by_label)}
    model.load_state_dict(weights, strict=False)
    whole = "The starting model's head is kept."
    if not task.labels.names:
        return whole
    old, new = label_names(start.config), label_names(model.config)
    if (kind := problem_type_of(model.config)) != (old_kind := problem_type_of(start.config)):
        return f"The starting model's head was for {old_kind}, so its last layer is new."
    if kind == REGRESSION and len(old) == 1:
        old = new
    shared = [name for name in new if name in old]
    rows, old_rows = ([names.index(name) for name in shared] for names in (new, old))
    for name in ("weight", "bias"):
        getattr(output_layer(model), name)[rows] = getattr(output_layer(start), name)[old_rows]
    task.to_training_scale(model)
    if all(getattr(each.classifier, "crf", None) for each in (start, model)):
        here, there = torch.tensor([*rows, -1]), torch.tensor([*old_rows, -1])  # The edge is last.
        transitions = start.classifier.crf.transitions[there[:, None], there]
        model.classifier.crf.transitions[here[:, None], here] = transitions
    added, removed = ([x for x in names if x not in shared] for names in (new, old))
    changes = [
        f"{str(x)[:200]} {what}" for x, what in ((added, "are new"), (removed, "are dropped")) if x
    ]
    return f"{whole[:-1]}, but of its labels {' and '.join(changes)}." if changes else whole
