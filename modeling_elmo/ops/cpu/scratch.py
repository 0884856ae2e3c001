"""A pool of workspace memory for the C++ kernels, which is reused from call to call.

The page fault on fresh memory takes longer than the arithmetic done in that page, above all in a
virtual machine.
"""

import math
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

CACHE_LINE = 16  # in floats
_MIN_POOLED_FLOATS = 2**16  # the system's allocator already recycles smaller buffers
# This is enough for one layer's packed weights and gates at the largest published size.
_MAX_POOL_BYTES = 2**28

# The free buffers by id, oldest first. There is no lock: the garbage collector can return a buffer
# at any time in any thread, even one that holds the lock, which would deadlock. Each operation on a
# dictionary is atomic.
_pool: dict[int, NDArray[np.float32]] = {}


def scratch(*shape: int) -> Tensor:
    """Return uninitialised float32 memory that starts on a cache line, for the kernels' use."""
    count = math.prod(shape)
    if count < _MIN_POOLED_FLOATS:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    memory = _acquire(_size_class(count) + CACHE_LINE)
    first = -memory.ctypes.data // 4 % CACHE_LINE
    array = memory[first : first + count].reshape(shape)
    weakref.finalize(array, _release, memory).atexit = False
    return torch.from_numpy(array)


def _size_class(count: int) -> int:
    """Round up to one of 1, 1.5, 2, 3, 4, 6 and so on, so that similar requests share buffers."""
    step = 2 ** (count.bit_length() - 2)
    return count + -count % step


def _acquire(size: int) -> NDArray[np.float32]:
    for key, memory in reversed(_pool.copy().items()):  # the newest may still be in the cache
        if len(memory) == size and _pool.pop(key, None) is not None:
            return memory
    return np.empty(size, np.float32)  # NumPy asks for huge pages, and PyTorch does not


def _release(memory: NDArray[np.float32]) -> None:
    if memory.nbytes > _MAX_POOL_BYTES:
        return
    _pool[id(memory)] = memory
    snapshot = _pool.copy()
    excess = sum(piece.nbytes for piece in snapshot.values()) - _MAX_POOL_BYTES
    for key, oldest in snapshot.items():
        if excess <= 0:
            break
        _pool.pop(key, None)
        excess -= oldest.nbytes
