"""A CRF's decoding in the C++ kernels. PyTorch needs a dozen operators for each position."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .library import Crf, run
from .linear import address


def crf_logits(
    scores: Tensor, bounds: NDArray[np.int64], transitions: Tensor, margin: float
) -> Tensor:
    """Compute `Crf.logits` for float32 `scores` [rows, tags].

    Args:
        bounds: [texts, 2]: each text's first row, and the row after its last.
        transitions: [from, to], with the edge last, and any forbidden moves already masked.
    """
    (rows, tags), places = scores.shape, torch.from_numpy(np.ascontiguousarray(bounds, np.int64))
    if transitions.shape != (tags + 1, tags + 1) or not ((bounds >= 0) & (bounds <= rows)).all():
        raise IndexError("The CRF's shapes do not match its scores.")
    logits, onward = scores.new_zeros(rows, tags), scores.new_empty(rows, tags)
    arrays = [x.contiguous() for x in (places, transitions, transitions.T, scores)]
    job = Crf(tags, len(places), *map(address, (*arrays, logits, onward)), margin)
    run("elmo_crf", rows * tags * tags, job)
    return logits
