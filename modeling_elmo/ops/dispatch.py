"""The one place that chooses between the readable code and its fast kernels.

A kernel reads a module's weights instead of calling it. It steps aside for whatever could tell the
difference: a hook, an adapter, a tensor subclass, tracing, or a `torch.func` transform.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as all_modules

from .autograd import is_plain_tensor, needs_gradient, run_kernel
from .batched_lstm import BatchedRecurrence
from .cpu.cross_entropy import CompiledCrossEntropy
from .cpu.features import x86_features
from .cpu.library import library
from .cpu.linear import KEPT_FP32, CompiledLinear, highway
from .cpu.lstm import CompiledRecurrence
from .cpu.onednn import has_onednn, onednn_product
from .cpu.pooling import CompiledPooling, looks_up_plainly, slides_plainly
from .cpu.short_text import MAX_WORDS, read_text
from .precision import current_precision
from .reference_lstm import Clips, LayerState, Product
from .triton.availability import capability_of, triton_serves
from .triton.lstm import TritonRecurrence
from .triton.pooling import MAX_WINDOW, TritonPooling

SETTING = "elmo_implementation"  # an attribute of each module, once a user has chosen

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_hooks_of = attrgetter(*_HOOKS)
_global_hooks_of = attrgetter(*(f"_global{name}" for name in _HOOKS))
_MIN_ONEDNN_WEIGHTS = 2**18  # below this, the plain operator is as fast


def fast_recurrence(
    layer: Any,
    inputs: Tensor,
    state: LayerState,
    batch_sizes: list[int],
    rows: Tensor | None,
    resets: Tensor | None,
) -> tuple[Tensor, LayerState] | None:
    """What `LstmLayer` gives for packed words, or None if no kernel serves."""
    if (weights := lstm_weights(layer, layer.size, layer.cell_size)) is None:
        return None
    if _is_batched(layer, inputs):
        moving = (inputs[None] if rows is None else inputs), state[0][None], state[1][None]
        indices = (t if t is None else t[None] for t in (rows, resets))
        found = _run_batched(layer, *moving, weights, batch_sizes, *indices)
        return found and (found[0][0], (found[1][0][0], found[1][1][0]))
    tensors = inputs, *state, *weights
    if not _is_compiled(layer, tensors):
        return None
    if rows is not None and needs_gradient(*tensors):
        inputs, rows = nn.functional.embedding(rows, inputs), None
    kernel = CompiledRecurrence(batch_sizes, layer.clips, rows, current_precision(), resets=resets)
    outputs, hidden, cell = run_kernel(kernel, inputs, *state, *weights)
    return outputs, (hidden, cell)


def fast_directions(
    layers: Sequence[Any],
    kind: type[nn.Module],
    inputs: Tensor,
    state: LayerState,
    batch_sizes: list[int],
    rows: Tensor | None,
    resets: Tensor | None,
) -> tuple[Tensor, LayerState] | None:
    """What `read_directions` gives, or None if the layers are to be called one by one."""
    if not (batch_sizes and _is_batched(layers[0], inputs) and can_bypass(layers, kind)):
        return None
    weights: list[Tensor | None] = []
    for layer in layers:
        own = lstm_weights(layer, state[0].shape[-1], state[1].shape[-1])
        if own is None or layer.clips != layers[0].clips or layer.size != inputs.shape[-1]:
            return None
        weights += own
    return _run_batched(layers[0], inputs, *state, weights, batch_sizes, rows, resets)


def fast_text(
    stacks: Sequence[Any],
    kind: type[nn.Module],
    vectors: Tensor,
    word_rows: Tensor,
    mask: Tensor,
    state: Sequence[Tensor] | None,
) -> tuple[list[Tensor], list[Tensor]] | None:
    """A biLM's layers and state, if the batch is one short text with no padding. Or else None."""
    if len(word_rows) != 1 or not 0 < word_rows.shape[1] <= MAX_WORDS:
        return None
    first, layers = stacks[0], [layer for stack in stacks for layer in stack.layers]
    if not (
        mask.shape == word_rows.shape
        and all(t.is_cpu and is_plain_tensor(t) for t in (word_rows, mask))
        and vectors.shape[1:] == (first.size,)
        and not first.is_dropping
        and can_bypass(layers, kind)
        and all(getattr(layer, SETTING, None) in (None, "auto") for layer in layers)
    ):
        return None
    weights: list[Any] = [lstm_weights(layer, first.size, first.cell_size) for layer in layers]
    if None in weights or not all(mask.tolist()[0]):
        return None
    tensors = [vectors, *(state or ()), *(weight for own in weights for weight in own)]
    if needs_gradient(*tensors) or not _is_compiled(layers[0], tensors):
        return None
    if state is None and any(stack.initial_cell is not None for stack in stacks):
        starts = zip(*(stack.fresh_state(1, vectors) for stack in stacks), strict=True)
        state = [torch.stack(parts, dim=1) for parts in starts]
    settings = [layer.clips for layer in layers], first.skip_connections, current_precision()
    return read_text(vectors.index_select(0, word_rows[0]), state, weights, *settings)


