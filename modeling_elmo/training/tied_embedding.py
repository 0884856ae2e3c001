"""Trains a word embedding as the softmax's own rows (Press and Wolf 2017; Baevski and Auli 2019).

A word's vector then learns each time that the word is predicted, and not only when it is read. The
tie exists only in training. The saved model has an ordinary embedding, which is a copy of the rows.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ..model.language_model import ElmoForLanguageModeling

_SCALE = 4.0  # A softmax's rows are small beside the character features.


def tied_vectors(softmax: Any, ids: Tensor) -> Tensor:
    """Return [words, projection_size]: the direction in which each word's logit rises."""
    if not hasattr(softmax, "tails"):
        return _SCALE * nn.functional.embedding(ids, softmax.output.weight)
    # Every cluster is read for every word, so that no shape depends on the ids.
    vectors: Any = 0
    for n, (start, stop) in enumerate(pairwise([0, *softmax.bounds])):
        table = (softmax.tails[n - 1] if n else softmax.head).output.weight
        rows = nn.functional.embedding(ids.clamp(start, stop - 1) - start, table)
        rows = rows * ((start <= ids) & (ids < stop))[:, None]
        vectors = vectors + (rows @ softmax.projections[n - 1].weight if n else rows)
    return _SCALE * vectors


@torch.no_grad()
def refresh_embedding(model: ElmoForLanguageModeling) -> None:
    """Copy the softmax's present rows into the embedding, before the model is used or saved."""
    table = model.get_parameter("elmo.token_encoder.word_embedding.weight")
    table.copy_(tied_vectors(model.forward_softmax, torch.arange(len(table), device=table.device)))
