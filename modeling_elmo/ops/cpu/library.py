"""Loads the C++ kernels of `csrc/` from the wheel, or compiles and caches them on first use.

The ctypes structures mirror the C++ structs of the same names, which document the fields.
"""

import ctypes
import hashlib
import logging
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from ctypes import POINTER, Structure, c_float, c_long, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
from huggingface_hub import cached_assets_path

from .build import (
    INSTRUCTION_SETS,
    PREBUILT,
    SYSTEMS,
    BuildError,
    Features,
    build_into_cache,
    compiler,
    has_compiler,
    is_whole,
    library_name,
)
from .features import cpu_features

_COMPILE_SECONDS = 120.0  # It takes about ten.
_OPENMP = "GOMP_parallel", "GOMP_barrier", "omp_get_thread_num", "omp_get_num_threads"


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class View(Structure):
    _fields_ = [("data", c_void_p), *_fields(c_long, "rows columns row_stride column_stride")]


class Weights(Structure):
    _fields_ = [
        *_fields(c_long, "format groups outputs inputs"),
        *_fields(c_void_p, "data scales"),
        *_fields(c_long, "has_one_pass"),
    ]


class Highway(Structure):
    _fields_ = [
        *_fields(Weights, "gate transform"),
        *_fields(c_void_p, "gate_bias transform_bias"),
        ("rows", c_long),
        *_fields(c_void_p, "features out workspace"),
    ]


class CrossEntropy(Structure):
    _fields_ = [
        *_fields(c_long, "rows classes top_classes"),
        *_fields(c_void_p, "targets logits target_gaps top_gaps exp_sums"),
    ]


class Crf(Structure):
    _fields_ = [
        *_fields(c_long, "tags texts"),
        *_fields(c_void_p, "bounds transitions transposed scores logits onward"),
        ("margin", c_float),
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
        *_fields(c_void_p, "gate_rows resets hidden cell outputs cell_outputs workspace"),
        *_fields(c_void_p, "cells_before hiddens_before d_outputs d_gates"),
    ]


class LstmInputs(Structure):
    _fields_ = [("weights", Weights), ("bias", c_void_p), *_fields(View, "table others")]


class TextLayer(Structure):
    _fields_ = [
        *_fields(Weights, "input_gates state_gates projection"),
        ("bias", c_void_p),
        *_fields(c_float, "cell_clip projection_clip"),
    ]


class Text(Structure):
    _fields_ = [
        ("layers", POINTER(TextLayer)),
        *_fields(c_long, "depth words has_skips"),
        ("ones", POINTER(c_long)),
        *_fields(c_void_p, "vectors hidden cell"),
        ("results", POINTER(c_void_p)),
        *_fields(c_void_p, "inputs outputs gates cell_outputs workspace"),
    ]


class Convolution(Structure):
    _fields_ = [*_fields(c_long, "filters width"), *_fields(c_void_p, "weight bias d_weight")]


class Pooling(Structure):
    _fields_ = [
        ("convolutions", POINTER(Convolution)),
        *_fields(c_long, "count filters characters size widest words length"),
        *_fields(c_void_p, "ids word_lengths table maxima argmax workspace d_table"),
        ("workspace_floats", c_long),
    ]


# Each function takes the number of threads, and then these arguments.
_ARGUMENTS: dict[str, list[Any]] = {
    "elmo_pack": [POINTER(View), POINTER(Weights)],
    "elmo_product": [POINTER(View), POINTER(Weights), c_void_p, c_void_p, c_void_p],
    "elmo_sum_rows": [POINTER(View), c_void_p, c_void_p],
    "elmo_cross_entropy": [POINTER(CrossEntropy)],
    "elmo_crf": [POINTER(Crf)],
    "elmo_highway": [POINTER(Highway)],
    "elmo_pooling_workspace": [POINTER(Pooling)],
    "elmo_pool_forward": [POINTER(Pooling)],
    "elmo_pool_backward": [POINTER(Pooling)],
    "elmo_lstm_forward": [POINTER(Lstm), POINTER(LstmInputs)],
    "elmo_read_text": [POINTER(Text)],
    "elmo_lstm_backward": [POINTER(Lstm)],
}


@dataclass(frozen=True)
class KernelStatus:
    instruction_set: str | None  # such as "AVX-512 with VNNI", or None if there is none to use
    origin: Literal["wheel", "compiled here", "absent"]
    detail: str  # the library's path, or why it is absent

    def __str__(self) -> str:
        if self.origin == "absent":
            return f"absent: {self.detail}"
        origin = "from the wheel" if self.origin == "wheel" else self.origin
        return f"{self.instruction_set}, {origin} ({self.detail})"


