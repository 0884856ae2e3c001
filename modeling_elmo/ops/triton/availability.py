"""Decides whether the Triton kernels run on a device."""

from functools import cache

import torch
from torch import Tensor

from ..autograd import is_plain_tensor


def use_triton(implementation: str | None, tensor: Tensor) -> bool:
    """Return whether to use the Triton kernels on the device that holds `tensor`.

    They are untried on a GPU, so they run only when the user asks for them.
    """
    if implementation != "triton" or not is_plain_tensor(tensor):
        return False
    from .lstm_kernels import IS_INTERPRETED

    return tensor.is_cpu if IS_INTERPRETED else tensor.is_cuda


@cache
def capability_of(device: torch.device) -> int:
    """Return the GPU's major compute capability: 7 is Volta and Turing, 8 Ampere, 9 Hopper."""
    return torch.cuda.get_device_properties(device).major if device.type == "cuda" else 9
