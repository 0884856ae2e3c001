"""Triton kernels for the character CNN's convolutions and max pooling. `pooling.py` launches them.

A word has L windows of K numbers, and there are F filters. The feature maps [words, L, F] are never
written, because they would be most of the token encoder's memory traffic.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as types of its own, so only its constants have them.

import triton
import triton.language as tl

_kernel = triton.jit(do_not_specialize=["words"])


@triton.jit
def _block_indices(block, SIZE: tl.constexpr, count):
    """Return a block's indices, clamped to the last valid one, and a mask of those in range."""
    indices = block * SIZE + tl.arange(0, SIZE)
    return tl.minimum(indices, count - 1).to(tl.int64), indices < count


@_kernel
def find_maxima(
    WINDOWS,  # [words, L, K], with these strides
    COUNTS,  # [words]: how many of each word's windows can differ
    FILTERS,  # [F, K]
    WIDTHS,  # [F]
    MAXIMA,  # [words, F], written
    ARGMAX,  # [words, F]: each maximum's window, written unless it is None
    words,
    WORD_STRIDE: tl.constexpr,
    WINDOW_STRIDE: tl.constexpr,
    L: tl.constexpr,
    K: tl.constexpr,
    F: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    word, is_word = _block_indices(tl.program_id(0), ROWS, words)
    unit = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    k, last = tl.arange(0, K), L - tl.load(WIDTHS + unit, unit < F, 0)[None, :]
    filters = tl.load(FILTERS + unit[None, :] * K + k[:, None], unit[None, :] < F, 0.0)
    windows = WINDOWS + word[:, None] * WORD_STRIDE + k[None, :]
    best = tl.full((ROWS, WIDTH), float("-inf"), tl.float32)
    argmax = tl.zeros((ROWS, WIDTH), tl.int32)
    for start in range(tl.max(tl.load(COUNTS + word))):
        scores = tl.dot(tl.load(windows + start * WINDOW_STRIDE), filters, input_precision="ieee")
        is_better = ((scores > best) | (scores != scores)) & (start <= last)  # keeps a NaN
        best, argmax = tl.where(is_better, scores, best), tl.where(is_better, start, argmax)
    offsets, mask = word[:, None] * F + unit[None, :], is_word[:, None] & (unit[None, :] < F)
    tl.store(MAXIMA + offsets, best, mask)
    if ARGMAX is not None:
        tl.store(ARGMAX + offsets, argmax, mask)


@_kernel
def filter_gradients(
    WINDOWS,
    COUNTS,
    D_MAXIMA,
    ARGMAX,
    D_FILTERS,  # [blocks of words, F, K], float32, to be added up
    words,
    WORD_STRIDE: tl.constexpr,
    WINDOW_STRIDE: tl.constexpr,
    K: tl.constexpr,
    F: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    unit, k = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH), tl.arange(0, K)
    sums = tl.zeros((WIDTH, K), tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(words, ROWS), tl.num_programs(0)):
        word, is_word = _block_indices(block, ROWS, words)
        offsets, mask = word[None, :] * F + unit[:, None], is_word[None, :] & (unit[:, None] < F)
        grads, argmax = tl.load(D_MAXIMA + offsets, mask, 0.0), tl.load(ARGMAX + offsets, mask, 0)
        windows = WINDOWS + word[:, None] * WORD_STRIDE + k[None, :]
        for start in range(tl.max(tl.load(COUNTS + word))):
            routed = tl.where(argmax == start, grads, tl.zeros_like(grads))
            window = tl.load(windows + start * WINDOW_STRIDE)
            sums = tl.dot(routed, window, sums, input_precision="ieee")
    offsets = (tl.program_id(0) * F + unit[:, None]) * K + k[None, :]
    tl.store(D_FILTERS + offsets, sums, unit[:, None] < F)


@_kernel
def window_gradients(
    FILTERS,
    COUNTS,
    D_MAXIMA,
    ARGMAX,
    D_WINDOWS,  # [words, L, K], written
    words,
    L: tl.constexpr,
    K: tl.constexpr,
    F: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    word, is_word = _block_indices(tl.program_id(0), ROWS, words)
    start, k = tl.program_id(1), tl.arange(0, K)
    sums = tl.zeros((ROWS, K), tl.float32)
    if start < tl.max(tl.load(COUNTS + word)):
        for first in range(0, F, WIDTH):
            unit = first + tl.arange(0, WIDTH)
            offsets, mask = word[:, None] * F + unit[None, :], unit[None, :] < F
            grads = tl.load(D_MAXIMA + offsets, mask, 0.0)
            routed = tl.where(
                tl.load(ARGMAX + offsets, mask, 0) == start, grads, tl.zeros_like(grads)
            )
            filters = tl.load(FILTERS + unit[:, None] * K + k[None, :], unit[:, None] < F, 0.0)
            sums = tl.dot(routed, filters, sums, input_precision="ieee")
    tl.store(D_WINDOWS + (word[:, None] * L + start) * K + k[None, :], sums, is_word[:, None])
