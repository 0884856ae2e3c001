"""Perplexity over a text's words and one end marker a line."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm.auto import tqdm

from ..core.errors import InputError
from ..core.language_model import ElmoForLanguageModeling
from ..core.tokenization import ElmoTokenizer
from ..core.words import UNK_ID
from ..data.corpus import Corpus
from ..data.streams import Streams
from ..data.vocabulary import target_counts
from .window_scorer import ZERO_STATES, Tally, WindowScorer

_WINDOW_WORDS = 2048


@torch.no_grad()
def evaluate(
    model: ElmoForLanguageModeling,
    tokenizer: ElmoTokenizer,
    corpus: Corpus,
    reset_state: bool = False,
    batch_size: int = 1,
) -> dict[str, Any]:
    """Both directions' loss, accuracy and perplexity, and what they were counted over.

    Args:
        reset_state: Start each line from a zero state. Otherwise the state is carried on: down
            the file going forward, and up it going backward.
        batch_size: With carried state, read the file as this many stretches side by side, each
            from a zero state. That is faster, and costs a little context at each cut.
    """
    # Lines that start afresh already run side by side, and must not be cut.
    rows = 1 if reset_state else min(batch_size, len(corpus.words))
    streams = Streams(corpus, tokenizer, rows, steps=max(1, _WINDOW_WORDS // rows))
    scorer = WindowScorer(model).eval()
    tally, states = Tally(), ZERO_STATES
    with tqdm(total=streams.num_targets, desc="Evaluating", unit="word", disable=None) as progress:
        for window in streams.windows(fresh_share=float(reset_state)):
            sums, states = scorer(window.to(model.device), states)
            if not sums.isfinite().all():
                raise InputError(
                    "This model's loss is not finite. Train it again with a lower --learning_rate."
                )
            tally.add(sums)
            progress.update(tally.num_targets - progress.n)
    return {
        **tally.figures(),
        "lines": len(corpus.line_lengths),
        "targets": tally.num_targets,
        "unknown_words": int(target_counts(corpus, tokenizer)[0, UNK_ID]),
        "state": "reset" if reset_state else "carried",
    }


def unigram_perplexity(train_counts: NDArray[np.int64], test_counts: NDArray[np.int64]) -> float:
    """The perplexity of guessing by frequency alone, with one added to every word's count."""
    smoothed = train_counts + 1.0
    return math.exp(-(test_counts * np.log(smoothed / smoothed.sum())).sum() / test_counts.sum())
