"""The versions and devices of this machine, and the code that runs on them."""

import platform
from collections.abc import Iterator, Sequence
from importlib import metadata

import torch

from ..ops.cpu.features import x86_features
from ..ops.cpu.library import kernel_status, library
from ..ops.cpu.onednn import has_onednn
from ..ops.devices import check_device, precisions_of

_PACKAGES = (
    *("modeling-elmo", "torch", "transformers", "tokenizers", "accelerate", "datasets"),
    *("huggingface-hub", "safetensors", "numpy", "triton"),
)


def devices_to_describe(chosen: str | None) -> list[torch.device]:
    if chosen is not None:
        check_device(chosen)
        return [torch.device(chosen)]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return [torch.device("cpu"), *([accelerator] if accelerator else [])]


def describe(devices: Sequence[torch.device]) -> Iterator[str]:
    yield f"python: {platform.python_version()} on {platform.platform()}"
    for name in _PACKAGES:
        try:
            # Only torch itself knows its build, such as "+cu130".
            yield f"{name}: {torch.__version__ if name == 'torch' else metadata.version(name)}"
        except metadata.PackageNotFoundError:
            yield f"{name}: not installed"
    for device in devices:
        yield f"{device}: {_hardware(device)}"
        yield f"  precisions: {', '.join(precisions_of(device))}"
        yield f"  runs on: {_default_path(device)}"
        if device.type == "cpu":
            yield f"  compiled kernels: {kernel_status()}"


def _default_path(device: torch.device) -> str:
    if device.type == "cpu":
        plain = "PyTorch with oneDNN's products" if has_onednn() else "plain PyTorch"
        return "the compiled kernels" if library() else plain
    more = ", or with --implementation triton the Triton kernels" if device.type == "cuda" else ""
    return f"batched PyTorch{more}"


def _hardware(device: torch.device) -> str:
    if device.type == "cpu":
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        features = " ".join(x86_features()) or platform.machine()
        return f"{name} ({features}), threads: {torch.get_num_threads()}"
    if device.type != "cuda":
        return "an accelerator that this package has never run on"
    card, count = torch.cuda.get_device_properties(device), torch.cuda.device_count()
    return (
        f"{card.name}, compute capability {card.major}.{card.minor}, "
        f"{card.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}; {count} visible"
    )
