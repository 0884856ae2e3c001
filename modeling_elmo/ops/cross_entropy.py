"""A softmax's losses, without ever holding the logits of all words at all positions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .autograd import is_plain_tensor, needs_gradient, run_kernel
from .cpu.cross_entropy import CpuCrossEntropy
from .guards import can_bypass, can_use_cpu_kernels
from .linear import fast_linear

# This many logits are made at once. On a CPU they take 8 MB, which stays in its cache.
_BLOCK_LOGITS = 2**21
_ACCELERATOR_BLOCK_LOGITS = 2**28
_MIN_BLOCK_WORDS = 64  # With fewer, reading the weights costs more than the product.


def softmax_forward(softmax: Any, vectors: Tensor) -> Tensor:
    """Compute `FullSoftmax.forward`."""
    return fast_linear(softmax.output, vectors)


def score_targets(
    softmax: Any, vectors: Tensor, targets: Tensor, members: Sequence[Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """Return each target's loss in nats, and whether it was the likeliest word: [words] twice.

    Args:
        softmax: A `FullSoftmax` or an `AdaptiveSoftmax`.
        vectors: [words, size].
        targets: [words].
        members: For each tail of an adaptive softmax, the indices of the targets in it, if they
            are known. They may be padded with -1.
    """
    if hasattr(softmax, "tails"):
        return _score_adaptive(softmax, vectors, targets, members)
    block = _block_words(softmax.vocab_size, vectors)
    losses, hits = [], []
    for some_vectors, some_targets in zip(vectors.split(block), targets.split(block), strict=True):
        if fast := fused_losses(softmax, some_vectors, some_targets, softmax.vocab_size):
            losses.append(fast[0])
            hits.append(fast[0] <= fast[1])
            continue
        logits = softmax(some_vectors).float()  # [block, vocabulary]
        losses.append(nn.functional.cross_entropy(logits, some_targets, reduction="none"))
        hits.append(_is_top(logits, some_targets))
    return torch.cat(losses), torch.cat(hits)


def _score_adaptive(
    softmax: Any, vectors: Tensor, targets: Tensor, members: Sequence[Tensor] | None
) -> tuple[Tensor, Tensor]:
    """A target needs only its own tail. In training, a hit need only beat the head's words."""
    frequent, clusters = softmax.bounds[0], torch.zeros_like(targets)
    for bound in softmax.bounds[:-1]:
        clusters = clusters + (targets >= bound)
    if members is None:
        members = [(clusters == n).nonzero()[:, 0] for n in range(1, len(softmax.bounds))]
    choices = torch.where(clusters == 0, targets, frequent + clusters - 1)
    if softmax.training and (fast := fused_losses(softmax.head, vectors, choices, frequent)):
        losses, least = fast
    else:
        head = softmax.head(vectors).float().log_softmax(dim=1)  # [words, frequent + clusters]
        losses = nn.functional.nll_loss(head, choices, reduction="none")
        least = -head.detach()[:, :frequent].amax(dim=1)
    tails = zip(softmax.projections, softmax.tails, softmax.bounds, members, strict=False)
    for project, tail, start, padded in tails:
        rows, is_real = padded.clamp(min=0), padded >= 0
        own = project(vectors.index_select(0, rows)), (targets[rows] - start) * is_real
        losses = losses.index_add(0, rows, score_targets(tail, *own)[0] * is_real)

    with torch.no_grad():
        # No word is likelier than its cluster, so few targets need all the tails to settle it.
        hits = losses <= least
        if not softmax.training:
            unsettled = (hits & (-losses < head.amax(dim=1))).nonzero().squeeze(1)
            for rows in unsettled.split(_block_words(softmax.bounds[-1], vectors)):
                hits[rows] = _is_top(softmax(vectors[rows]), targets[rows])
    return losses, hits


def fused_losses(
    softmax: Any, rows: Tensor, targets: Tensor, top_classes: int
) -> tuple[Tensor, Tensor] | None:
    """Return each target's loss and the least loss of the first `top_classes` classes, or None.

    The CPU kernel that does this pays only in training.
    """
    if not rows.is_cpu or not can_bypass([softmax], "FullSoftmax"):
        return None
    if not can_bypass([linear := softmax.output], nn.Linear):
        return None
    weight, bias = linear.weight, linear.bias
    if not (
        needs_gradient(rows, weight, bias)
        and can_use_cpu_kernels(linear, [rows, weight, bias])
        and is_plain_tensor(targets)
        and (targets.dtype, targets.is_cpu, targets.dim()) == (torch.int64, True, 1)
        and rows.shape == (len(targets), weight.shape[1])
        and rows.numel()
        and 0 <= int(targets.min()) <= int(targets.max()) < len(weight)
        and 0 < top_classes <= len(weight)
    ):
        return None
    losses, least = run_kernel(
        CpuCrossEntropy(targets.contiguous(), top_classes), rows, weight, bias
    )
    return losses, least.detach()


def _block_words(vocab_size: int, vectors: Tensor) -> int:
    is_cached = vectors.is_cpu and not torch.compiler.is_compiling()
    logits = _BLOCK_LOGITS if is_cached else _ACCELERATOR_BLOCK_LOGITS
    return max(_MIN_BLOCK_WORDS, logits // vocab_size)


@torch.no_grad()
def _is_top(logits: Tensor, targets: Tensor) -> Tensor:
    # amax is several times faster than argmax.
    return logits.gather(1, targets[:, None])[:, 0] >= logits.amax(dim=1)
