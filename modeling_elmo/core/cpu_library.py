"""The C++ kernels of `../kernels`, compiled for this processor on first use and then cached."""

import ctypes
import hashlib
import math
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

import numpy as np
import torch
from huggingface_hub import cached_assets_path
from torch import Tensor
from transformers.utils import logging

from .processor import x86_features

# Only Python files travel with a model, so loaded as remote code this is not there.
_SOURCE = Path(__file__).parents[1] / "kernels" / "library.cpp"
_FLAGS = ("-std=c++17", "-O2", "-fno-strict-aliasing", "-fopenmp", "-shared", "-fPIC")


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class View(Structure):
    _fields_ = [("data", c_void_p), *_fields(c_long, "rows columns row_stride column_stride")]


class Weights(Structure):
    _fields_ = [
        *_fields(c_long, "format groups outputs inputs"),
        *_fields(c_void_p, "lanes scales"),
    ]


class Lstm(Structure):
    _fields_ = [
        *_fields(POINTER(Weights), "state_gates projection"),
        *_fields(c_float, "cell_clip projection_clip"),
        ("steps", c_long),
        *_fields(c_void_p, "batch_sizes hidden cell outputs gates gate_rows shown cells_before"),
        *_fields(c_void_p, "d_outputs d_gates room resets"),
    ]


class Pooling(Structure):
    _fields_ = [
        ("filters", POINTER(Weights)),
        ("characters", c_void_p),
        *_fields(c_long, "size words"),
        *_fields(c_void_p, "starts windows maxima places d_characters d_filters"),
    ]


_ARGUMENTS: dict[str, list[Any]] = {  # after the number of threads
    "elmo_pack": [POINTER(View), POINTER(Weights)],
    "elmo_product": [POINTER(View), POINTER(Weights), c_void_p, c_void_p, c_void_p],
    "elmo_pool_forward": [POINTER(Pooling)],
    "elmo_pool_backward": [POINTER(Pooling)],
    "elmo_lstm_forward": [POINTER(Lstm)],
    "elmo_lstm_backward": [POINTER(Lstm)],
}


def library() -> ctypes.CDLL | None:
    """None without Linux, AVX2 or a compiler. PyTorch's own operators serve then."""
    return _load(x86_features())


def run(name: str, work: int, *arguments: object) -> None:
    """Call a kernel that takes about `work` multiplications between its threads' meetings."""
    # All threads or one: OpenMP ends the threads that a smaller team leaves out.
    getattr(library(), name)(torch.get_num_threads() if work >= 2**17 else 1, *arguments)


def scratch(*shape: int) -> Tensor:
    """Uninitialised float32 for the kernels' own use.

    NumPy asks for huge pages and PyTorch does not. Touching small ones first takes longer than
    the arithmetic, above all in a virtual machine.
    """
    count = math.prod(shape)
    memory = torch.from_numpy(np.empty(count + 16, np.float32))
    first = -memory.data_ptr() % 64 // 4  # of a cache line
    return memory[first : first + count].view(shape)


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
        loaded.elmo_row_room.argtypes = [POINTER(Weights)]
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
