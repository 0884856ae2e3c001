"""Products in bf16 or int8 on a CPU: when they are wanted, and the rounded weights they keep."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Rounded = TypeVar("Rounded")

# For one thread, like autocast, so that the model itself is not changed for its other users.
_wanted = ContextVar("precision", default="fp32")
# Outside the modules, so that no copy or pickle of a model takes it along.
_rounded: WeakIdKeyDictionary = WeakIdKeyDictionary()
_lock = threading.Lock()
_SAMPLES = 64


def current_precision() -> str:
    return _wanted.get()


@contextmanager
def use_precision(precision: str) -> Iterator[None]:
    token = _wanted.set(precision)
    try:
        yield
    finally:
        _wanted.reset(token)


def rounded(weight: Tensor, form: Hashable, make: Callable[[], Rounded]) -> Rounded:
    """What `make` makes of `weight`, kept until the weight changes or is freed.

    Writing through `.data`, as some optimizers do, leaves the version as it was. So a sample of the
    values is compared too.
    """
    version = None if weight.is_inference() else weight._version
    values = weight.detach().flatten()
    sample = values[:: len(values) // _SAMPLES | 1]
    stamp = weight.data_ptr(), weight.shape, version, hash(sample.numpy().tobytes())
    with _lock:
        kept_stamp, forms = _rounded.get(weight, (None, {}))
        if kept_stamp != stamp:
            forms = {}
            _rounded[weight] = stamp, forms
        if form not in forms:
            with torch.no_grad():
                forms[form] = make()
        result: Any = forms[form]
    return result
