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
from .cpu_products import CompiledLinear, highway
from .cpu_recurrence import CompiledRecurrence
from .errors import InputError, require_extra
from .fused_recurrence import Operands
from .gpu_recurrence import TritonRecurrence
from .gradients import is_ordinary, needs_gradient, run_twin
from .onednn_products import has_onednn, onednn_product
from .precision import wanted_precision
from .processor import x86_features
from .recurrence import LayerState, Product

IMPLEMENTATIONS = ("auto", "torch", "triton")
SETTING = "elmo_implementation"  # an attribute of each module, once a user has chosen

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MIN_ONEDNN_WEIGHTS = 2**18  # below this, the plain operator is as fast


def check_implementation(name: str) -> None:
    if name not in IMPLEMENTATIONS:
        raise InputError(
            f"implementation is {name!r}, but must be one of {', '.join(IMPLEMENTATIONS)}."
        )
    if name == "triton":
        require_extra("triton", "triton", "The triton implementation")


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
    if not words.is_cpu:
        return None
    embedding, convolutions = cnn.embedding, list(cnn.convolutions)
    if not (_may_bypass(convolutions, nn.Conv1d) and _may_bypass([embedding], nn.Embedding)):
        return None
    table, twin = embedding.weight, CompiledPooling(words, lengths)
    weights, biases = [conv.weight for conv in convolutions], [conv.bias for conv in convolutions]
    pairs = zip(weights, biases, strict=True)
    if not (
        slides_plainly(embedding, convolutions)
        and all(bias is not None and bias.shape[0] == weight.shape[0] for weight, bias in pairs)
        and _is_compiled(cnn, [table, *weights, *biases])
        and is_ordinary(words)
        and twin.reads_within(table, weights)
    ):
        return None
    return run_twin(twin, table, *weights, *biases)[0]


def fast_highway(layer: Any, features: Tensor) -> Tensor | None:
    """What `Highway` gives, or None if no twin serves. It has no gradient."""
    if not features.is_cpu or features.dim() != 2:
        return None
    gate, transform = layer.gate, layer.transform
    if not _may_bypass([gate, transform], nn.Linear):
        return None
    weights, biases = (gate.weight, transform.weight), (gate.bias, transform.bias)
    tensors, size = (features, *weights, *biases), features.shape[1]
    if needs_gradient(*tensors) or not (
        features.numel()
        and all(weight.shape == (size, size) for weight in weights)
        and all(bias is not None and bias.shape == (size,) for bias in biases)
        and getattr(transform, SETTING, None) != "torch"
        and _is_compiled(gate, tensors)
    ):
        return None
    return highway(features, _precision_around_lstms(), *weights, *biases)


def fast_linear(linear: Any, rows: Tensor) -> Tensor:
    """`linear(rows)`, for the layers around the LSTMs."""
    if not rows.is_cpu or not _may_bypass([linear], nn.Linear) or rows.numel() == 0:
        return linear(rows)
    weight, bias, is_flat = linear.weight, linear.bias, rows.dim() == 2
    flat = rows if is_flat else rows.reshape(-1, rows.shape[-1])
    if flat.shape[1] != weight.shape[1]:
        return linear(rows)
    precision = _precision_around_lstms()
    if _is_compiled(linear, [flat, weight, bias]):
        (product,) = run_twin(CompiledLinear(precision), flat, weight, bias)  # type: ignore[arg-type]
    elif _suits_onednn(linear, precision, flat):
        product = onednn_product(weight, bias, precision, 1)(flat)
    else:
        return linear(rows)
    return product if is_flat else product.reshape(*rows.shape[:-1], len(weight))


def _precision_around_lstms() -> str:
    """A character CNN's features are a few large numbers among many small, which int8 loses."""
    if (precision := wanted_precision()) != "int8":
        return precision
    return "bf16" if "avx512bf16" in x86_features() else "fp32"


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
