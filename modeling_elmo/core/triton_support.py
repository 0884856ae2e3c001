"""Whether the Triton kernels are to run on a device."""

import importlib.util
import warnings
from functools import cache

import torch
from torch import Tensor

from .gradients import is_ordinary

# They are the default only where they have been measured to win: see docs/measurements.md.
_MEASURED_CAPABILITY = 9
_MEASURED_DTYPES = (torch.bfloat16, torch.float16)


def triton_serves(implementation: str | None, tensor: Tensor, dtype: torch.dtype) -> bool:
    """For products in `dtype`, on the device that holds `tensor`."""
    if implementation == "torch" or not is_ordinary(tensor):
        return False
    if implementation == "triton":
        from .gpu_kernels import IS_INTERPRETED

        return tensor.is_cpu if IS_INTERPRETED else tensor.is_cuda
    return (
        tensor.is_cuda
        and dtype in _MEASURED_DTYPES
        and torch.version.hip is None
        and capability_of(tensor.device) == _MEASURED_CAPABILITY
        and _can_launch()
    )


@cache
def capability_of(device: torch.device) -> int:
    """The card's generation: 7 is Volta and Turing, 8 Ampere, 9 Hopper."""
    return torch.cuda.get_device_properties(device).major if device.type == "cuda" else 9


@cache
def _can_launch() -> bool:
    """Triton builds its launcher with a C compiler, which a slim container lacks."""
    if importlib.util.find_spec("triton") is None:
        return False
    try:
        from .gpu_kernels import IS_INTERPRETED, current_gpu

        current_gpu()
    except Exception as error:
        warnings.warn(f"ELMo runs slower, as Triton cannot start: {error}", stacklevel=2)
        return False
    return not IS_INTERPRETED
