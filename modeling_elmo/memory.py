"""Refuses a model that cannot be trained in this machine's memory, before it is built."""

from typing import Any

import psutil
import torch

from .model.configuration import ElmoConfig
from .model.errors import InputError


def check_fits(model_class: Any, config: ElmoConfig, device: str | None) -> None:
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        weights = list(model_class(config).parameters())
    needed = 4 * sum(weight.numel() for weight in weights)  # Any device's are built here first.
    if device == "cpu" or not (device or torch.accelerator.is_available()):
        # Each has a gradient and at least one sum of the optimizer's, but a sparse one's is small.
        copies = 1 if config.softmax == "sampled" else 2
        needed += 4 * copies * sum(weight.numel() for weight in weights if weight.requires_grad)
    if needed > _memory():
        raise InputError(
            f"This model does not fit in memory: training it takes over {needed / 1e9:,.0f} GB. "
            "Choose smaller sizes."
        )


def _memory() -> int:
    cap = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else -1
    return min(psutil.virtual_memory().total, cap if cap > 0 else 2**63)
