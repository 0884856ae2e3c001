"""A linear-chain conditional random field over a tagger's scores."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

_NEVER = -1e9  # finite, so that gradients are too
_MARGIN = 1e-3  # by which the best path's tags win, even in a tie

Combine = Callable[[Tensor, int], Tensor]


class Crf(nn.Module):
    """Scores are [batch, positions, tags]. The chain is the positions under the boolean mask.

    One more state, after the tags, stands for both edges of a text.
    """

    def __init__(self, num_tags: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.empty(num_tags + 1, num_tags + 1))  # [from, to]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.transitions)

    def loss(self, scores: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        """The summed negative log-likelihood. Where a label is negative, any tag will do."""
        tags = torch.arange(scores.shape[2], device=scores.device)
        is_wrong = (labels >= 0).unsqueeze(2) & (labels.unsqueeze(2) != tags)
        scores = _in_full_precision(scores)
        both = torch.cat([scores, scores.masked_fill(is_wrong, _NEVER)])
        _, totals = _sweep(both, mask.repeat(2, 1), self.transitions, torch.logsumexp)
        all_paths, right_paths = totals.chunk(2)
        return (all_paths - right_paths).sum()

    @torch.no_grad()
    def logits(self, scores: Tensor, mask: Tensor, names: Sequence[str]) -> Tensor:
        """How far the best path through each tag is behind the best of all.

        So `argmax`, which is what pipelines take, gives the best path that is valid BIO.
        """
        scores = _in_full_precision(scores)
        is_allowed = torch.tensor(allowed_moves(names), device=scores.device)
        moves = self.transitions.to(scores.dtype).masked_fill(~is_allowed, _NEVER)
        before, best = _sweep(scores, mask, moves, torch.amax)
        onward = scores + _sweep(scores.flip(1), mask.flip(1), moves.T, torch.amax)[0].flip(1)

        tag, path = torch.full_like(best, len(names), dtype=torch.long), []
        for choices, is_word in zip(onward.unbind(1), mask.unbind(1), strict=True):
            path.append((moves[tag, :-1] + choices).argmax(dim=1))
            tag = torch.where(is_word, path[-1], tag)
        behind = (before + onward - best[:, None, None]).clamp(-1e4, -_MARGIN)
        behind.scatter_(2, torch.stack(path, dim=1).unsqueeze(2), 0.0)
        return behind * mask.unsqueeze(2)


def allowed_moves(names: Sequence[str]) -> list[list[bool]]:
    """[from, to], with the edge last. Where there is a B-X, only it or I-X comes before I-X."""
    states, known = [*names, ""], set(names)
    return [
        [
            not (new.startswith("I-") and f"B{new[1:]}" in known) or old in (new, f"B{new[1:]}")
            for new in states
        ]
        for old in states
    ]


def _sweep(scores: Tensor, mask: Tensor, moves: Tensor, combine: Combine) -> tuple[Tensor, Tensor]:
    """The paths that arrive at each tag, shaped like `scores`, and all whole paths, [batch]."""
    scores = nn.functional.pad(scores, (0, 1), value=_NEVER)  # no word is the edge
    so_far = torch.full_like(scores[:, 0], _NEVER)  # [batch, states]
    so_far[:, -1] = 0
    arriving = []
    for step, is_word in zip(scores.unbind(1), mask.unbind(1), strict=True):
        arriving.append(combine(so_far.unsqueeze(2) + moves, 1))
        so_far = torch.where(is_word.unsqueeze(1), arriving[-1] + step, so_far)
    return torch.stack(arriving, dim=1)[..., :-1], combine(so_far + moves[:, -1], 1)


def _in_full_precision(scores: Tensor) -> Tensor:
    return scores.to(torch.promote_types(scores.dtype, torch.float32))