def lstm_weights(layer: Any, size: int, cells: int) -> tuple[Tensor | None, ...] | None:
    """In the order of `Operands`, or None if the layer's parts must be called."""
    parts = [layer.input_gates, layer.state_gates, *filter(None, [layer.projection])]
    if not can_bypass(parts, nn.Linear) or any(part.bias is not None for part in parts[1:]):
        return None
    projection = parts[2].weight if len(parts) > 2 else None
    weights = parts[0].weight, parts[0].bias, parts[1].weight, projection
    fit_together = (  # they do unless the parts have been replaced
        weights[0].shape == weights[2].shape == (4 * cells, size)
        and getattr(weights[1], "shape", None) == (4 * cells,)
        and (size == cells if projection is None else projection.shape == (size, cells))
    )
    return weights if fit_together else None


def batched_kernel(
    implementation: str | None,
    inputs: Tensor,
    dtype: torch.dtype,
    batch_sizes: list[int],
    clips: Clips,
    rows: Tensor | None,
    resets: Tensor | None,
) -> BatchedRecurrence:
    if triton_serves(implementation, inputs):
        capability = capability_of(inputs.device)
        return TritonRecurrence(batch_sizes, clips, rows, dtype, capability, resets=resets)
    return BatchedRecurrence(batch_sizes, clips, rows, dtype, resets=resets)


def product_dtype(weight: Tensor) -> torch.dtype:
    kind = weight.device.type
    is_cast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_cast else weight.dtype


def _is_batched(layer: nn.Module, inputs: Tensor) -> bool:
    """Triton's interpreter makes the CPU stand in for a GPU."""
    return not inputs.is_cpu or triton_serves(getattr(layer, SETTING, None), inputs)


def _run_batched(
    layer: Any,
    inputs: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weights: Sequence[Any],
    batch_sizes: list[int],
    rows: Any,
    resets: Any,
) -> tuple[Tensor, LayerState] | None:
    tensors = [t for t in (inputs, hidden, cell, *weights) if t is not None]
    if not _are_together(tensors):
        return None
    if rows is not None and needs_gradient(*tensors):
        inputs, rows = nn.functional.embedding(rows, inputs), None
    setting, dtype = getattr(layer, SETTING, None), product_dtype(weights[0])
    kernel = batched_kernel(setting, inputs, dtype, batch_sizes, layer.clips, rows, resets)
    outputs, hidden, cell = run_kernel(kernel, inputs, hidden, cell, *weights)
    return outputs, (hidden, cell)


def triton_pooling(cnn: Any, words: Tensor) -> Tensor | None:
    """What `CharacterCNN.pool` gives, or None."""
    setting, convolutions = getattr(cnn, SETTING, None), cnn.convolutions
    if setting != "triton" or not can_bypass(convolutions, nn.Conv1d):
        return None
    weights = [conv.weight for conv in convolutions]
    dtype, length = product_dtype(weights[0]), words.shape[1]
    if not (
        triton_serves(setting, weights[0])
        and slides_plainly(cnn)
        and _are_together([cnn.embedding.weight, *weights])
        and cnn.widest_filter <= length < 2**15
        and cnn.widest_filter * weights[0].shape[1] <= MAX_WINDOW
    ):
        return None
    counts = (cnn.spelled_lengths(words) + 1).clamp(max=length).int()
    widths = torch.cat([counts.new_full(w.shape[:1], w.shape[2]) for w in weights])
    operands = TritonPooling.operands(cnn.embedding(words), weights, dtype)
    (maxima,) = run_kernel(TritonPooling(counts, widths), *operands)
    return maxima + torch.cat([conv.bias for conv in convolutions]).to(dtype)


def fast_pooling(cnn: Any, words: Tensor, lengths: Tensor) -> Tensor | None:
    """What `CharacterCNN.pool` gives, or None. From `lengths` on, the words are filler."""
    if not words.is_cpu or words.dtype not in (torch.int32, torch.int64):
        return None
    embedding, convolutions = cnn.embedding, list(cnn.convolutions)
    if not (can_bypass(convolutions, nn.Conv1d) and can_bypass([embedding], nn.Embedding)):
        return None
    if not (is_plain_tensor(words) and is_plain_tensor(lengths)):
        return None
    table, kernel = embedding.weight, CompiledPooling(words.long(), lengths.long())
    weights, biases = [conv.weight for conv in convolutions], [conv.bias for conv in convolutions]
    if not (
        looks_up_plainly(embedding)
        and slides_plainly(cnn)
        and _is_compiled(cnn, [table, *weights, *biases])
        and kernel.reads_within(table, weights, biases)
    ):
        return None
    return run_kernel(kernel, table, *weights, *biases)[0]


