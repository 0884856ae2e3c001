"""Which vectors a user wants: a choice of layers, and perhaps one row a sentence."""

from dataclasses import dataclass
from numbers import Integral

import torch
from torch import Tensor

from ..core.base_model import ElmoOutput
from ..core.configuration import ElmoConfig
from ..core.errors import InputError

LAYER_NAMES = ("mix", "all", "top", "average", "sum")
POOLS = ("mean", "max")


@dataclass(frozen=True)
class Choice:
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
        """Of one sentence's result."""
        layers = [config.num_hidden_layers + 1] if self.layers == "all" else []
        return *layers, *([] if self.pool else [words]), config.hidden_size

    def select(self, output: ElmoOutput, row: int, words: slice) -> Tensor:
        """A float32 copy on the CPU: [words, width], or for all layers [layers, words, width]."""
        assert output.last_hidden_state is not None
        assert output.hidden_states is not None
        if self.layers == "mix":
            chosen = output.last_hidden_state[row, words].clone()
        elif self.layers in ("all", "average", "sum"):
            chosen = torch.stack([layer[row, words] for layer in output.hidden_states]).float()
            if self.layers != "all":
                chosen = chosen.mean(dim=0) if self.layers == "average" else chosen.sum(dim=0)
        else:
            depth = -1 if self.layers == "top" else int(self.layers)
            chosen = output.hidden_states[depth][row, words].clone()
        return chosen.float().cpu()
