"""Large products of training in bf16, on Intel's AMX tiles. This is to a CPU what TF32 is to a GPU.

Weights, states and the products of the LSTMs' steps stay in float32, in the compiled kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from .features import x86_features

# In a smaller or thinner product, converting the operands costs more than the tiles save.
_MIN_MULTIPLICATIONS, _MIN_SIDE = 2**24, 128

_is_allowed = ContextVar("amx", default=False)


def has_amx() -> bool:
    return "avx512bf16" in x86_features() and bool(torch.cpu.get_capabilities().get("amx_bf16"))


@contextmanager
def allow_amx(is_allowed: bool) -> Iterator[None]:
    token = _is_allowed.set(is_allowed and has_amx())
    try:
        yield
    finally:
        _is_allowed.reset(token)


def amx_product(left: Tensor, right: Tensor) -> Tensor | None:
    """Return `left @ right` in float32, or None where AMX is not allowed or would gain nothing."""
    if not _is_allowed.get():
        return None
    (rows, inner), columns = left.shape, right.shape[1]
    if min(rows, inner, columns) < _MIN_SIDE or rows * inner * columns < _MIN_MULTIPLICATIONS:
        return None
    return (left.bfloat16() @ right.bfloat16()).float()
