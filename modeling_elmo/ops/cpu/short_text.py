"""The whole biLM on one short text, in one call of the compiled kernels.

Layer by layer, Python would take several times as long as a small model's arithmetic.
"""

from collections.abc import Sequence
from ctypes import c_long, c_void_p
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..reference_lstm import Clips
from .library import Text, TextLayer, Weights, run
from .linear import PANEL, Matrix
from .scratch import LINE, scratch

MAX_WORDS = 128  # in a longer text, sharing the work of repeated words saves more


def read_text(
    vectors: Tensor,
    state: Sequence[Tensor] | None,
    weights: Sequence[Sequence[Any]],
    clips: Sequence[Clips],
    has_skips: bool,
    precision: str,
) -> tuple[list[Tensor], list[Tensor]]:
    """Return layers 0 to L, each [1, words, 2 P], and the final state. It has no gradient.

    Args:
        vectors: [words, P], contiguous.
        state: Hidden and cell, each [1, 2, L, width]. None is zero.
        weights: Of each forward layer and then each backward one, as in `Operands`.
    """
    (words, size), depth, cells = vectors.shape, len(weights) // 2, weights[0][0].shape[0] // 4
    matrices, biases, layers = [], [], []  # these own the memory that the kernels are pointed to
    for (input_weight, bias, state_weight, projection), own_clips in zip(
        weights, clips, strict=True
    ):
        own = [Matrix.of(weight, words, precision, 4) for weight in (input_weight, state_weight)]
        own += [] if projection is None else [Matrix.of(projection, words, precision)]
        matrices += own
        biases.append(bias.contiguous())
        forms = [*(matrix.weights for matrix in own), Weights()][:3]
        layers.append(TextLayer(*forms, biases[-1].data_ptr(), *own_clips.limits()))

    if state is None:
        end = [np.zeros((1, 2, depth, width), np.float32) for width in (size, cells)]
    else:
        end = [part.detach().numpy().copy() for part in state]
    results = [vectors.new_empty(1, words, 2 * size) for _ in range(depth + 1)]
    row_floats = size, size, matrices[0].panels * PANEL, cells, max(m.row_room() for m in matrices)
    starts = [0, *accumulate(words * count + -words * count % LINE for count in row_floats)]
    memory = scratch(starts.pop())
    job = Text(
        (TextLayer * len(layers))(*layers),
        *(depth, words, has_skips, (c_long * words)(*[1] * words)),
        *(vectors.data_ptr(), end[0].ctypes.data, end[1].ctypes.data),
        (c_void_p * len(results))(*(result.data_ptr() for result in results)),
        *(memory.data_ptr() + 4 * start for start in starts),
    )
    run("elmo_read_text", matrices[1].size, job)
    return results, [torch.from_numpy(part) for part in end]
