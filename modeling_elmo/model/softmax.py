"""Output layers, from a direction's top vector to a distribution over words.

Each gives logits when called, and has `score`, `resize` and `start_from_counts`.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ..ops.dispatch import can_bypass, fast_cross_entropy, fast_linear
from .configuration import ElmoConfig
from .errors import InputError
from .resizing import with_rows

# The most logits made at once: 8 MB, which stays in a processor's cache.
_BLOCK_LOGITS = 2**21
_ACCELERATOR_BLOCK_LOGITS = 2**28
_MIN_BLOCK_WORDS = 64  # with fewer, reading the weights costs more than the product
_MIN_TAIL_SIZE = 16


class FullSoftmax(nn.Module):
    """One logit for every word. A sampled softmax is this too: only its training differs."""

    def __init__(self, size: int, vocab_size: int) -> None:
        super().__init__()
        self.vocab_size = vocab_size
        self.output = nn.Linear(size, vocab_size)

    def forward(self, vectors: Tensor) -> Tensor:
        """[..., size] to logits [..., vocabulary]."""
        return fast_linear(self.output, vectors)

    def score(self, vectors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For [words, size] and [words]: each target's loss in nats, and if it was the top word."""
        block = _block_words(self.vocab_size, vectors)
        losses, hits = [], []
        for some_vectors, some_targets in zip(
            vectors.split(block), targets.split(block), strict=True
        ):
            if fast := _fast_losses(self, some_vectors, some_targets, self.vocab_size):
                losses.append(fast[0])
                hits.append(fast[0] <= fast[1])
                continue
            logits = self(some_vectors).float()  # [block, vocabulary]
            losses.append(nn.functional.cross_entropy(logits, some_targets, reduction="none"))
            hits.append(_is_top(logits, some_targets))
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


class AdaptiveSoftmax(nn.Module):
    """A head that chooses a frequent word or a cluster, and a narrower tail for each cluster.

    This is Grave et al. 2017. The probabilities are exact, and a target needs only its own tail.
    """

    def __init__(self, size: int, vocab_size: int, cutoffs: Sequence[int]) -> None:
        super().__init__()
        self.bounds = [*(cutoff for cutoff in cutoffs if cutoff < vocab_size), vocab_size]
        widths = [max(size >> n, min(size, _MIN_TAIL_SIZE)) for n in range(1, len(self.bounds))]
        self.head = FullSoftmax(size, self.bounds[0] + len(widths))
        self.projections = nn.ModuleList(nn.Linear(size, width, bias=False) for width in widths)
        self.tails: Any = nn.ModuleList(
            FullSoftmax(width, stop - start)
            for width, (start, stop) in zip(widths, pairwise(self.bounds), strict=True)
        )

    def forward(self, vectors: Tensor) -> Tensor:
        """[..., size] to log probabilities [..., vocabulary], which serve as logits."""
        head, frequent = self.head(vectors).log_softmax(dim=-1), self.bounds[0]
        tails = (
            head[..., frequent + n, None] + tail(project(vectors)).log_softmax(dim=-1)
            for n, (project, tail) in enumerate(zip(self.projections, self.tails, strict=True))
        )
        return torch.cat([head[..., :frequent], *tails], dim=-1)

    def score(
        self, vectors: Tensor, targets: Tensor, members: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """As `FullSoftmax.score`. In training, a hit need only beat the head's words.

        `members` has, for each tail, the indices of the targets in it. They may be padded with -1.
        """
        frequent, clusters = self.bounds[0], torch.zeros_like(targets)
        for bound in self.bounds[:-1]:
            clusters = clusters + (targets >= bound)
        if members is None:
            members = [(clusters == n).nonzero()[:, 0] for n in range(1, len(self.bounds))]
        choices = torch.where(clusters == 0, targets, frequent + clusters - 1)
        if self.training and (fast := _fast_losses(self.head, vectors, choices, frequent)):
            losses, least = fast
        else:
            head = self.head(vectors).float().log_softmax(dim=1)  # [words, frequent + clusters]
            losses = nn.functional.nll_loss(head, choices, reduction="none")
            least = -head.detach()[:, :frequent].amax(dim=1)
        tails = zip(self.projections, self.tails, self.bounds, members, strict=False)
        for project, tail, start, padded in tails:
            rows, is_real = padded.clamp(min=0), padded >= 0
            own = project(vectors.index_select(0, rows)), (targets[rows] - start) * is_real
            losses = losses.index_add(0, rows, tail.score(*own)[0] * is_real)

        with torch.no_grad():
            # No word is likelier than its cluster, so few targets need all the tails to settle it.
            hits = losses <= least
            if not self.training:
                unsettled = (hits & (-losses < head.amax(dim=1))).nonzero().squeeze(1)
                for rows in unsettled.split(_block_words(self.bounds[-1], vectors)):
                    hits[rows] = _is_top(self(vectors[rows]), targets[rows])
        return losses, hits

    def resize(self, vocab_size: int) -> None:
        if len(self.bounds) < 2 or vocab_size <= self.bounds[-2]:
            raise InputError(
                "Only the last cluster of an adaptive softmax can be resized. Train a new one with "
                "`elmo pretrain --model_name_or_path MODEL --new_vocabulary`."
            )
        self.bounds[-1] = vocab_size
        self.tails[-1].resize(vocab_size - self.bounds[-2])

    def start_from_counts(self, counts: Tensor) -> None:
        frequent, *clusters = counts.tensor_split(self.bounds[:-1])
        self.head.start_from_counts(torch.cat([frequent, *(c.sum()[None] for c in clusters)]))
        for tail, cluster in zip(self.tails, clusters, strict=True):
            tail.start_from_counts(cluster)


def new_softmax(config: ElmoConfig) -> FullSoftmax | AdaptiveSoftmax:
    if config.softmax == "adaptive":
        return AdaptiveSoftmax(config.projection_size, config.vocab_size, config.adaptive_cutoffs)
    return FullSoftmax(config.projection_size, config.vocab_size)


def _fast_losses(
    softmax: Any, vectors: Tensor, targets: Tensor, rivals: int
) -> tuple[Tensor, Tensor] | None:
    if not can_bypass([softmax], FullSoftmax):
        return None
    return fast_cross_entropy(softmax.output, vectors, targets, rivals)


def _block_words(vocab_size: int, vectors: Tensor) -> int:
    is_cached = vectors.is_cpu and not torch.compiler.is_compiling()
    logits = _BLOCK_LOGITS if is_cached else _ACCELERATOR_BLOCK_LOGITS
    return max(_MIN_BLOCK_WORDS, logits // vocab_size)


@torch.no_grad()
def _is_top(logits: Tensor, targets: Tensor) -> Tensor:
    # amax is several times faster than argmax.
    return logits.gather(1, targets[:, None])[:, 0] >= logits.amax(dim=1)
