"""Temperature scaling (Guo et al. 2017), which makes a classifier as sure as it is right."""

import math

import torch
from torch import Tensor, nn

from ...model.task_model import ElmoTaskModel
from ...tasks.regression import output_layer
from .batches import LabelledBatches

_SCALES = torch.logspace(-1.5, 1.5, 121).tolist()
_PRIOR_SPREAD = 0.4  # This is the standard deviation of the scale's logarithm.


def best_scale(
    logits: Tensor, labels: Tensor, class_weights: Tensor, expected: float | None = None
) -> tuple[float, float]:
    """Return the lowest loss of held-out logits [examples, classes], and the factor that gives it.

    A few dozen examples say little about the factor, so an `expected` one is taken as a prior.
    """
    examples = len(labels)
    # A few examples that are all right would ask for certainty. By Laplace's rule of succession,
    # they support only about (n + 1) / (n + 2).
    options = {"label_smoothing": 2 / (examples + 2), "reduction": "sum"}

    def loss(scale: float) -> float:
        fit = nn.functional.cross_entropy(scale * logits.float(), labels, class_weights, **options)  # type: ignore[arg-type]
        return float(fit) + (math.log(scale / (expected or scale)) / _PRIOR_SPREAD) ** 2 / 2

    return min((loss(scale), scale) for scale in _SCALES)


@torch.no_grad()
def calibrate(model: ElmoTaskModel, validation: LabelledBatches, class_weights: Tensor) -> None:
    """Put the factor into the last layer, so that every runner has it. No prediction changes."""
    logits = validation.outputs(model, lambda **inputs: model(**inputs).logits)
    _, scale = best_scale(logits, validation.labels(), class_weights)
    for weight in output_layer(model).parameters():
        weight.mul_(scale)
