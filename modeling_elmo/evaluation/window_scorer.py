"""Running a language model over windows, for its exact perplexity."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..data.corpus.windows import Window
from ..model.language_model import ElmoForLanguageModeling
from ..model.packing import State
from ..ops.bilm import read_stack
from ..ops.cross_entropy import score_targets
from ..ops.token_encoder import encode_distinct

DIRECTIONS = ("forward", "backward")
StreamStates = tuple[State | None, ...]
ZERO_STATES: StreamStates = (None, None)


def score_window(
    model: ElmoForLanguageModeling,
    window: Window,
    states: StreamStates,
) -> tuple[Tensor, StreamStates]:
    """Run each direction on its own stream. Return what `MetricSums` adds, and the next states.

    The sums are [2, 3]: for each direction, the loss, the right guesses and the targets.
    """
    elmo = model.elmo
    vectors, word_rows = encode_distinct(
        elmo.token_encoder, window.input_ids, window.char_ids, window.mask
    )
    stacks = elmo.bilm.forward_stack, elmo.bilm.backward_stack
    softmaxes = model.forward_softmax, model.backward_softmax
    sums, next_states = [], []
    for direction, state in enumerate(states):
        mask, fresh = window.mask[direction], window.fresh[direction]
        if state is not None:
            parts = zip(stacks[direction].fresh_state(len(mask), vectors), state, strict=True)
            state = State(*(torch.where(fresh[:, :1, None], *pair) for pair in parts))
        layers, end = read_stack(
            stacks[direction], vectors, word_rows[direction], mask, fresh.cumsum(dim=1), state
        )
        losses, hits = score_targets(
            softmaxes[direction], layers[-1][mask], window.targets[direction][mask]
        )
        sums.append(torch.stack([losses.sum(), hits.sum(), mask.sum()]))
        next_states.append(State(end.hidden.detach(), end.cell.detach()))
    return torch.stack(sums), tuple(next_states)


@dataclass
class MetricSums:
    """Adds up what `score_window` returns."""

    sums: Tensor = field(default_factory=lambda: torch.zeros(2, 3, dtype=torch.float64))

    def add(self, sums: Tensor) -> None:
        self.sums += sums.detach().cpu()

    @property
    def num_targets(self) -> int:
        """In each direction."""
        return int(self.sums[0, 2])

    def figures(self) -> dict[str, float]:
        """Each direction's loss in nats a target, accuracy and perplexity."""
        figures = {}
        for direction, (loss, hits, targets) in zip(DIRECTIONS, self.sums.tolist(), strict=True):
            figures[f"{direction}_loss"] = loss / targets
            figures[f"{direction}_accuracy"] = hits / targets
            figures[f"{direction}_perplexity"] = math.exp(min(loss / targets, 700))  # no overflow
        return figures


def mean_loss(figures: dict[str, float]) -> float:
    return sum(figures[f"{direction}_loss"] for direction in DIRECTIONS) / len(DIRECTIONS)


def describe_direction(figures: dict[str, float], direction: str) -> str:
    perplexity = figures[f"{direction}_perplexity"]
    return (
        f"{direction} loss {figures[f'{direction}_loss']:.3f}, "
        f"accuracy {figures[f'{direction}_accuracy']:.1%}, "
        f"perplexity {perplexity:{'.1f' if perplexity < 1e9 else '.1e'}}"
    )
