"""Perplexity over a text's words and one end marker a line."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm.auto import tqdm

from ..data.corpus.epochs import Epoch
from ..data.corpus.windows import EncodedCorpus, PackedBatches
from ..model.errors import InputError
from ..model.language_model import ElmoForLanguageModeling
from ..model.words import UNK_ID
from .window_scorer import ZERO_STATES, MetricSums, score_window

_WINDOW_WORDS = 2048


@torch.no_grad()
def evaluate(
    model: ElmoForLanguageModeling,
    encoded: EncodedCorpus,
    reset_state: bool = False,
    batch_size: int = 1,
    shard: tuple[int, int] = (0, 1),
    all_reduce: Callable[[Tensor], Tensor] = torch.clone,
) -> dict[str, Any]:
    """Return each direction's exact loss, accuracy and perplexity, and counts of the text.

    Args:
        reset_state: Start each line from a zero state. Otherwise the state is carried on: down
            the text going forward, and up it going backward.
        batch_size: With carried state, read the text as this many stretches side by side, each
            from a zero state. That is faster, and costs a little context at each cut.
        shard: This process's rank, and the number of processes. Each reads `batch_size` stretches.
        all_reduce: Sums a tensor over those processes.
    """
    corpus, (rank, processes) = encoded.corpus, shard
    # Lines that start from a zero state are already batched, and must not be cut into stretches.
    rows = 1 if reset_state else min(batch_size, corpus.num_words)
    steps = max(1, _WINDOW_WORDS // rows)
    streams = PackedBatches(encoded, rows * processes, steps, fresh_share=float(reset_state))
    windows = streams.windows(Epoch(corpus), range(rank * rows, (rank + 1) * rows))
    model.eval()
    totals, states = MetricSums(), ZERO_STATES
    hidden = True if rank else None  # With None, tqdm shows the bar only on a terminal.
    for window in tqdm(windows, "Evaluating", len(streams), leave=False, disable=hidden):
        sums, states = score_window(model, window.to(model.device), states)
        totals.add(sums)
    totals = MetricSums(all_reduce(totals.sums))
    if not totals.sums.isfinite().all():
        raise InputError(
            "This model's loss is not finite. Train it again with a lower --learning_rate."
        )
    return {
        **totals.compute(),
        "lines": corpus.num_lines,
        "targets": totals.num_targets,
        "unknown_words": int(encoded.target_counts[0, UNK_ID]),
        "state": "reset" if reset_state else "carried",
    }


def unigram_perplexity(train_counts: NDArray[np.int64], test_counts: NDArray[np.int64]) -> float:
    """Return the perplexity of a unigram model with add-one smoothing."""
    smoothed = train_counts + 1.0
    return math.exp(-(test_counts * np.log(smoothed / smoothed.sum())).sum() / test_counts.sum())
