"""How AllenNLP's PyTorch modules lay out their weights. ELMoForManyLangs has the same modules."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...model.configuration import ElmoConfig


def lstm_names(config: ElmoConfig) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Yield each LSTM tensor's AllenNLP name, `ElmoModel` name and shape, in AllenNLP's order.

    Only the names differ: the values need no conversion.
    """
    size, cells = config.projection_size, config.cell_size
    parts = [
        ("input_linearity.weight", "input_gates.weight", (4 * cells, size)),
        ("state_linearity.weight", "state_gates.weight", (4 * cells, size)),
        ("state_linearity.bias", "input_gates.bias", (4 * cells,)),
        ("state_projection.weight", "projection.weight", (size, cells)),
    ]
    for depth in range(config.num_hidden_layers):
        for direction in ("forward", "backward"):
            for allennlp_name, model_name, shape in parts if config.lstm_projection else parts[:-1]:
                layer = f"bilm.{direction}_stack.layers.{depth}"
                yield f"{direction}_layer_{depth}.{allennlp_name}", f"{layer}.{model_name}", shape


def highway_names(depth: int, kind: str) -> tuple[str, str]:
    """Return `ElmoModel`'s names for the transform and gate of a highway's "weight" or "bias"."""
    highway = f"token_encoder.char_cnn.highways.{depth}"
    return f"{highway}.transform.{kind}", f"{highway}.gate.{kind}"


def split_highway(joined: Tensor) -> tuple[Tensor, Tensor]:
    """Split AllenNLP's tensor into transform and gate. Its gate keeps the input, so negate it."""
    transform, gate = joined.chunk(2)
    return transform, -gate


def join_highway(transform: Tensor, gate: Tensor) -> Tensor:
    return torch.cat([transform, -gate])
