"""Wraps the LSTM as one custom operator, as `torch.compile` takes many minutes to unroll it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .batched_lstm import BatchedLstm
from .guards import implementation_of, product_dtype
from .lstm import batched_kernel
from .reference_lstm import Clips, LayerState


def read_directions(
    layers: Sequence[Any],
    inputs: Tensor,
    state: LayerState,
    batch_sizes: list[int],
    rows: Tensor | None,
    resets: Tensor,
) -> tuple[Tensor, LayerState]:
    """Compute what `lstm.read_directions` does, in a form that compiles without a graph break."""
    if rows is not None:
        inputs = torch.nn.functional.embedding(rows, inputs)
    first, operands = layers[0], [inputs, *state]
    for layer in layers:
        operands += [layer.input_gates.weight, layer.input_gates.bias, layer.state_gates.weight]
        # An operator's list cannot hold None.
        operands += [inputs.new_empty(0) if layer.projection is None else layer.projection.weight]
    settings = batch_sizes, first.cell_clip, first.projection_clip, implementation_of(first)
    outputs, hidden, cell, *_ = _forward(operands, resets, *settings, product_dtype(operands[3]))
    return outputs, (hidden, cell)


def _kernel(like: Tensor, resets: Tensor, *settings: Any) -> BatchedLstm:
    batch_sizes, cell_clip, projection_clip, implementation, dtype = settings
    clips = Clips(cell_clip, projection_clip)
    return batched_kernel(implementation, like, dtype, batch_sizes, clips, None, resets)


def _none_for_empty(tensors: Sequence[Tensor]) -> list[Any]:
    return [tensor if tensor.numel() else None for tensor in tensors]


_SETTINGS = (
    "int[] batch_sizes, float? cell_clip, float? projection_clip, str name, ScalarType dtype"
)


@torch.library.custom_op(
    "modeling_elmo::lstm",
    mutates_args=(),
    schema=f"(Tensor[] operands, Tensor resets, {_SETTINGS}) -> Tensor[]",
)
def _forward(operands: list[Tensor], resets: Tensor, *settings: Any) -> list[Tensor]:
    """Return the outputs, the final state, and the other tensors that `_backward` needs."""
    results, tape = _kernel(operands[0], resets, *settings).forward(*_none_for_empty(operands))
    return [*results, *(resets.new_empty(0) if part is None else part for part in tape[1:])]


@_forward.register_fake
def _forward_shapes(operands: list[Tensor], resets: Tensor, *settings: Any) -> list[Tensor]:
    (inputs, hidden, cell, gates, _, _, projection), dtype = operands[:7], settings[-1]
    words, directions = inputs.shape[:2], len(inputs)

    def empty(*shape: int, dtype: torch.dtype = dtype, exists: bool = True) -> Tensor:
        return inputs.new_empty(shape, dtype=dtype) if exists else resets.new_empty(0)

    return [
        *(empty(*inputs.shape), empty(*hidden.shape), empty(*cell.shape, dtype=cell.dtype)),
        empty(*words, len(gates)),  # `Tape.gates`
        empty(*words, cell.shape[2], dtype=torch.float32),  # `Tape.cells_before`
        empty(*words, cell.shape[2], exists=projection.numel() > 0),  # `Tape.cell_outputs`
        *(empty(directions, *gates.shape), empty(directions, *gates.shape)),  # stacked weights
        empty(directions, *projection.shape, exists=projection.numel() > 0),
    ]


@torch.library.custom_op(
    "modeling_elmo::lstm_backward",
    mutates_args=(),
    schema=f"(Tensor[] operands, Tensor[] tape, Tensor[] grads, Tensor resets, {_SETTINGS}) "
    "-> Tensor[]",
)
def _backward(
    operands: list[Tensor], tape: list[Tensor], grads: list[Tensor], resets: Tensor, *settings: Any
) -> list[Tensor]:
    """Return a gradient for each operand, with those of the weights stacked by direction."""
    given, kernel = _none_for_empty(operands), _kernel(operands[0], resets, *settings)
    needed = [operand is not None for operand in given]
    stacked = kernel.stacked_gradients(given, _none_for_empty(tape), grads, needed)
    pairs = zip(stacked, operands, strict=False)
    return [x.new_empty(2, 0) if grad is None else grad.to(x.dtype) for grad, x in pairs]


@_backward.register_fake
def _backward_shapes(operands: list[Tensor], *_: Any) -> list[Tensor]:
    weights = (weight.new_empty(2, *weight.shape) for weight in operands[3:7])
    return [*(x.new_empty(x.shape) for x in operands[:3]), *weights]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    operands, resets, *ctx.settings = inputs
    ctx.count = len(operands)
    ctx.save_for_backward(resets, *operands, output[0], *output[3:])


def _gradients(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    resets, *saved = ctx.saved_tensors
    results = _backward(saved[: ctx.count], saved[ctx.count :], grads[:3], resets, *ctx.settings)
    weight_gradients = (stacked[direction] for direction in range(2) for stacked in results[3:])
    return [*results[:3], *weight_gradients], None, *(None for _ in ctx.settings)


_forward.register_autograd(_gradients, setup_context=_save)
