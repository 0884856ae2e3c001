"""Autocast on the simulated device, with the types that CUDA's gives the same operators."""

from functools import partial

import torch

from tests.accelerator.simulation.device import NAME, is_simulated, tensors_in, with_tensors

_HALF = "addmm baddbmm bmm conv1d convolution einsum linear matmul mm mv"
_FLOAT32 = (
    "binary_cross_entropy_with_logits cosine_similarity exp expm1 layer_norm log log1p log2 "
    "logsumexp mse_loss nll_loss pow.Tensor_Scalar reciprocal rsqrt softplus"
)
_FLOAT32_UNLESS_TOLD = "cumsum linalg_vector_norm log_softmax.int softmax.int sum sum.dim_IntList"
_WIDEST = "addcdiv addcmul dot index_put scatter_add"
_KEY = torch._C.DispatchKey.AutocastPrivateUse1


def _is_cast(value):
    return is_simulated(value) and value.is_floating_point()


def _call(operator, names, *arguments, **options):
    dtype = half = torch.get_autocast_dtype(NAME)
    if names is not _HALF:
        is_narrow = all(t.dtype == half for t in filter(_is_cast, tensors_in(arguments)))
        dtype = half if names is _WIDEST and is_narrow else torch.float32
    is_told = any(isinstance(value, torch.dtype) for value in (*arguments, *options.values()))
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        if not is_told:
            arguments = with_tensors(lambda t: t.to(dtype) if _is_cast(t) else t, arguments)
        return operator(*arguments, **options)


_FALLBACK, _OPERATORS = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_FALLBACK.fallback(torch.library.fallthrough_kernel, _KEY.name)
for _names in (_HALF, _FLOAT32, _FLOAT32_UNLESS_TOLD, _WIDEST):
    for _name, _, _overload in (name.partition(".") for name in _names.split()):
        _operator = getattr(getattr(torch.ops.aten, _name), _overload or "default")
        _OPERATORS.impl(_operator, partial(_call, _operator, _names), _KEY.name)
