"""Weight dropout and weight averaging, for small corpora (Merity et al. 2018)."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..model.lstm import LstmLayer


@contextmanager
def dropping_weights(model: nn.Module, share: float) -> Iterator[None]:
    """Drop recurrent weights for the forward and backward passes inside.

    The weights change in place, so that every kernel and any recomputed pass see the same mask.
    """
    layers = [module for module in model.modules() if isinstance(module, LstmLayer)]
    weights = [layer.state_gates.weight for layer in layers] if share else []
    with torch.no_grad():
        originals = [weight.clone() for weight in weights]
        masks = [torch.dropout(torch.ones_like(weight), share, True) for weight in weights]
        for weight, mask in zip(weights, masks, strict=True):
            weight.mul_(mask)
    try:
        yield
    finally:
        with torch.no_grad():
            for weight, original, mask in zip(weights, originals, masks, strict=True):
                weight.copy_(original)
                if weight.grad is not None:
                    weight.grad.mul_(mask)


class WeightAverage:
    """Keeps a running mean of the model's weights."""

    def __init__(self, model: nn.Module) -> None:
        self._weights = {n: w.detach() for n, w in model.named_parameters() if w.requires_grad}
        self._spare: dict[str, Tensor] = {}  # the mean; inside `applied`, the latest weights
        self._count = 0

    def add(self) -> None:
        self._count += 1
        if not self._spare:
            self._spare = {name: weight.clone() for name, weight in self._weights.items()}
        torch._foreach_lerp_([*self._spare.values()], [*self._weights.values()], 1 / self._count)

    def reset(self) -> None:
        self._spare, self._count = {}, 0

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the mean, if there is one, into the model for the duration of the block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the count and the latest weights. Call it, and save the model, in `applied`."""
        return {"count": torch.tensor(self._count), **self._spare}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._count = int(state["count"])
        weights = self._weights if self._count else {}
        self._spare = {name: state[name].to(weight.device) for name, weight in weights.items()}
        self._swap()

    def _swap(self) -> None:
        for name, spare in self._spare.items():
            self._spare[name] = self._weights[name].clone()
            self._weights[name].copy_(spare)
