"""Output layers, from a direction's top vector to a distribution over words.

Each takes `(input size, vocabulary size)`, gives logits when called, and has `score`, `resize`
and `start_from_counts`. `config.softmax` names one in `SOFTMAXES`.
"""

import torch
from torch import Tensor, nn

from .resizing import with_rows
from .twins import fast_linear

# The most logits made at once: 8 MB, which stays in a processor's cache.
_BLOCK_LOGITS = 2**21


class FullSoftmax(nn.Module):
    """One logit for every word."""

    def __init__(self, size: int, vocab_size: int) -> None:
        super().__init__()
        self.vocab_size = vocab_size
        self.output = nn.Linear(size, vocab_size)

    def forward(self, vectors: Tensor) -> Tensor:
        """[..., size] to logits [..., vocabulary]."""
        return fast_linear(self.output, vectors)

    def score(self, vectors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For [words, size] and [words]: each target's loss in nats, and if it was the top word."""
        block = max(64, _BLOCK_LOGITS // self.vocab_size)
        losses, hits = [], []
        for some_vectors, some_targets in zip(
            vectors.split(block), targets.split(block), strict=True
        ):
            logits = self(some_vectors).float()  # [block, vocabulary]
            losses.append(nn.functional.cross_entropy(logits, some_targets, reduction="none"))
            with torch.no_grad():  # amax is several times faster than argmax
                hits.append(logits.gather(1, some_targets[:, None])[:, 0] >= logits.amax(dim=1))
        return torch.cat(losses), torch.cat(hits)

    def resize(self, vocab_size: int) -> None:
        self.vocab_size = self.output.out_features = vocab_size
        self.output.weight = with_rows(self.output.weight, vocab_size)
        self.output.bias = with_rows(self.output.bias, vocab_size)

    @torch.no_grad()
    def start_from_counts(self, counts: Tensor) -> None:
        """Begin training near the unigram model, so that no step is spent on learning it."""
        smoothed = counts.double() + 1
        self.output.bias.copy_((smoothed / smoothed.sum()).log())


SOFTMAXES = {"full": FullSoftmax}
