"""Whether this machine has a device, and computes in a precision on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch
from transformers import PreTrainedModel

from ..model.errors import InputError
from ..model.options import PRECISIONS
from .cpu.features import cpu_features
from .cpu.library import library
from .cpu.onednn import has_onednn
from .guards import implementation_of
from .precision import use_precision

Device = str | int | torch.device

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def check_device(device: Device) -> None:
    try:
        # Without an index it means the current card, which a launcher's process has yet to choose.
        # A tensor would open a context on the first card, and keep its memory to the end.
        if (wanted := torch.device(device)).index is None and wanted.type != "cpu":
            usable = torch.accelerator.current_accelerator(check_available=True)
            if usable is not None and usable.type == wanted.type:
                return
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"There is no device {device!r} ({cause}). Use the CPU, or one that `elmo env` lists."
        ) from error


def precisions_of(device: torch.device) -> list[str]:
    """Return the precisions that it has hardware for. Any other would be slower than fp32."""
    if device.type == "cpu":
        has = {"bf16": "avx512bf16" in cpu_features(), "int8": True} if has_onednn() else {}
        if "dotprod" in cpu_features():  # On ARM, only the compiled kernels have int8.
            has = {"int8": library() is not None}
    else:
        has_bf16 = device.type != "cuda" or torch.cuda.get_device_capability(device)[0] >= 8
        has = {"bf16": has_bf16, "fp16": True}
    return [name for name in PRECISIONS if name == "fp32" or has.get(name)]


def check_precision(precision: str, device: torch.device) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"precision is {precision!r}, but must be one of {', '.join(PRECISIONS)}.")
    if precision not in (usable := precisions_of(device)):
        where = "this processor" if device.type == "cpu" else str(device)
        raise InputError(f"There is no fast {precision} on {where}. Use {' or '.join(usable)}.")


@contextmanager
def computing_in(precision: str, model: PreTrainedModel) -> Iterator[None]:
    """Set the precision for this thread alone, whatever autocast its caller has turned on."""
    if (kind := model.device.type) == "cpu":
        if precision != "fp32" and model.dtype != torch.float32:
            raise InputError(f"On a CPU, {precision} starts from float32. Call model.float().")
        if precision != "fp32" and implementation_of(model) == "plain":
            raise InputError(f"The plain implementation has no {precision}. Use another, or fp32.")
        with torch.autocast("cpu", enabled=False), use_precision(precision):
            yield
    else:
        with torch.autocast(kind, HALVES.get(precision), precision in HALVES):
            yield


@cache
def guard_forks() -> None:
    """Keep a forked child, as in `datasets.map`, from waiting on its parent's OpenMP threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))
