"""The precision of a CPU's matrix products (fp32, bf16, int8), and a cache of converted weights."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Converted = TypeVar("Converted")

# Like autocast, this is set per thread, so that it does not affect a model's other users.
_precision = ContextVar("precision", default="fp32")
# The cache is kept outside the modules, so that copies and pickles of a model do not include it.
_cache: WeakIdKeyDictionary = WeakIdKeyDictionary()
_lock = threading.Lock()
_SAMPLES = 64


def current_precision() -> str:
    return _precision.get()


@contextmanager
def use_precision(precision: str) -> Iterator[None]:
    token = _precision.set(precision)
    try:
        yield
    finally:
        _precision.reset(token)


def cached_conversion(weight: Tensor, form: Hashable, make: Callable[[], Converted]) -> Converted:
    """Return `make()`, cached under `weight` and `form` until the weight changes or is freed.

    Writing through `.data`, as some optimizers do, does not bump a tensor's version counter. So a
    sample of the values is compared too.
    """
    version = None if weight.is_inference() else weight._version
    values = weight.detach().flatten()
    sample = values[:: len(values) // _SAMPLES | 1]
    fingerprint = weight.data_ptr(), weight.shape, version, hash(sample.numpy().tobytes())
    with _lock:
        cached_fingerprint, forms = _cache.get(weight, (None, {}))
        if cached_fingerprint != fingerprint:
            forms = {}
            _cache[weight] = fingerprint, forms
        if form not in forms:
            with torch.no_grad():
                forms[form] = make()
        result: Any = forms[form]
    return result
