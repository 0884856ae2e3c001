"""Computing the fixed state from which a warm model starts every text."""

from collections.abc import Iterable
from itertools import cycle, islice

import torch

from ..model.base_model import ElmoModel
from ..model.packing import State
from ..model.tokenization import ElmoTokenizer
from .batches import Batcher, Words
from .layer_selection import LayerSelection
from .options import WARM_UP_WORDS

_ROWS = 32
_SETTLING_STEPS = 2


def first_sentences(sentences: Iterable[Words]) -> list[Words]:
    """As much of a text as a warm-up reads."""
    taken, room = [], WARM_UP_WORDS
    for words in filter(None, sentences):
        taken.append(words[:room])
        room -= len(taken[-1])
        if room == 0:
            break
    return taken


def warm_up(model: ElmoModel, tokenizer: ElmoTokenizer, sentences: list[Words]) -> None:
    """Save in the model the mean state between sentences, when state is carried through them.

    The state after any one sentence is partly about that sentence. The mean is nearer to them all.
    """
    rows = min(_ROWS, len(sentences))
    steps = -(-len(sentences) // rows)
    fresh = model.bilm.fresh_state(rows, next(model.parameters()))
    state = State(*map(torch.zeros_like, fresh))
    mean = State(*(torch.zeros_like(part[0]) for part in fresh))  # [2, layers, width]
    batcher, stream = Batcher(model, tokenizer), cycle(sentences)
    for step in range(_SETTLING_STEPS + steps):
        batcher.embed(list(islice(stream, rows)), LayerSelection("top", "mean"), state)
        if step >= _SETTLING_STEPS:
            for total, part in zip(mean, state, strict=True):
                total += part.mean(dim=0) / steps
    for direction, stack in enumerate((model.bilm.forward_stack, model.bilm.backward_stack)):
        stack.initial_hidden, stack.initial_cell = (part[direction].clone() for part in mean)
    model.config.warm_start = True
