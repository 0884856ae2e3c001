"""Large products of training in bf16, where the processor has it. This is a CPU's TF32.

Weights, states and the products of the LSTMs' steps stay in float32, in the compiled kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from .features import cpu_features

# In a smaller or thinner product, converting the operands costs more than it saves.
_MIN_MULTIPLICATIONS, _MIN_SIDE = 2**24, 128

_is_allowed = ContextVar("bf16_products", default=False)


@contextmanager
def allow_bf16_products(is_allowed: bool) -> Iterator[None]:
    token = _is_allowed.set(is_allowed and "avx512bf16" in cpu_features())
    try:
        yield
    finally:
        _is_allowed.reset(token)


def bf16_product(left: Tensor, right: Tensor) -> Tensor | None:
    """Return `left @ right` in float32, or None where bf16 is not allowed or would gain nothing."""
    if not _is_allowed.get():
        return None
    (rows, inner), columns = left.shape, right.shape[1]
    if min(rows, inner, columns) < _MIN_SIDE or rows * inner * columns < _MIN_MULTIPLICATIONS:
        return None
    return (left.bfloat16() @ right.bfloat16()).float()
