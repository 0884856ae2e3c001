"""The update of a step: clipping, the optimizer, and skipping what is not finite."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .arguments import PretrainingArguments
from .gradients import Gradients
from .team import Team

# Adam's usual 1e-8 turns the rounding error in a tiny gradient into a step.
_EPSILON = 1e-6


class Optimizer:
    """Of `tables`, only the rows with a gradient are read or written."""

    def __init__(
        self,
        model: nn.Module,
        tables: Sequence[nn.Parameter],
        arguments: PretrainingArguments,
        team: Team,
    ) -> None:
        self._names: dict[Any, str] = {weight: name for name, weight in model.named_parameters()}
        dense = [w for w in self._names if w.requires_grad and w not in set(tables)]
        self.gradients = Gradients(dense, tables, team)
        self._arguments = arguments
        self._scaler = team.accelerator.scaler or torch.amp.GradScaler(enabled=False)
        self._parts: list[torch.optim.Optimizer]
        if arguments.optim == "adagrad":
            self._parts = [torch.optim.Adagrad([*dense, *tables], initial_accumulator_value=1.0)]
        else:
            decay = arguments.weight_decay
            self._parts = [torch.optim.AdamW(dense, eps=_EPSILON, weight_decay=decay, fused=True)]
            self._parts += [torch.optim.SparseAdam(tables, eps=_EPSILON)] if tables else []

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss * self._arguments.loss_scale).backward()

    def step(self, learning_rate: float) -> bool:
        """Update, unless the summed gradient is not finite. So all processes decide alike."""
        self.gradients.sum_over_processes()
        for part in self._parts:
            self._scaler.unscale_(part)
        norm = self.gradients.norm()
        if math.isfinite(norm):
            if 0 < self._arguments.max_grad_norm < norm:
                self.gradients.multiply(self._arguments.max_grad_norm / norm)
            with torch.sparse.check_sparse_tensor_invariants(False):
                for part in self._parts:
                    part.param_groups[0]["lr"] = learning_rate
                    part.step()
        self._scaler.update()
        self.gradients.clear()
        return math.isfinite(norm)

    def state(self) -> dict[str, Tensor]:
        """By the weights' names, which outlast their order."""
        state = {
            f"{self._names[weight]}/{key}": torch.as_tensor(value)
            for part in self._parts
            for weight, values in part.state.items()
            for key, value in values.items()
        }
        scaler = self._scaler.state_dict()
        return state | {f"scaler/{k}": torch.tensor(v) for k, v in scaler.items()}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        by_owner: dict[str, dict[str, Any]] = {}
        for name, value in state.items():
            owner, _, key = name.partition("/")
            is_plain = owner == "scaler" or not value.is_floating_point()
            by_owner.setdefault(owner, {})[key] = value.item() if is_plain else value
        for part in self._parts:
            names = (self._names[weight] for weight in part.param_groups[0]["params"])
            own = {index: by_owner[name] for index, name in enumerate(names) if name in by_owner}
            part.load_state_dict({**part.state_dict(), "state": own})
        if "scaler" in by_owner:
            self._scaler.load_state_dict(by_owner["scaler"])
