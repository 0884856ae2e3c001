"""Moves ids and indices between the host, where batches are planned, and an accelerator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@torch.compiler.disable
def to_host(tensor: Tensor) -> NDArray[Any]:
    """Return the tensor as a NumPy array. On an accelerator, this waits for all queued work."""
    if torch._C._are_functorch_transforms_active():  # their tensors have no data pointer
        return np.array(tensor.tolist(), np.int64).reshape(tensor.shape)
    return tensor.cpu().numpy()


@torch.compiler.disable
def to_device(arrays: Sequence[NDArray[Any]], device: torch.device) -> list[Tensor]:
    """Return the arrays as int64 tensors on `device`, in one copy that does not block the host."""
    if device.type == "cpu":
        return [torch.from_numpy(np.ascontiguousarray(array, np.int64)) for array in arrays]
    # Each array starts on a multiple of 16 bytes. Otherwise Triton would compile every kernel for
    # both aligned and unaligned pointers.
    padded_sizes = [array.size + array.size % 2 for array in arrays]
    is_cuda = device.type == "cuda"
    joined = torch.empty(sum(padded_sizes), dtype=torch.int64, device="cpu", pin_memory=is_cuda)
    for part, array in zip(joined.split(padded_sizes), arrays, strict=True):
        part[: array.size] = torch.from_numpy(np.ascontiguousarray(array).reshape(-1))
    parts = zip(joined.to(device, non_blocking=is_cuda).split(padded_sizes), arrays, strict=True)
    return [part[: array.size].view(array.shape) for part, array in parts]
