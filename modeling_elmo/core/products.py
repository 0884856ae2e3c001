"""The one place that chooses how an LSTM's matrix products are taken."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks

Product = Callable[[Tensor], Tensor]

# Below these, packing costs more time than it saves.
_MIN_USES = 6
_MIN_WEIGHTS = 2**18


def repeated_product(linear: nn.Module, uses: int) -> Product:
    """`linear` itself or a faster equal, for a caller about to apply it `uses` times.

    A plain product rearranges its weights on every use, which at an LSTM step's few rows takes as
    long as the arithmetic. Here oneDNN does so once. Nothing outlives the caller, so nothing can go
    stale when the weights change.
    """
    if uses < _MIN_USES or not _can_pack(linear):
        return linear
    bias = linear.bias
    packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)  # type: ignore[operator]
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def _can_pack(linear: nn.Module) -> bool:
    # Reading the weights would bypass an adapter that has taken the layer's place, or a hook.
    is_plain = getattr(linear.forward, "__func__", None) is nn.Linear.forward and not (
        linear._forward_hooks
        or linear._forward_pre_hooks
        or module_hooks._global_forward_hooks
        or module_hooks._global_forward_pre_hooks
    )
    if not is_plain or torch.is_grad_enabled():  # the packed product has no gradient
        return False
    weight = linear.weight
    return (
        type(weight) is nn.Parameter
        and weight.is_cpu
        and weight.dtype == torch.float32
        and weight.numel() >= _MIN_WEIGHTS
        and not (torch.is_autocast_enabled("cpu") or torch.jit.is_tracing())
        and not torch.compiler.is_compiling()
        # The operators are private, and other processors' builds lack them or differ.
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and bool(torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
