"""Moving ids and indices between the host, where batches are planned, and an accelerator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@torch.compiler.disable
def download(tensor: Tensor) -> NDArray[Any]:
    """From an accelerator, this waits for all that it has been given."""
    if torch._C._are_functorch_transforms_active():  # under which no tensor has an address
        return np.array(tensor.tolist(), np.int64).reshape(tensor.shape)
    return tensor.cpu().numpy()


@torch.compiler.disable
def upload(arrays: Sequence[NDArray[Any]], device: torch.device) -> list[Tensor]:
    """As int64, in one copy that the host does not wait for."""
    if device.type == "cpu":
        return [torch.from_numpy(np.ascontiguousarray(array, np.int64)) for array in arrays]
    # Each starts on a multiple of 16 bytes, or Triton would compile a kernel for either case.
    room = [array.size + array.size % 2 for array in arrays]
    is_cuda = device.type == "cuda"
    joined = torch.empty(sum(room), dtype=torch.int64, device="cpu", pin_memory=is_cuda)
    for own, array in zip(joined.split(room), arrays, strict=True):
        own[: array.size] = torch.from_numpy(np.ascontiguousarray(array).reshape(-1))
    parts = zip(joined.to(device, non_blocking=is_cuda).split(room), arrays, strict=True)
    return [own[: array.size].view(array.shape) for own, array in parts]
