"""Running a fast kernel under autograd."""

from typing import Any, Protocol

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]


class Kernel(Protocol):
    """One function of some tensors, in four forms. An input may be None."""

    def infer(self, *inputs: Any) -> Tensors:
        """The outputs, when no gradient is needed."""

    def forward(self, *inputs: Any) -> tuple[Tensors, tuple[Tensor | None, ...]]:
        """The outputs, and a tape of what `backward` needs."""

    def backward(
        self, inputs: list[Any], tape: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        """A gradient for each input. It may run again, so it leaves its arguments unchanged."""

    def readable(self, *inputs: Any) -> Tensors:
        """The definition, in ordinary operators."""


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def is_plain_tensor(tensor: Tensor, or_of_type: type = Tensor) -> bool:
    """Its numbers lie at its address. Those of subclasses and of vmap's wrappers may not.

    Some devices hold all their tensors in a subclass, which `or_of_type` lets through.
    """
    if type(tensor) is torch.nn.Parameter:  # no transform wraps one, and most calls are for them
        return tensor.layout == torch.strided
    return (
        type(tensor) in (Tensor, or_of_type)
        and tensor.layout == torch.strided
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and not torch._C._functorch.is_legacy_batchedtensor(tensor)
    )


def run_kernel(kernel: Kernel, *inputs: Tensor | None) -> Tensors:
    return _Taped.apply(kernel, *inputs) if needs_gradient(*inputs) else kernel.infer(*inputs)


class _Taped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, *inputs: Tensor | None) -> Tensors:
        outputs, tape = kernel.forward(*inputs)
        ctx.kernel, ctx.count = kernel, len(inputs)
        ctx.save_for_backward(*inputs, *tape)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = list(ctx.saved_tensors), list(ctx.needs_input_grad[1:])
        inputs, tape = saved[: ctx.count], saved[ctx.count :]
        wants_graph = torch.is_grad_enabled()
        if not wants_graph and all(is_plain_tensor(grad, type(inputs[0])) for grad in grads):
            return None, *ctx.kernel.backward(inputs, tape, list(grads), needed)

        # A gradient of this gradient, or a batch of them, comes from the definition.
        with torch.enable_grad():
            # Views, so that no path through an earlier use of the same weights is counted here.
            inputs = [x.view_as(x) if need else x for x, need in zip(inputs, needed, strict=True)]
            outputs = ctx.kernel.readable(*inputs)
        wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
        found = iter(
            torch.autograd.grad(outputs, wanted, grads, create_graph=wants_graph, allow_unused=True)
        )
        return None, *(next(found) if need else None for need in needed)