def library() -> ctypes.CDLL | None:
    """Return the loaded kernels, or None if they are absent and PyTorch's operators are used."""
    return _load(cpu_features())[0]


def kernel_status() -> KernelStatus:
    """Return which kernels run here and their origin. Like any first use, it may compile them."""
    return _load(cpu_features())[1]


def run(name: str, work: int, *arguments: object) -> Any:
    """Call a kernel. `work` is about how many multiplications it does between thread barriers."""
    # Use all threads or one, because OpenMP destroys those that a smaller parallel region omits.
    return getattr(library(), name)(torch.get_num_threads() if work >= 2**17 else 1, *arguments)


@cache
def _load(features: Features) -> tuple[ctypes.CDLL | None, KernelStatus]:
    name = INSTRUCTION_SETS.get(features, " ".join(features) or None)

    def absent(why: str) -> tuple[None, KernelStatus]:
        return None, KernelStatus(name, "absent", why)

    if sys.platform not in SYSTEMS or not features:
        return absent("they need Linux or macOS, and AVX2 or 64-bit ARM")
    reason = "the wheel's are for other sources" if PREBUILT.is_dir() else "none are prebuilt"
    try:
        if (path := PREBUILT / library_name(features)).is_file():
            try:
                return _open(path), KernelStatus(name, "wheel", str(path))
            except OSError as error:
                reason = f"the wheel's do not load ({error})"
        path = compiled_library(features)
        return _open(path), KernelStatus(name, "compiled here", str(path))
    except (OSError, BuildError) as error:
        logging.getLogger(__name__).warning(
            f"ELMo's CPU kernels could not be built, so it runs more slowly without them: {error}"
        )
        return absent(f"{reason}, and they could not be built: {error}")


def _open(path: Path) -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(path))
    for name, arguments in _ARGUMENTS.items():
        getattr(loaded, name).argtypes = [c_long, *arguments]
    loaded.elmo_row_workspace.argtypes = [POINTER(Weights)]
    loaded.elmo_row_workspace.restype = loaded.elmo_pooling_workspace.restype = c_long
    # A lookup in PyTorch's library also searches those that it links to. GNU's, LLVM's and Intel's
    # OpenMP all have these names.
    pytorch = ctypes.CDLL(torch._C.__file__)
    if all(hasattr(pytorch, name) for name in _OPENMP):
        functions = [ctypes.cast(getattr(pytorch, name), c_void_p) for name in _OPENMP]
        loaded.elmo_use_openmp((c_void_p * len(functions))(*functions))
    return loaded


def compiled_library(features: Features) -> Path:
    """Return the path of a whole library, or raise `BuildError`."""
    # Any compiler's build of these sources will do once the chosen compiler is missing.
    stem = library_name(features).removesuffix(".so")
    own = f"{stem}-{hashlib.sha256(repr(compiler()).encode()).hexdigest()[:8]}"
    for folder in _folders():
        candidates = folder.glob(f"{own if has_compiler() else stem}-*")
        if found := next(filter(is_whole, candidates), None):
            return found
        if _is_writable(folder):
            break
    else:
        raise BuildError("no folder can be written. Name one with ELMO_KERNEL_CACHE")
    if not has_compiler():
        advice = "Install it, or a wheel that was built with one"
        raise BuildError(f"the compiler {compiler()[0]} was not found. {advice}")
    return build_into_cache(features, folder, own, _time_limit())


def _folders() -> Iterator[Path]:
    if chosen := os.environ.get("ELMO_KERNEL_CACHE"):
        with suppress(OSError):
            Path(chosen).mkdir(parents=True, exist_ok=True)
            yield Path(chosen).absolute()
        return
    with suppress(OSError, ValueError):
        yield cached_assets_path("modeling_elmo", "kernels", "cpu")
    with suppress(OSError):
        (folder := Path(tempfile.gettempdir(), f"modeling_elmo-{os.getuid()}")).mkdir(
            0o700, exist_ok=True
        )
        # Code is loaded from here, so a folder that another user made or can write is not used.
        status = folder.lstat()
        if (
            stat.S_ISDIR(status.st_mode)
            and status.st_uid == os.getuid()
            and not status.st_mode & 0o022
        ):
            yield folder


def _is_writable(folder: Path) -> bool:
    with suppress(OSError), tempfile.TemporaryFile(dir=folder):
        return True
    return False


def _time_limit() -> float:
    try:
        return float(os.environ.get("ELMO_COMPILE_SECONDS") or _COMPILE_SECONDS)
    except ValueError as error:
        raise BuildError("ELMO_COMPILE_SECONDS must be a number") from error
