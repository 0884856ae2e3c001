"""What the benchmarks say about the machine: its name, its memory in use, its fastest products."""

import platform
import re
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from modeling_elmo.ops.cpu.features import cpu_features
from modeling_elmo.ops.cpu.library import library
from modeling_elmo.ops.cpu.linear import Matrix
from modeling_elmo.ops.cpu.onednn import has_onednn, onednn_product

_PRODUCT_TRIES = 20


def describe(device: str = "cpu", threads: int | None = None) -> str:
    if device != "cpu":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    kernels = "with" if library() else "without"
    return (
        f"{name} ({' '.join(cpu_features()) or platform.machine()}), "
        f"{threads or torch.get_num_threads()} "
        f"threads, torch {torch.__version__}, {kernels} the compiled kernels"
    )


def peak_megabytes() -> float:
    """Of this process."""
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's
        status = Path("/proc/self/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def seconds(job: Callable[[], object], device: str = "cpu") -> float:
    """Until the device has finished it."""
    wait = partial(torch.cuda.synchronize, device) if device != "cpu" else lambda: None
    wait()
    started = time.perf_counter()
    job()
    wait()
    return time.perf_counter() - started


@torch.no_grad()
def product_limit(precision: str) -> float:
    """Operations a second in the fastest product that PyTorch, oneDNN or our kernels manage."""
    best = 0.0
    for rows, outputs, inputs in ((192, 2048, 2048), (384, 512, 4096), (96, 4096, 512)):
        x, weight = torch.randn(rows, inputs), torch.randn(outputs, inputs)
        jobs: list[Callable[[], object]] = []
        if precision == "fp32":
            jobs.append(partial(torch.mm, x, weight.T))
        if library():
            jobs.append(partial(Matrix(weight, precision), x, None, torch.empty(rows, outputs)))
        if has_onednn():
            jobs.append(partial(onednn_product(weight, None, precision, 100), x))
        if precision == "bf16":  # without the rounding of the rows, which those include
            jobs.append(partial(torch.mm, x.bfloat16(), weight.bfloat16().T))
        if precision == "int8" and "avx512vnni" in cpu_features():
            jobs.append(partial(torch._int_mm, x.to(torch.int8), weight.to(torch.int8).T))
        fastest = min(seconds(job) for job in jobs for _ in range(_PRODUCT_TRIES))
        best = max(best, 2 * rows * outputs * inputs / fastest)
    return best
