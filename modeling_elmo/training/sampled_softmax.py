"""Training a softmax against a sample of its words, so that a step touches few of its rows."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

_ENDLESS_TRIES = 2**50  # after which every word has been drawn
_SPARE_COLUMNS = 8  # one is needed, but tensor cores want a multiple of 8
_NEVER = -1e4  # a logit that half precision can hold


class Negatives(NamedTuple):
    ids: NDArray[np.int64]  # distinct
    tries: int  # the draws that it took


class Candidates(NamedTuple):
    """What `sampled_score` needs to know of some targets and the negatives."""

    ranks: Any  # [targets + negatives], by frequency
    columns: Any  # [targets]: each one's place among the negatives, or else their number
    tries: Any


class LogUniformSampler:
    """Draws the word of rank k with probability log((k + 2) / (k + 1)) / log(words + 1)."""

    def __init__(self, counts: NDArray[np.int64], num_negatives: int) -> None:
        self.num_negatives = min(num_negatives, len(counts))
        # Ranks come from the counts, as a starting model's ids may be in any order.
        self._ids = np.argsort(-counts, kind="stable")
        self._ranks = self._ids.argsort()
        # A place for each word. Looking words up here is many times faster than sorting them.
        self._places = np.zeros(len(counts), np.int64)

    def draw(self, generator: np.random.Generator) -> Negatives:
        """Draw until there are enough distinct words."""
        size = len(self._ids)
        if self.num_negatives == size:
            return Negatives(self._ids, _ENDLESS_TRIES)
        drawn = firsts = np.zeros(0, np.int64)
        while len(firsts) < self.num_negatives:
            more = (size + 1) ** generator.random(max(len(drawn), 2 * self.num_negatives))
            drawn = np.append(drawn, np.minimum(more.astype(np.int64), size) - 1)
            turns, self._places[drawn] = np.arange(len(drawn)), len(drawn)
            np.minimum.at(self._places, drawn, turns)
            firsts = np.flatnonzero(self._places[drawn] == turns)[: self.num_negatives]
        return Negatives(self._ids[drawn[firsts]], int(firsts[-1]) + 1)

    def candidates(self, negatives: Negatives, targets: NDArray[np.int64]) -> Candidates:
        self._places[targets] = len(negatives.ids)
        self._places[negatives.ids] = np.arange(len(negatives.ids))
        ranks = self._ranks[np.concatenate([targets, negatives.ids])]
        return Candidates(ranks, self._places[targets], np.array(negatives.tries))


def log_expected(ranks: Tensor, tries: Tensor | int, vocab_size: int) -> Tensor:
    """The log of the chance that each of these words is among the negatives."""
    chance = (1 / (ranks + 1)).log1p() / math.log(vocab_size + 1)
    return (-(tries * (-chance).log1p()).expm1()).log()


def sampled_score(
    vectors: Tensor, weights: Tensor, biases: Tensor, candidates: Candidates, vocab_size: int
) -> tuple[Tensor, Tensor]:
    """As a softmax's `score`, among each target and the negatives.

    `weights` [targets + negatives, size] and `biases` [targets + negatives] are those words' rows.
    """
    sizes, pad = [len(vectors), len(weights) - len(vectors)], nn.functional.pad
    (own_rows, rows), (own_bias, bias) = weights.split(sizes), biases.split(sizes)
    own_shift, shift = log_expected(candidates.ranks, candidates.tries, vocab_size).split(sizes)
    own = (vectors * own_rows).sum(dim=1) + own_bias  # [targets]

    # The gradient is that of a softmax over the corrected logits, the target's too, whose optimum
    # is the true distribution. A negative that is the target itself is no negative, so the target
    # takes its column, or else a spare one.
    spare, columns = (0, _SPARE_COLUMNS), candidates.columns[:, None]
    logits = nn.functional.linear(
        vectors, pad(rows, (0, 0, *spare)), pad(bias - shift, spare, value=_NEVER)
    )
    logits.scatter_(1, columns, (own - own_shift)[:, None].to(logits.dtype))
    objective = -logits.log_softmax(1, dtype=logits.dtype).gather(1, columns)[:, 0].float()

    with torch.no_grad():
        # The value leaves the target's logit uncorrected, as it then estimates the exact loss, and
        # can be read beside the validation loss.
        others_over_own = objective + (-(-objective).expm1()).log() - own_shift
        change = nn.functional.softplus(others_over_own) - objective
        others = (logits + pad(shift, spare).to(logits.dtype)).scatter_(1, columns, _NEVER)
        hits = own >= others.amax(dim=1)
    return objective + change, hits
