"""The one place that chooses between the readable code and its fast twins.

A twin reads a module's weights instead of calling it. So it steps aside for whatever could tell the
difference: a hook, an adapter, a tensor subclass, tracing, or a `torch.func` transform.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as all_modules

from .cpu_library import library
from .cpu_pooling import CompiledPooling, slides_plainly
from .cpu_products import CompiledLinear
from .cpu_recurrence import CompiledRecurrence
from .fused_recurrence import Operands
from .gpu_recurrence import TritonRecurrence
from .gradients import is_ordinary, needs_gradient, run_twin
from .onednn_products import has_onednn, onednn_product
from .precision import wanted_precision
from .processor import x86_features
from .recurrence import LayerState, Product

SETTING = "elmo_implementation"  # an attribute of each module, once a user has chosen

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MIN_ONEDNN_WEIGHTS = 2**18  # below this, the plain operator is as fast


def fast_recurrence(
    layer: Any, inputs: Tensor, state: LayerState, batch_sizes: list[int], rows: Tensor | None
) -> tuple[Tensor, LayerState] | None:
    """What `LstmLayer` gives for packed words, or None if no twin serves."""
    parts = [layer.input_gates, layer.state_gates, *filter(None, [layer.projection])]
    if not _may_bypass(parts, nn.Linear) or any(part.bias is not None for part in parts[1:]):
        return None
    projection = None if layer.projection is None else layer.projection.weight
    weights = layer.input_gates.weight, layer.input_gates.bias, layer.state_gates.weight, projection
    tensors = inputs, *state, *weights
    if not Operands(*tensors).fit_together():
        return None
    use_triton = getattr(layer, SETTING, None) == "triton" and TritonRecurrence.serves(tensors)
    if not (use_triton or _is_compiled(layer, tensors)):
        return None

    if rows is not None and needs_gradient(*tensors):
        inputs, rows = nn.functional.embedding(rows, inputs), None
    twin: Any
    if use_triton:
        twin = TritonRecurrence.of(batch_sizes, layer.clips, rows, weights[0])
    else:
        twin = CompiledRecurrence(batch_sizes, layer.clips, rows, wanted_precision())
    outputs, hidden, cell = run_twin(twin, inputs, *state, *weights)
    return outputs, (hidden, cell)


def fast_pooling(cnn: Any, words: Tensor, lengths: Tensor) -> Tensor | None:
    """What `CharacterCNN.pool` gives, or None. From `lengths` on, the words are filler."""
    if not (
        _may_bypass(cnn.convolutions, nn.Conv1d) and _may_bypass([cnn.embedding], nn.Embedding)
    ):
        return None
    weights = [conv.weight for conv in cnn.convolutions]
    if not (slides_plainly(cnn) and _is_compiled(cnn, [cnn.embedding.weight, *weights])):
        return None
    kept = (lengths + cnn.widest_filter).clamp(max=words.shape[1])
    is_kept = torch.arange(words.shape[1], device="cpu") < kept[:, None]
    twin = CompiledPooling(nn.functional.pad(kept.cumsum(0), (1, 0)), lengths + 1)
    (maxima,) = run_twin(twin, cnn.embedding(words[is_kept]), *weights)
    return maxima + torch.cat([conv.bias for conv in cnn.convolutions])


def fast_linear(linear: Any, rows: Tensor) -> Tensor:
    """`linear(rows)`, for the layers around the LSTMs."""
    if not _may_bypass([linear], nn.Linear) or rows.numel() == 0:
        return linear(rows)
    weight, bias, flat = linear.weight, linear.bias, rows.reshape(-1, rows.shape[-1])
    if flat.shape[1] != weight.shape[1]:
        return linear(rows)
    # A character CNN's features are a few large numbers among many small ones, which int8 loses.
    precision = wanted_precision()
    if precision == "int8":
        precision = "bf16" if "avx512bf16" in x86_features() else "fp32"
    if _is_compiled(linear, [flat, weight, bias]):
        (product,) = run_twin(CompiledLinear(precision), flat, weight, bias)  # type: ignore[arg-type]
    elif _suits_onednn(linear, precision, flat):
        product = onednn_product(weight, bias, precision, 1)(flat)
    else:
        return linear(rows)
    return product.reshape(*rows.shape[:-1], len(weight))


def repeated_product(linear: Any, uses: int) -> Product:
    """`linear` itself or a faster equal, for the readable loop, which applies it `uses` times."""
    if torch.is_grad_enabled() or not _may_bypass([linear], nn.Linear):
        return linear
    if _suits_onednn(linear, precision := wanted_precision()):
        return onednn_product(linear.weight, linear.bias, precision, uses)
    return linear


def _may_bypass(modules: Sequence[nn.Module], kind: type[nn.Module]) -> bool:
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
        or any(getattr(all_modules, f"_global{hooks}") for hooks in _HOOKS)
        or any(getattr(module, hooks) for module in modules for hooks in _HOOKS)
        or any(getattr(module.forward, "__func__", None) is not kind.forward for module in modules)
    )


def _is_cpu_float32(tensors: Sequence[Tensor | None]) -> bool:
    return not torch.is_autocast_enabled("cpu") and all(
        t is None or (is_ordinary(t) and t.is_cpu and t.dtype == torch.float32) for t in tensors
    )


def _is_compiled(module: nn.Module, tensors: Sequence[Tensor | None]) -> bool:
    is_allowed = getattr(module, SETTING, None) != "torch"
    return is_allowed and _is_cpu_float32(tensors) and library() is not None


def _suits_onednn(linear: Any, precision: str, rows: Tensor | None = None) -> bool:
    tensors = linear.weight, linear.bias, rows
    pays = precision != "fp32" or linear.weight.numel() >= _MIN_ONEDNN_WEIGHTS
    return pays and not needs_gradient(*tensors) and _is_cpu_float32(tensors) and has_onednn()
