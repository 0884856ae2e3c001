"""The C++ kernels of `../kernels`, compiled for this processor on first use and then cached."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from ctypes import POINTER, Structure, c_float, c_long, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import cached_assets_path
from transformers.utils import logging

from .processor import x86_features

# Only Python files travel with a model, so loaded as remote code this is not there.
_SOURCE = Path(__file__).parents[1] / "kernels" / "library.cpp"
_FLAGS = ("-std=c++17", "-O2", "-fno-strict-aliasing", "-fvisibility=hidden", "-fopenmp", "-shared", "-fPIC")


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class View(Structure):
    _fields_ = [("data", c_void_p), *_fields(c_long, "rows columns row_stride column_stride")]


class Weights(Structure):
    _fields_ = [
        *_fields(c_long, "format groups outputs inputs"),
        *_fields(c_void_p, "lanes scales"),
    ]


class Highway(Structure):
    _fields_ = [
        *_fields(Weights, "gate transform"),
        *_fields(c_void_p, "gate_bias transform_bias"),
        ("rows", c_long),
        *_fields(c_void_p, "features out room"),
    ]


class Gates(Structure):
    _fields_ = [("values", c_void_p), ("capacity", c_long)]


class Lstm(Structure):
    _fields_ = [
        *_fields(POINTER(Weights), "state_gates projection"),
        *_fields(c_float, "cell_clip projection_clip"),
        ("steps", c_long),
        ("batch_sizes", POINTER(c_long)),
        ("gates", Gates),
        *_fields(c_void_p, "gate_rows resets hidden cell outputs shown room"),
        *_fields(c_void_p, "cells_before hiddens_before d_outputs d_gates"),
    ]


class Convolution(Structure):
    _fields_ = [*_fields(c_long, "filters width"), *_fields(c_void_p, "weight bias d_weight")]


class Pooling(Structure):
    _fields_ = [
        ("convolutions", POINTER(Convolution)),
        *_fields(c_long, "count filters size widest words length"),
        *_fields(c_void_p, "ids spelled table maxima places room d_table"),
    ]


_PRODUCT = POINTER(View), POINTER(Weights), c_void_p, c_void_p  # the last are a bias and room
_ARGUMENTS: dict[str, list[Any]] = {  # after the number of threads
    "elmo_pack": [POINTER(View), POINTER(Weights)],
    "elmo_product": [*_PRODUCT, c_void_p],
    "elmo_sum_rows": [POINTER(View), c_void_p],
    "elmo_highway": [POINTER(Highway)],
    "elmo_pool_forward": [POINTER(Pooling)],
    "elmo_pool_backward": [POINTER(Pooling)],
    "elmo_lstm_inputs": [*_PRODUCT, POINTER(Gates), c_long],
    "elmo_lstm_forward": [POINTER(Lstm)],
    "elmo_lstm_backward": [POINTER(Lstm)],
}
_ROOMS = {"elmo_row_room": Weights, "elmo_pooling_room": Pooling}  # these return a size


def library() -> ctypes.CDLL | None:
    """None without Linux, AVX2 or a compiler. PyTorch's own operators serve then."""
    return _load(x86_features())


def run(name: str, work: int, *arguments: object) -> None:
    """Call a kernel that takes about `work` multiplications between its threads' meetings."""
    # All threads or one: OpenMP ends the threads that a smaller team leaves out.
    getattr(library(), name)(torch.get_num_threads() if work >= 2**17 else 1, *arguments)


@cache
def _load(features: tuple[str, ...]) -> ctypes.CDLL | None:
    if sys.platform != "linux" or not features or not _SOURCE.exists():
        return None
    command = [*shlex.split(os.environ.get("CXX") or "g++"), *_FLAGS]
    command += [f"-m{feature}" for feature in features]
    try:
        path = _built(command)
        loaded = None if path is None else ctypes.CDLL(str(path))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip().splitlines()[0]
        logging.get_logger("transformers").warning(
            f"ELMo's CPU kernels could not be built, so it runs more slowly without them: {cause}"
        )
        return None
    if loaded is not None:
        for name, arguments in _ARGUMENTS.items():
            getattr(loaded, name).argtypes = [c_long, *arguments]
        for name, kind in _ROOMS.items():
            getattr(loaded, name).argtypes, getattr(loaded, name).restype = [POINTER(kind)], c_long
    return loaded


def _built(command: list[str]) -> Path | None:
    sources = [_SOURCE, *sorted(_SOURCE.parent.glob("*.h"))]
    key = hashlib.sha256(b"".join([repr(command).encode(), *map(Path.read_bytes, sources)]))
    if shutil.which(command[0]) is None:
        return None
    path = cached_assets_path("modeling_elmo", "kernels", "cpu") / f"{key.hexdigest()[:32]}.so"
    if not path.exists():
        # Built aside, so that no other process loads half of it.
        with tempfile.TemporaryDirectory(dir=path.parent) as aside:
            output = Path(aside, path.name)
            build = [*command, str(_SOURCE), "-o", str(output)]
            subprocess.run(build, check=True, capture_output=True, text=True, errors="replace")
            output.replace(path)
    return path
