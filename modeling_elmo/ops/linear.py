"""Faster equivalents of `nn.Linear` on a CPU, which use the compiled kernels or else oneDNN."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .autograd import needs_gradient, run_kernel
from .cpu.features import cpu_features, has_amx
from .cpu.linear import CACHED_FP32, CpuLinear, Matrix
from .cpu.onednn import has_onednn, onednn_product, packed_product
from .guards import are_cpu_float32, can_bypass, can_use_cpu_kernels
from .precision import current_precision
from .reference_lstm import Product

_MIN_ONEDNN_WEIGHTS = 2**18  # With fewer, the plain operator is as fast.
_MIN_INT8_WEIGHTS = 2**16  # Smaller layers, such as a classifier's last, gain no time.


def fast_linear(linear: Any, rows: Tensor) -> Tensor:
    """Return `linear(rows)`, for a layer of the token encoder or the softmax."""
    if not rows.is_cpu or not can_bypass([linear], nn.Linear) or rows.numel() == 0:
        return linear(rows)
    weight, bias, is_flat = linear.weight, linear.bias, rows.dim() == 2
    flat = rows if is_flat else rows.reshape(-1, rows.shape[-1])
    if flat.shape[1] != weight.shape[1]:
        return linear(rows)
    precision = encoder_precision()
    if can_use_cpu_kernels(linear, [flat, weight, bias]):
        (product,) = run_kernel(CpuLinear(precision), flat, weight, bias)  # type: ignore[arg-type]
    elif _suits_onednn(linear, precision := precision.replace(CACHED_FP32, "fp32"), flat):
        product = onednn_product(weight, bias, precision, 1)(flat)
    else:
        return linear(rows)
    return product if is_flat else product.reshape(*rows.shape[:-1], len(weight))


def repeated_product(linear: Any, uses: int) -> Product:
    """Return `linear` or a faster equivalent, for a loop that applies it `uses` times."""
    if torch.is_grad_enabled() or not can_bypass([linear], nn.Linear):
        return linear
    if _suits_onednn(linear, precision := current_precision()):
        return onednn_product(linear.weight, linear.bias, precision, uses)
    return linear


def use_low_precision(model: nn.Module) -> None:
    """Make another model's large linear layers multiply in bf16 with AMX, or else in int8.

    The int8 kernels scale each row in short chunks, so a transformer's few large features do
    little harm. Without either, the model stays as it is.
    """
    linears = (module for module in model.modules() if type(module) is nn.Linear)
    large = [linear for linear in linears if linear.weight.numel() >= _MIN_INT8_WEIGHTS]
    if large and has_onednn() and has_amx():
        model.bfloat16()
        for linear in large:
            linear.forward = packed_product(linear.weight, linear.bias)  # type: ignore[method-assign,assignment]
        return
    for linear in large if cpu_features() != ("neon",) else ():  # Its int8 is slower than fp32.
        if can_use_cpu_kernels(linear, list(linear.parameters())):
            matrix = Matrix(linear.weight.detach(), "int8")
            matrix.weights.has_one_pass = True
            linear.forward = partial(_int8_product, matrix, linear.bias)  # type: ignore[method-assign]


def _int8_product(matrix: Matrix, bias: Any, rows: Tensor) -> Tensor:
    return matrix(rows.reshape(-1, rows.shape[-1]), bias).view(*rows.shape[:-1], matrix.width)


def encoder_precision() -> str:
    """Return the current precision, but never int8.

    A character CNN's features are a few large numbers among many small ones, which int8 would lose.
    """
    if (precision := current_precision()) != "int8":
        return precision
    return "bf16" if "avx512bf16" in cpu_features() else CACHED_FP32


def _suits_onednn(linear: Any, precision: str, rows: Tensor | None = None) -> bool:
    tensors = linear.weight, linear.bias, rows
    is_faster = precision != "fp32" or linear.weight.numel() >= _MIN_ONEDNN_WEIGHTS
    return is_faster and not needs_gradient(*tensors) and are_cpu_float32(tensors) and has_onednn()
