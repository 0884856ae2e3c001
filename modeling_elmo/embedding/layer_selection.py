"""Selects which layers to return, and whether to pool them into one vector per sentence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..model.configuration import ElmoConfig
from ..model.errors import InputError
from ..model.packing import State
from .options import LAYER_NAMES, POOLS


class BatchOutput(NamedTuple):
    """The model's output for a batch. `mix` is a function, so it is computed only on demand."""

    layers: Sequence[Tensor]
    mix: Callable[[], Tensor]
    state: State | None


@dataclass(frozen=True)
class LayerSelection:
    layers: str | int = "mix"
    pool: str | None = None

    def check(self, config: ElmoConfig) -> None:
        top, layers = config.num_hidden_layers, self.layers
        is_number = isinstance(layers, Integral) and not isinstance(layers, bool)
        if not (int(layers) in range(-top - 1, top + 1) if is_number else layers in LAYER_NAMES):
            raise InputError(
                f"layers is {layers!r}, but must be one of {', '.join(LAYER_NAMES)}, or a number "
                f"from 0 to {top}."
            )
        if self.pool not in (None, *POOLS):
            raise InputError(f"pool is {self.pool!r}, but must be {', '.join(POOLS)} or None.")

    def shape(self, config: ElmoConfig, words: int) -> tuple[int, ...]:
        """Return the shape of the array for one sentence with this many words."""
        layers = [config.num_hidden_layers + 1] if self.layers == "all" else []
        return *layers, *([] if self.pool else [words]), config.hidden_size

    def select(self, output: BatchOutput) -> list[NDArray[np.float32]]:
        """Return [batch, positions, width] arrays: one per layer for "all", and otherwise one."""
        layers = output.layers
        if self.layers == "mix":
            layers = (output.mix(),)
        elif self.layers in ("average", "sum"):
            total = sum((layer.float() for layer in layers[1:]), layers[0].float())
            layers = (total / len(layers) if self.layers == "average" else total,)
        elif self.layers != "all":
            layers = (layers[-1 if self.layers == "top" else int(self.layers)],)
        return [layer.float().cpu().numpy() for layer in layers]
