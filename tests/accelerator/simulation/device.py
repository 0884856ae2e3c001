"""A PyTorch device named "sim". It computes on the CPU, and is as strict as CUDA and MPS together.

Importing this registers it for the rest of the process, so only processes of its own may do that.
It has no streams, no memory limit and no kernels: it shows logic, and never speed.
"""

import contextlib
import dataclasses
import types

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "sim"
aten = torch.ops.aten


@dataclasses.dataclass
class Counts:
    launches: int = 0  # operators that do any work
    waits: int = 0  # times that the host needs a result of the device


_TOTAL = Counts()
RECORDERS = []  # each is called with every operator, its arguments and its results


@contextlib.contextmanager
def counting():
    """The counts of the block, once it has ended."""
    counts, before = Counts(), dataclasses.replace(_TOTAL)
    yield counts
    counts.launches, counts.waits = _TOTAL.launches - before.launches, _TOTAL.waits - before.waits


class _Backend(types.ModuleType):
    _initialized = True
    is_available = is_initialized = staticmethod(lambda: True)
    current_device = _is_in_bad_fork = staticmethod(lambda: 0)
    device_count = staticmethod(lambda: 1)
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16, torch.float16])
    device = staticmethod(contextlib.nullcontext)
    # Its random numbers are the CPU's.
    manual_seed_all = staticmethod(lambda seed: None)
    get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device=None: torch.set_rng_state(state))


_setup_privateuseone_for_python_backend(NAME, _Backend(f"torch.{NAME}"))
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device(NAME, 0)


class SimulatedTensor(torch.Tensor):
    """`held` has its numbers."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        # PyTorch's loss scaler has one such number, on every device but MPS.
        if held.dtype == torch.float64 and held.dim():
            raise TypeError("This device has no float64, like MPS.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return _dispatch(operator, *arguments, **(options or {}))

    # These reach a tensor's memory without an operator.
    def __repr__(self):
        return f"{self.held} on {NAME}"

    def __format__(self, form):
        return format(self.cpu(), form)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"A tensor on {NAME} is no array. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def _replace_data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    data = property(torch.Tensor.data.__get__, _replace_data)


def is_simulated(value):
    return isinstance(value, SimulatedTensor)


def with_tensors(change, value):
    """An operator's arguments or results, with each tensor changed."""
    if isinstance(value, list | tuple):
        return type(value)([with_tensors(change, each) for each in value])
    if isinstance(value, dict):
        return {key: with_tensors(change, each) for key, each in value.items()}
    return change(value) if isinstance(value, torch.Tensor) else value


def tensors_in(value):
    found = []
    with_tensors(found.append, value)
    return found


def on_cpu(value):
    """The same memory, for code that the simulation trusts."""
    return with_tensors(lambda tensor: getattr(tensor, "held", tensor), value)


_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_ALLOCATING = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh"}
# The host needs their value, or their result's size.
_WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"}
_WAITING |= {"_unique2", "unique_dim", "unique_consecutive"}


def _refuse_what_a_gpu_would(name, arguments, options):
    given = [*arguments, *options.values()]
    if any(isinstance(value, torch._C.Generator) for value in given):
        raise RuntimeError(f"{name} was given the CPU's generator.")
    if name.startswith("scatter_reduce") and arguments[0].dtype == torch.int64:
        raise RuntimeError(f"{name} has no int64 on older MPS.")
    if name in ("copy_", "_to_copy") or options.get("device") is not None:
        return
    if name in _INDEXING:  # whose indices may be on the CPU
        given = [arguments[0], *arguments[2:]]
    strays = [tensor for tensor in tensors_in(given) if not is_simulated(tensor)]
    # A single number may be too, unless it is the one that is written or indexed.
    is_target = name.endswith("_") or name in _INDEXING
    if any(stray.dim() or (is_target and stray is arguments[0]) for stray in strays):
        raise RuntimeError(f"{name} expected all tensors on one device, but found {NAME} and cpu.")


def _waits_of(name, arguments, leaves_device):
    if name in _INDEXING:
        return sum(is_simulated(index) and index.dtype == torch.bool for index in arguments[1])
    return name in _WAITING or leaves_device or (name == "copy_" and not is_simulated(arguments[0]))


def _dispatch(operator, *arguments, **options):
    if operator is aten._has_compatible_shallow_copy_type.default:
        return all(map(is_simulated, arguments))
    # PyTorch has other names for these on a device that it does not know.
    if operator is aten._copy_from.default:
        operator, arguments = aten.copy_.default, arguments[1::-1]
    if operator is aten.convolution_overrideable.default:
        operator = aten.convolution.default
    name, target = operator.overloadpacket.__name__, options.get("device")
    leaves_device = target is not None and torch.device(target).type != NAME
    _refuse_what_a_gpu_would(name, arguments, options)
    _TOTAL.launches += not (operator.is_view or name in _ALLOCATING)
    _TOTAL.waits += _waits_of(name, arguments, leaves_device and name == "_to_copy")

    if target is not None and not leaves_device:
        options = options | {"device": torch.device("cpu")}
    given = tensors_in([arguments, options]) if operator._schema.is_mutable else []
    written = {id(on_cpu(tensor)): tensor for tensor in given}
    with torch.no_grad():
        results = operator(*on_cpu(arguments), **on_cpu(options))
    for record in RECORDERS:
        record(operator, arguments, options, results)

    def returned(result):
        if id(result) not in written:
            return result if leaves_device else SimulatedTensor(result)
        tensor = written[id(result)]
        if (tensor.shape, tensor.stride()) != (result.shape, result.stride()):
            tensor.data = SimulatedTensor(result)  # as by `squeeze_`, or an operator with `out=`
        return tensor

    return with_tensors(returned, results)


# Operators that make a tensor from none come here by the device's name alone.
_FALLBACK, _OPERATORS = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_FALLBACK.fallback(_dispatch, "PrivateUse1")
for _operator in (
    *(aten.empty.memory_format, aten.empty_strided.default, aten._copy_from.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
):
    _OPERATORS.impl(
        _operator, lambda *a, own=_operator, **k: _dispatch(own, *a, **k), "PrivateUse1"
    )
