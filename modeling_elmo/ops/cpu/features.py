"""Which vector instructions this processor has."""

from functools import cache

import torch


@cache
def x86_features() -> tuple[str, ...]:
    """By the compiler's names, or none below AVX2. It follows PyTorch's `ATEN_CPU_CAPABILITY`."""
    level = torch.backends.cpu.get_cpu_capability()
    if level not in ("AVX2", "AVX512"):
        return ()
    has = torch.cpu.get_capabilities()
    if level == "AVX2":
        is_held_back = has.get("avx512_f")
        return "avx2", "fma", *(["avxvnni"] if has.get("avx_vnni") and not is_held_back else [])
    extras = [f"avx512{name}" for name in ("vnni", "bf16") if has.get(f"avx512_{name}")]
    return "avx2", "fma", "avx512f", "avx512dq", "avx512bw", "avx512vl", *extras
