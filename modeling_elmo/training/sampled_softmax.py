"""Training a softmax against a sample of its words, so that a step touches few of its rows."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class LogUniformSampler:
    """Draws the word of rank k with probability log((k + 2) / (k + 1)) / log(words + 1)."""

    def __init__(self, counts: NDArray[np.int64], num_negatives: int, device: torch.device) -> None:
        self.num_negatives = min(num_negatives, len(counts))
        # Ranks come from the counts, as a starting model's ids may be in any order.
        self._ids = torch.from_numpy(np.argsort(-counts, kind="stable")).to(device)
        self._ranks = self._ids.argsort()

    def draw(self, generator: np.random.Generator) -> "Negatives":
        """Draw until there are enough distinct words."""
        size = len(self._ids)
        if self.num_negatives == size:
            return Negatives(self._ids, self._ranks, math.inf)
        drawn = firsts = np.zeros(0, np.int64)
        while len(firsts) < self.num_negatives:
            more = (size + 1) ** generator.random(max(len(drawn), 2 * self.num_negatives))
            drawn = np.append(drawn, np.minimum(more.astype(np.int64), size) - 1)
            firsts = np.sort(np.unique(drawn, return_index=True)[1])[: self.num_negatives]
        ranks = torch.from_numpy(drawn[firsts]).to(self._ids.device)
        return Negatives(self._ids[ranks], self._ranks, tries=int(firsts[-1]) + 1)


@dataclass(frozen=True)
class Negatives:
    ids: Tensor  # distinct
    ranks: Tensor  # of every word in the vocabulary
    tries: float  # the draws that it took

    def log_expected(self, ids: Tensor) -> Tensor:
        """The log of the chance that each of these words is in such a sample."""
        chance = (1 / (self.ranks[ids] + 1)).log1p() / math.log(len(self.ranks) + 1)
        return (-(self.tries * (-chance).log1p()).expm1()).log()

    def score(self, output: nn.Linear, vectors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """As a softmax's `score`, among each target and the negatives, with sparse gradients."""
        ids, sizes = torch.cat([targets, self.ids]), [len(targets), len(self.ids)]
        own_rows, rows = nn.functional.embedding(ids, output.weight, sparse=True).split(sizes)
        own_bias, bias = output.bias.gather(0, ids, sparse_grad=True).split(sizes)
        own_shift, shift = self.log_expected(ids).split(sizes)

        own = (vectors * own_rows).sum(dim=1).float() + own_bias  # [words]
        others = nn.functional.linear(vectors, rows).float() + bias  # [words, negatives]
        # A negative that is the target itself is no negative.
        others = others.masked_fill(targets[:, None] == self.ids, torch.finfo(others.dtype).min)
        rest = (others - shift).logsumexp(dim=1)  # estimates the log of all other words' sum

        # The gradient is that of a softmax over the corrected logits, the target's too, whose
        # optimum is the true distribution. The value leaves the target's alone, as it then
        # estimates the exact loss, and can be read beside the validation loss.
        objective = nn.functional.softplus(rest - (own - own_shift))
        estimate = nn.functional.softplus(rest - own)
        hits = own.detach() >= others.detach().amax(dim=1)
        return objective + (estimate - objective).detach(), hits
