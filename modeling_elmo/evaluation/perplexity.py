"""Perplexity over a text's words and one end marker a line."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm.auto import tqdm

from ..core.errors import InputError
from ..core.language_model import ElmoForLanguageModeling
from ..core.words import UNK_ID
from ..data.epochs import Epoch
from ..data.windows import Lexicon, Streams
from .window_scorer import ZERO_STATES, Tally, score_window

_WINDOW_WORDS = 2048


@torch.no_grad()
def evaluate(
    model: ElmoForLanguageModeling,
    lexicon: Lexicon,
    reset_state: bool = False,
    batch_size: int = 1,
    share: tuple[int, int] = (0, 1),
    add_shares: Callable[[Tensor], Tensor] = torch.clone,
) -> dict[str, Any]:
    """Both directions' exact loss, accuracy and perplexity, and what they were counted over.

    Args:
        reset_state: Start each line from a zero state. Otherwise the state is carried on: down
            the text going forward, and up it going backward.
        batch_size: With carried state, read the text as this many stretches side by side, each
            from a zero state. That is faster, and costs a little context at each cut.
        share: This process's number, and how many there are. Each reads `batch_size` stretches.
        add_shares: Sums a tensor over those processes.
    """
    corpus, (rank, processes) = lexicon.corpus, share
    # Lines that start afresh already run side by side, and must not be cut.
    rows = 1 if reset_state else min(batch_size, corpus.num_words)
    steps = max(1, _WINDOW_WORDS // rows)
    streams = Streams(lexicon, rows * processes, steps, fresh_share=float(reset_state))
    windows = streams.windows(Epoch(corpus), range(rank * rows, (rank + 1) * rows))
    model.eval()
    tally, states = Tally(), ZERO_STATES
    hidden = True if rank else None  # None hides it unless there is a terminal
    for window in tqdm(windows, "Evaluating", len(streams), leave=False, disable=hidden):
        sums, states = score_window(model, window.to(model.device), states)
        tally.add(sums)
    tally = Tally(add_shares(tally.sums))
    if not tally.sums.isfinite().all():
        raise InputError(
            "This model's loss is not finite. Train it again with a lower --learning_rate."
        )
    return {
        **tally.figures(),
        "lines": corpus.num_lines,
        "targets": tally.num_targets,
        "unknown_words": int(lexicon.target_counts[0, UNK_ID]),
        "state": "reset" if reset_state else "carried",
    }


def unigram_perplexity(train_counts: NDArray[np.int64], test_counts: NDArray[np.int64]) -> float:
    """The perplexity of guessing by frequency alone, with one added to every word's count."""
    smoothed = train_counts + 1.0
    return math.exp(-(test_counts * np.log(smoothed / smoothed.sum())).sum() / test_counts.sum())
