"""Runs a kernel that has a custom backward pass under autograd."""

from typing import Any, Protocol

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]


class Kernel(Protocol):
    """What `run_kernel` needs from a kernel. Any of the input tensors may be None."""

    def infer(self, *inputs: Any) -> Tensors:
        """Return the outputs, saving nothing for a backward pass."""

    def forward(self, *inputs: Any) -> tuple[Tensors, tuple[Tensor | None, ...]]:
        """Return the outputs and the tape, which is the tensors that `backward` needs."""

    def backward(
        self, inputs: list[Any], tape: list[Any], grads: list[Tensor], needed: list[bool]
    ) -> tuple[Tensor | None, ...]:
        """Return each input's gradient. It may run twice, so it must not change its arguments."""

    def reference(self, *inputs: Any) -> Tensors:
        """Return the same outputs from the reference implementation, in PyTorch's operators."""


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def is_plain_tensor(tensor: Tensor, or_of_type: type = Tensor) -> bool:
    """Return whether a kernel can read the tensor's values through its data pointer.

    That may not hold for subclasses or vmap's wrappers. Some devices hold all their tensors in a
    subclass, which can be allowed with `or_of_type`.
    """
    # This is the commonest case, and `torch.func` transforms never wrap a parameter.
    if type(tensor) is torch.nn.Parameter:
        return tensor.layout == torch.strided
    return (
        type(tensor) in (Tensor, or_of_type)
        and tensor.layout == torch.strided
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and not torch._C._functorch.is_legacy_batchedtensor(tensor)
    )


def run_kernel(kernel: Kernel, *inputs: Tensor | None) -> Tensors:
    """Return the kernel's outputs, connected to autograd if any input needs a gradient."""
    return (
        _KernelFunction.apply(kernel, *inputs) if needs_gradient(*inputs) else kernel.infer(*inputs)
    )


class _KernelFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, *inputs: Tensor | None) -> Tensors:
        outputs, tape = kernel.forward(*inputs)
        ctx.kernel, ctx.num_inputs = kernel, len(inputs)
        ctx.save_for_backward(*inputs, *tape)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = list(ctx.saved_tensors), list(ctx.needs_input_grad[1:])
        inputs, tape = saved[: ctx.num_inputs], saved[ctx.num_inputs :]
        create_graph = torch.is_grad_enabled()
        if not create_graph and all(is_plain_tensor(grad, type(inputs[0])) for grad in grads):
            return None, *ctx.kernel.backward(inputs, tape, list(grads), needed)

        # The kernel's backward pass supports neither higher-order nor batched gradients, so
        # those come from differentiating the reference implementation.
        with torch.enable_grad():
            # New views keep autograd from also counting an earlier use of the same weights.
            inputs = [x.view_as(x) if need else x for x, need in zip(inputs, needed, strict=True)]
            outputs = ctx.kernel.reference(*inputs)
        wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
        input_grads = iter(
            torch.autograd.grad(
                outputs, wanted, grads, create_graph=create_graph, allow_unused=True
            )
        )
        return None, *(next(input_grads) if need else None for need in needed)
