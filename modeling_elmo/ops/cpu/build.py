"""Compiles the C++ kernels of `csrc/`.

The wheel's build runs this file by itself, so it imports only the standard library.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

Features = tuple[str, ...]  # CPU features, named as in the compiler's -m flags

_AVX2 = "avx2", "fma"
_AVX512 = *_AVX2, "avx512f", "avx512dq", "avx512bw", "avx512vl"
INSTRUCTION_SETS: dict[Features, str] = {
    _AVX2: "AVX2",
    (*_AVX2, "avxvnni"): "AVX2 with VNNI",
    _AVX512: "AVX-512",
    (*_AVX512, "avx512vnni"): "AVX-512 with VNNI",
    (*_AVX512, "avx512vnni", "avx512bf16"): "AVX-512 with VNNI and BF16",
}

SOURCES = Path(__file__).with_name("csrc")
PREBUILT = SOURCES / "prebuilt"  # only in a wheel

_FLAGS = (
    *("-std=c++17", "-O2", "-fopenmp", "-fPIC"),
    *("-fno-strict-aliasing", "-fno-exceptions", "-fvisibility=hidden"),
)


class BuildError(Exception):
    """The compiler failed. The message is the first line of its error output."""


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "") or ["g++"]


def has_compiler() -> bool:
    return shutil.which(compiler()[0]) is not None


def library_name(features: Features, *settings: str) -> str:
    """Return a file name that hashes the sources and flags, so that a stale build is never used."""
    digest = hashlib.sha256(repr((_FLAGS, features, settings)).encode())
    for source in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]):
        digest.update(hashlib.sha256(source.name.encode() + source.read_bytes()).digest())
    return f"{features[-1]}-{digest.hexdigest()[:32]}.so"


def build(features: Features, path: Path, *, is_portable: bool) -> None:
    """Compile the library and write it to `path` atomically.

    A portable build links only to the C library. It finds OpenMP's functions in the runtime that
    PyTorch has loaded, so the two share their threads, and a wheel need not carry another runtime.
    """
    with tempfile.TemporaryDirectory(dir=path.parent) as build_dir:
        compiled, linked = Path(build_dir, "library.o"), Path(build_dir, path.name)
        flags = [*_FLAGS, *(f"-m{feature}" for feature in features)]
        _run_compiler(*flags, "-c", SOURCES / "library.cpp", "-o", compiled)
        libraries = ["-s", "-nodefaultlibs", "-lc"] if is_portable else ["-fopenmp"]
        _run_compiler("-shared", compiled, *libraries, "-o", linked)
        linked.replace(path)


def _run_compiler(*arguments: str | Path) -> None:
    command = [*compiler(), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        errors = process.stderr.strip().splitlines()
        raise BuildError(errors[0] if errors else f"{command[0]} failed")
