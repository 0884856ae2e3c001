"""Working memory for the compiled kernels, which is used again from call to call.

Touching a new page takes longer than the arithmetic done in it, above all in a virtual machine.
"""

import math
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

LINE = 16  # floats in a cache line
_LEAST_KEPT = 2**16  # floats. The allocator recycles smaller pieces by itself.
# One layer's packed weights and gates at the largest published size.
_MOST_KEPT_BYTES = 2**28

# By id, oldest first. Memory comes back whenever the collector runs, in any thread, so a lock could
# be wanted by its own holder. Each operation on a dictionary is atomic.
_spare: dict[int, NDArray[np.float32]] = {}


def scratch(*shape: int) -> Tensor:
    """Uninitialised float32 that starts on a cache line, for the kernels' own use."""
    count = math.prod(shape)
    if count < _LEAST_KEPT:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    memory = _take(_size_class(count) + LINE)
    first = -memory.ctypes.data // 4 % LINE
    lent = memory[first : first + count].reshape(shape)
    weakref.finalize(lent, _give_back, memory).atexit = False
    return torch.from_numpy(lent)


def _size_class(count: int) -> int:
    """The next of 1, 1.5, 2, 3, 4, 6 and so on, so that requests of like size share memory."""
    step = 2 ** (count.bit_length() - 2)
    return count + -count % step


def _take(size: int) -> NDArray[np.float32]:
    for key, memory in reversed(_spare.copy().items()):  # the newest may still be in the cache
        if len(memory) == size and _spare.pop(key, None) is not None:
            return memory
    return np.empty(size, np.float32)  # NumPy asks for huge pages, and PyTorch does not


def _give_back(memory: NDArray[np.float32]) -> None:
    if memory.nbytes > _MOST_KEPT_BYTES:
        return
    _spare[id(memory)] = memory
    kept = _spare.copy()
    excess = sum(piece.nbytes for piece in kept.values()) - _MOST_KEPT_BYTES
    for key, oldest in kept.items():
        if excess <= 0:
            break
        _spare.pop(key, None)
        excess -= oldest.nbytes
