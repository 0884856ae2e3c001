"""Detects which vector instructions this processor has."""

import platform
from functools import cache

import torch


@cache
def cpu_features() -> tuple[str, ...]:
    """Return the usable features as the compiler names them, or nothing without AVX2 or NEON.

    On x86, PyTorch's `ATEN_CPU_CAPABILITY` variable limits them as it limits PyTorch's own kernels.
    """
    has = torch.cpu.get_capabilities()
    if platform.machine().lower() in ("aarch64", "arm64"):
        return ("neon", "dotprod") if has.get("dot") else ("neon",)
    level = torch.backends.cpu.get_cpu_capability()
    if level not in ("AVX2", "AVX512"):
        return ()
    if level == "AVX2":
        is_capped = has.get("avx512_f")
        return "avx2", "fma", *(["avxvnni"] if has.get("avx_vnni") and not is_capped else [])
    extras = [f"avx512{name}" for name in ("vnni", "bf16") if has.get(f"avx512_{name}")]
    return "avx2", "fma", "avx512f", "avx512dq", "avx512bw", "avx512vl", *extras


def has_amx() -> bool:
    return "avx512bf16" in cpu_features() and bool(torch.cpu.get_capabilities().get("amx_bf16"))
