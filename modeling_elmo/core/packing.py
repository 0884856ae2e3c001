"""From a padded batch to the order in which an LSTM reads it, with no padding left."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """Words are laid out step by step. Texts are numbered, and laid out, longest first."""

    positions: Tensor  # [words]: each packed word's index in the flattened batch
    batch_sizes: list[int]  # how many texts are still running at each step
    rows: Tensor  # [rows that are not empty]: their index in the batch
    first_texts: Tensor  # like `rows`: the text that opens each
    last_texts: Tensor  # like `rows`: the text that closes each

    @property
    def num_texts(self) -> int:
        return self.batch_sizes[0] if self.batch_sizes else 0


def pack(mask: Tensor, text_ids: Tensor | None = None) -> Packing:
    """Pack the positions under the boolean `mask` [batch, positions], wherever the padding is.

    A row is one text, or several: a new one starts wherever `text_ids` changes.
    """
    positions = mask.flatten().nonzero().squeeze(1)  # [words], row by row
    if len(positions) == 0:
        return Packing(positions, [], positions, positions, positions)
    row_of_word = positions // mask.shape[1]
    opens_row = _differs_from_previous(row_of_word)
    opens_text = opens_row
    if text_ids is not None:
        opens_text = opens_row | _differs_from_previous(text_ids.flatten()[positions])

    text_of_word = opens_text.cumsum(0) - 1
    starts = opens_text.nonzero().squeeze(1)  # [texts]
    step_of_word = torch.arange(len(positions), device=mask.device) - starts[text_of_word]
    ranks = text_of_word.bincount().argsort(descending=True, stable=True).argsort()  # [texts]
    rank_of_word = ranks[text_of_word]

    batch_sizes = step_of_word.bincount()  # [steps]
    slots = (batch_sizes.cumsum(0) - batch_sizes)[step_of_word] + rank_of_word
    return Packing(
        positions=positions[slots.argsort()],
        batch_sizes=batch_sizes.tolist(),
        rows=row_of_word[opens_row],
        first_texts=rank_of_word[opens_row],
        last_texts=rank_of_word[opens_row.roll(-1)],
    )


def _differs_from_previous(values: Tensor) -> Tensor:
    differs = values != values.roll(1)
    differs[0] = True
    return differs
