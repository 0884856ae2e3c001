"""Matrix products in PyTorch's oneDNN, for x86 machines without the compiled kernels."""

from functools import partial

import torch
from torch import Tensor

from ..precision import cached_conversion
from ..reference_lstm import Product
from .features import cpu_features

_USES_WORTH_PACKING = 6


def has_onednn() -> bool:
    # The operators are private, and other processors' builds lack them or differ.
    return (
        bool("avx2" in cpu_features() and torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and hasattr(torch.ops.onednn, "qlinear_prepack")
    )


def onednn_product(weight: Tensor, bias: Tensor | None, precision: str, uses: int) -> Product:
    """Return a function that applies a linear layer, without a gradient.

    A plain product repacks its weights on every call, which at an LSTM step's few rows takes as
    long as the arithmetic. This packs them once, if the expected number of `uses` repays it.
    """
    if precision == "int8":
        return partial(
            _linear_int8, *cached_conversion(weight, "oneDNN int8", lambda: _to_int8(weight)), bias
        )
    if precision == "bf16":
        packed = cached_conversion(weight, "oneDNN bf16", lambda: _pack(weight.bfloat16()))
        return partial(_linear_bf16, packed, bias)
    # This copy is not cached, so it cannot go stale.
    packed = _pack(weight) if uses >= _USES_WORTH_PACKING else weight.detach()
    return lambda rows: _linear(packed, bias, rows)


def packed_product(weight: Tensor, bias: Tensor | None) -> Product:
    """Return a function that applies a linear layer with fixed weights, in their own type."""
    return partial(_linear, _pack(weight), bias)


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)


def _linear(packed: Tensor, bias: Tensor | None, rows: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def _linear_bf16(packed: Tensor, bias: Tensor | None, rows: Tensor) -> Tensor:
    product = _linear(packed, None, rows.bfloat16()).float()
    return product if bias is None else product.add_(bias)


def _quantize_rows(matrix: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Quantize each row to integers up to `limit`. Return them and the scales [rows, 1]."""
    scales = matrix.abs().amax(dim=1, keepdim=True).clamp(min=1e-30) / limit
    return (matrix / scales).round_(), scales


def _to_int8(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    quantized, scales = _quantize_rows(weight, 127)
    packed = torch.ops.onednn.qlinear_prepack(quantized.to(torch.int8), None)
    return (packed, scales[:, 0], torch.zeros(len(weight), dtype=torch.long, device="cpu"))


def _linear_int8(
    packed: Tensor, scales: Tensor, zeros: Tensor, bias: Tensor | None, rows: Tensor
) -> Tensor:
    # Without VNNI, pairs of products are added in 16 bits, which only 7-bit rows cannot overflow.
    zero = 128 if "avx512vnni" in cpu_features() else 64  # the rows' zero point

    def multiply(quantized: Tensor, row_scales: Tensor) -> Tensor:
        unsigned = (quantized + zero).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, zero, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(row_scales)

    quantized, row_scales = _quantize_rows(rows, zero - 1)
    product = multiply(quantized, row_scales)
    # Seven bits are too few for an LSTM's projection, whose terms largely cancel. So the
    # quantization error of its rows is multiplied too.
    if zero == 64 and rows.shape[1] >= len(scales):
        product += multiply(*_quantize_rows(rows - quantized * row_scales, zero - 1))
    return product if bias is None else product.add_(bias)
