"""The LSTM state that AllenNLP keeps between calls: each row continues that of the last batch."""

import torch
from torch import Tensor, nn

from ...model.errors import InputError
from ...model.packing import State


class CarriedState(nn.Module):
    """The base of `ElmoLstm`, on which users find `stateful` and `reset_states`."""

    def __init__(self, stateful: bool) -> None:
        super().__init__()
        self.stateful = stateful
        # The hidden and cell states have AllenNLP's layout: [layers, rows, both directions' width].
        self._states: tuple[Tensor, ...] | None = None

    def reset_states(self, mask: Tensor | None = None) -> None:
        """Forget the state of every row, or of the rows where `mask` is true."""
        if mask is None or self._states is None:
            self._states = None
            return
        if len(mask) != (rows := self._states[0].shape[1]):
            raise InputError(f"The mask has {len(mask)} rows, but the state has {rows}.")
        forget = mask.bool().view(1, rows, 1)
        self._states = tuple(part.masked_fill(forget.to(part.device), 0) for part in self._states)

    def load(self, fresh: State) -> State:
        """Return `fresh` with the stored rows filled in, as new tensors of its dtype and device."""
        if not self.stateful or self._states is None:
            return fresh
        parts = []
        for new, old in zip(fresh, self._states, strict=True):
            old = old[:, : len(new)].unflatten(2, (2, -1)).permute(1, 2, 0, 3).to(new)
            parts.append(torch.cat([old, new[len(old) :]]))
        return State(*parts)

    def store(self, state: State) -> None:
        """Store `state` for the next batch. Rows past the end of this batch keep their state."""
        if not self.stateful:
            return
        parts = [part.detach().permute(2, 0, 1, 3).flatten(2) for part in state]
        if self._states is not None:
            pairs = zip(parts, self._states, strict=True)
            parts = [torch.cat([new, old[:, new.shape[1] :].to(new)], dim=1) for new, old in pairs]
        self._states = tuple(parts)
