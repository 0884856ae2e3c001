"""Bookkeeping that lets the LSTMs skip padding and read the texts of a pair separately."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_sequence


class State(NamedTuple):
    """The state of a stack of LSTMs. A biLM's has an axis of two directions after the batch."""

    hidden: Tensor  # [batch, layers, projection_size]
    cell: Tensor  # [batch, layers, cell_size]


class Packing:
    """Orders a batch's words as a `PackedSequence` does: step by step, the longest text first.

    Args:
        mask: Boolean [batch, positions]. It must have a word, and may have padding anywhere.
        text_ids: Shaped like the mask. Where the number changes within a row, a new text starts.
        device: Where the vectors are. The order itself is worked out on the CPU.
    """

    def __init__(self, mask: Tensor, text_ids: Tensor | None, device: torch.device) -> None:
        self.shape = mask.shape
        positions = mask.cpu().flatten().nonzero()[:, 0]  # [words], in the flattened batch
        rows = positions // mask.shape[1]
        ids = rows if text_ids is None else text_ids.cpu().flatten()[positions]
        texts, lengths = torch.stack([rows, ids], 1).unique_consecutive(dim=0, return_counts=True)
        packed = pack_sequence(list(positions.split(lengths.tolist())), enforce_sorted=False)
        self.positions, self.batch_sizes = packed.data.to(device), packed.batch_sizes.tolist()

        is_first, order = texts[:, 0].diff(prepend=rows[:1] - 1) != 0, packed.sorted_indices
        by_text = texts[:, 0], is_first, is_first.roll(-1)  # each [texts]
        self.text_rows, self.opens_row, self.closes_row = (x[order].to(device) for x in by_text)

    def pack(self, padded: Tensor) -> Tensor:
        """Turn [batch, positions, width] into [words, width]."""
        return padded.flatten(0, 1).index_select(0, self.positions)

    def unpack(self, packed: Tensor) -> Tensor:
        """Turn [words, width] into [batch, positions, width], with zeros at the padding."""
        padded = packed.new_zeros(self.shape.numel(), packed.shape[1])
        return padded.index_copy(0, self.positions, packed).unflatten(0, self.shape)

    def state_by_text(self, by_row: State, fresh: State) -> State:
        """A row's first text starts from that row's state, and any other from a fresh one."""
        opens, rows = self.opens_row[:, None, None], self.text_rows
        pairs = zip(by_row, fresh, strict=True)
        return State(*(torch.where(opens, given[rows], new[rows]) for given, new in pairs))

    def state_by_row(self, by_text: State, before: State) -> State:
        """A row ends in the state of its last text. A row with no words keeps its state."""
        closes, pairs = self.closes_row, zip(before, by_text, strict=True)
        rows = self.text_rows[closes]
        return State(*(old.to(new.dtype).index_copy(0, rows, new[closes]) for old, new in pairs))