def fast_highway(layer: Any, features: Tensor) -> Tensor | None:
    """What `Highway` gives, or None if no kernel serves. It has no gradient."""
    if not features.is_cpu or features.dim() != 2:
        return None
    gate, transform = layer.gate, layer.transform
    if not can_bypass([gate, transform], nn.Linear):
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
    if not rows.is_cpu or not can_bypass([linear], nn.Linear) or rows.numel() == 0:
        return linear(rows)
    weight, bias, is_flat = linear.weight, linear.bias, rows.dim() == 2
    flat = rows if is_flat else rows.reshape(-1, rows.shape[-1])
    if flat.shape[1] != weight.shape[1]:
        return linear(rows)
    precision = _precision_around_lstms()
    if _is_compiled(linear, [flat, weight, bias]):
        (product,) = run_kernel(CompiledLinear(precision), flat, weight, bias)  # type: ignore[arg-type]
    elif _suits_onednn(linear, precision := precision.replace(KEPT_FP32, "fp32"), flat):
        product = onednn_product(weight, bias, precision, 1)(flat)
    else:
        return linear(rows)
    return product if is_flat else product.reshape(*rows.shape[:-1], len(weight))


def fast_cross_entropy(
    linear: Any, rows: Tensor, targets: Tensor, rivals: int
) -> tuple[Tensor, Tensor] | None:
    """In training, each target's loss and the least loss among the first `rivals` classes."""
    if not rows.is_cpu or not can_bypass([linear], nn.Linear):
        return None
    weight, bias = linear.weight, linear.bias
    if not (
        needs_gradient(rows, weight, bias)
        and _is_compiled(linear, [rows, weight, bias])
        and is_plain_tensor(targets)
        and (targets.dtype, targets.is_cpu, targets.dim()) == (torch.int64, True, 1)
        and rows.shape == (len(targets), weight.shape[1])
        and rows.numel()
        and 0 <= int(targets.min()) <= int(targets.max()) < len(weight)
        and 0 < rivals <= len(weight)
    ):
        return None
    losses, least = run_kernel(
        CompiledCrossEntropy(targets.contiguous(), rivals), rows, weight, bias
    )
    return losses, least.detach()


def _precision_around_lstms() -> str:
    """A character CNN's features are a few large numbers among many small, which int8 loses."""
    if (precision := current_precision()) != "int8":
        return precision
    return "bf16" if "avx512bf16" in x86_features() else KEPT_FP32


def repeated_product(linear: Any, uses: int) -> Product:
    """`linear` itself or a faster equal, for the readable loop, which applies it `uses` times."""
    if torch.is_grad_enabled() or not can_bypass([linear], nn.Linear):
        return linear
    if _suits_onednn(linear, precision := current_precision()):
        return onednn_product(linear.weight, linear.bias, precision, uses)
    return linear


def can_bypass(modules: Sequence[nn.Module], kind: type[nn.Module]) -> bool:
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
        or any(_global_hooks_of(all_modules))
    ):
        return False
    return not any(
        any(_hooks_of(module)) or getattr(module.forward, "__func__", None) is not kind.forward
        for module in modules
    )


def _are_together(tensors: Sequence[Tensor]) -> bool:
    """Whether all are plain tensors of one device, and none needs more than float32."""
    first = tensors[0]
    return all(
        is_plain_tensor(t, type(first)) and t.device == first.device and t.dtype != torch.float64
        for t in tensors
    )


def _is_cpu_float32(tensors: Sequence[Tensor | None]) -> bool:
    return not torch.is_autocast_enabled("cpu") and all(
        t is None or (is_plain_tensor(t) and t.is_cpu and t.dtype == torch.float32) for t in tensors
    )


def _is_compiled(module: nn.Module, tensors: Sequence[Tensor | None]) -> bool:
    is_allowed = getattr(module, SETTING, None) != "torch"
    return is_allowed and _is_cpu_float32(tensors) and library() is not None


def _suits_onednn(linear: Any, precision: str, rows: Tensor | None = None) -> bool:
    tensors = linear.weight, linear.bias, rows
    pays = precision != "fp32" or linear.weight.numel() >= _MIN_ONEDNN_WEIGHTS
    return pays and not needs_gradient(*tensors) and _is_cpu_float32(tensors) and has_onednn()
