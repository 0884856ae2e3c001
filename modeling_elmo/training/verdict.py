"""Says in plain words how a run has gone, and what to try next."""

import math
from collections.abc import Sequence
from typing import Any

from ..evaluation.window_scorer import mean_loss

_NOISE = 0.01  # A change in perplexity of a smaller share than this says nothing.
_USEFUL = 0.8  # A model must be below this share of the unigram perplexity to have learned much.


def verdict(validations: Sequence[dict[str, Any]], kept: dict[str, Any] | None) -> str:
    """`kept` is the validation of the saved weights, with its `unigram_perplexity`."""
    if kept is None:
        return (
            "No text was held out, as there is too little, its lines are too long, or it can be "
            "read only once. So nothing shows whether the model has overfitted. To find out, give "
            "--validation_file."
        )
    ours, last = (math.exp(mean_loss(found)) for found in (kept, validations[-1]))
    unigram = kept["unigram_perplexity"]
    comparison = f"{unigram / ours:.1f} times as sure of the next word"
    if ours > _USEFUL * unigram:
        comparison = "little better" if ours < unigram else "no better"
    sentences = [
        f"On held-out text its perplexity is {ours:.1f}. Guessing by the words' frequency alone, "
        f"a unigram model has {unigram:.1f}, so this one is {comparison}."
    ]
    more_data = "Try more text, a higher --dropout, a --teacher, or starting from a --model."
    earlier = [math.exp(mean_loss(found)) for found in validations[:-1]]
    if last > ours * (1 + _NOISE):
        sentences.append(
            f"It overfitted after step {kept['step']}, and had reached {last:.1f} by step "
            f"{validations[-1]['step']}, so the earlier weights are saved. {more_data}"
        )
    elif earlier and min(earlier) < ours * (1 + _NOISE):
        sentences.append(
            "It did not overfit, and had stopped improving. Try more text, a --teacher, or a "
            "larger --preset."
        )
    else:
        still = "was still improving at the end" if earlier else "was scored only at the end"
        sentences.append(f"Nothing shows that it overfitted, and it {still}. Try a longer run.")
    return " ".join(sentences)
