"""Runs the whole biLM on one short text, in one call of the C++ kernels.

Calling each layer from Python would take several times as long as a small model's arithmetic.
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
from .scratch import CACHE_LINE, scratch

MAX_WORDS = 128  # in a longer text, sharing the work of repeated words saves more


def run_short_text(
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
        state: The hidden and cell, each [1, 2, L, width], or None to start from zeros.
        weights: Each forward layer's and then each backward layer's, ordered as in `Operands`.
    """
    (words, size), depth, cells = vectors.shape, len(weights) // 2, weights[0][0].shape[0] // 4
    # These lists keep alive the memory that the kernels get pointers to.
    matrices, biases, layers = [], [], []
    for (input_weight, bias, state_weight, projection), layer_clips in zip(
        weights, clips, strict=True
    ):
        layer_matrices = [
            Matrix.of(weight, words, precision, 4) for weight in (input_weight, state_weight)
        ]
        layer_matrices += [] if projection is None else [Matrix.of(projection, words, precision)]
        matrices += layer_matrices
        biases.append(bias.contiguous())
        structs = [*(matrix.weights for matrix in layer_matrices), Weights()][:3]
        layers.append(TextLayer(*structs, biases[-1].data_ptr(), *layer_clips.limits()))

    if state is None:
        final_state = [np.zeros((1, 2, depth, width), np.float32) for width in (size, cells)]
    else:
        final_state = [part.detach().numpy().copy() for part in state]
    results = [vectors.new_empty(1, words, 2 * size) for _ in range(depth + 1)]
    row_floats = (
        size,
        size,
        matrices[0].panels * PANEL,
        cells,
        max(m.row_workspace() for m in matrices),
    )
    starts = [0, *accumulate(words * count + -words * count % CACHE_LINE for count in row_floats)]
    workspace = scratch(starts.pop())
    job = Text(
        (TextLayer * len(layers))(*layers),
        *(depth, words, has_skips, (c_long * words)(*[1] * words)),
        *(vectors.data_ptr(), final_state[0].ctypes.data, final_state[1].ctypes.data),
        (c_void_p * len(results))(*(result.data_ptr() for result in results)),
        *(workspace.data_ptr() + 4 * start for start in starts),
    )
    run("elmo_read_text", matrices[1].size, job)
    return results, [torch.from_numpy(part) for part in final_state]
