"""With few labels, a classifier is logistic regression on the frozen model's mean vector.

Fine-tuning millions of weights on a few hundred examples is erratic, and the tenth that it holds
out is too small to choose an epoch. Here cross-validation chooses the L2 penalty and the
temperature, and gives the scores, so every example is both learned from and scored.
"""

from collections import defaultdict
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput

from ...tasks.examples import Split
from .batches import LabelledBatches
from .calibration import best_scale
from .results import Outcome

_FOLDS = 10
# These weigh the weights' squares against the summed loss, for vectors of a mean length of 1.
_PENALTIES = 0.2, 0.05, 0.01, 0.002
# The logits grow as the penalty falls. On development sets, a factor near this times the penalty's
# square root calibrated them.
_USUAL_SCALE = 1.5


def is_linear_probe(config: Any) -> bool:
    return config.freeze_bilm and not config.head_lstm_layers


def fit_linear_probe(
    model: Any,
    training: LabelledBatches,
    validation: LabelledBatches | None,
    class_weights: Tensor,
) -> Outcome:
    """Set the head's last layer. Without `validation`, the scores are cross-validated."""
    split, width = training.split, model.classifier.encoder.width

    def mean_vectors(**inputs: Tensor) -> Tensor:
        layers, mask, _, word_vectors = model.encode(token_type_ids=None, **inputs)
        return model.classifier.features(layers, mask, None, word_vectors)[:, :width]

    vectors = training.outputs(model, mean_vectors).double()  # [examples, width]
    mean = vectors.mean(dim=0)
    length = (vectors - mean).square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
    vectors = (vectors - mean) / length
    labels, folds = training.labels(), _folds(split)

    # Each fold's classifier leaves that fold out, and one more learns from all of the examples.
    count = int(folds.max()) + 1
    importance = (folds != torch.arange(count + 1)[:, None]) * class_weights[labels]
    trials = []
    for penalty in _PENALTIES:
        weights, biases = _fit(vectors, labels, len(class_weights), importance, penalty)
        held_out = (vectors @ weights.mT + biases[:, None])[folds, torch.arange(len(folds))]
        found = best_scale(held_out, labels, class_weights, _USUAL_SCALE * penalty**0.5)
        trials.append((*found, penalty, held_out, weights[-1], biases[-1]))
    _, scale, penalty, held_out, weight, bias = min(trials, key=lambda trial: trial[0])

    with torch.no_grad():
        layer = model.classifier.text_scores
        layer.weight.zero_()[:, :width] = scale * weight / length
        layer.bias.copy_(scale * (bias - weight @ mean / length))
    summary = "This is logistic regression on the frozen model's mean vector."
    if validation is None:
        output = SequenceClassifierOutput(logits=held_out)
        metrics = training.metrics(split.task.decode(output, split.texts))
        summary += f" Its validation scores are from {count}-fold cross-validation."
    else:
        metrics = validation.evaluate(model)
    return Outcome(metrics, summary, {"biLM": "frozen", "L2 penalty": penalty}, summary)


def _folds(split: Split) -> Tensor:
    """Return each example's fold. Labels are spread evenly, and equal texts stay together.

    So do neighbours in the file. They are often from one document, and learning from some of them
    would make the others look easier than new text is.
    """
    groups, by_label = defaultdict(list), defaultdict(list)
    for number, example in enumerate(split.examples):
        groups[repr(example.texts)].append(number)
    for group in groups.values():
        by_label[split.targets[group[0]]].append(group)
    folds, turns = torch.zeros(len(split.examples), dtype=torch.long), cycle(range(_FOLDS))
    for own in by_label.values():
        for group, fold in zip(own, sorted(islice(turns, len(own))), strict=True):
            folds[group] = fold
    return folds


@torch.enable_grad()
def _fit(
    vectors: Tensor, labels: Tensor, classes: int, importance: Tensor, penalty: float
) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression for each row of `importance` [fits, examples], all at once.

    Returns the weights [fits, classes, width] and the biases [fits, classes].
    """
    # The bias is penalised as a weight, or it would have no end for a class that a fold lacks.
    inputs = nn.functional.pad(vectors, (0, 1), value=1.0)
    weights = inputs.new_zeros(len(importance), classes, inputs.shape[1]).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weights],
        max_iter=100,
        tolerance_change=1e-7,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        logits, targets = weights @ inputs.T, labels.expand_as(importance)
        losses = nn.functional.cross_entropy(logits, targets, reduction="none")
        total = ((importance * losses).sum() + penalty * weights.square().sum() / 2) / len(labels)
        total.backward()
        return total.detach()

    optimizer.step(objective)
    return weights.detach()[..., :-1], weights.detach()[..., -1]
