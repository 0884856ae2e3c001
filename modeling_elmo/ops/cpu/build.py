"""Compiles the C++ kernels of `csrc/`.

The wheel's build runs this file by itself, so it imports only the standard library.
"""

import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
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
    """There is no library. If the compiler failed, the message is its first line of output."""


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "") or ["g++"]


def has_compiler() -> bool:
    return shutil.which(compiler()[0]) is not None


def library_name(features: Features) -> str:
    """Return a file name that hashes the sources and flags, so that a stale build is never used."""
    digest = hashlib.sha256(repr((_FLAGS, features)).encode())
    for source in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]):
        digest.update(hashlib.sha256(source.name.encode() + source.read_bytes()).digest())
    return f"{features[-1]}-{digest.hexdigest()[:32]}.so"


def build(features: Features, path: Path, *, is_portable: bool, seconds: float = 3600) -> None:
    """Compile the library and write it to `path` atomically.

    A portable build links only to the C library. It finds OpenMP's functions in the runtime that
    PyTorch has loaded, so the two share their threads, and a wheel need not carry another runtime.
    """
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory(dir=path.parent) as build_dir:
        compiled, linked = Path(build_dir, "library.o"), Path(build_dir, path.name)
        flags = [*_FLAGS, *(f"-m{feature}" for feature in features)]
        _run_compiler(deadline, *flags, "-c", SOURCES / "library.cpp", "-o", compiled)
        libraries = ["-s", "-nodefaultlibs", "-lc"] if is_portable else ["-fopenmp"]
        _run_compiler(deadline, "-shared", compiled, *libraries, "-o", linked)
        if not is_portable:  # A wheel has checksums of its own, and its tools rewrite the file.
            linked.write_bytes((code := linked.read_bytes()) + hashlib.sha256(code).digest())
        linked.replace(path)


def is_whole(path: Path) -> bool:
    """Check the checksum that ends a cached library. A damaged one can crash as it is loaded."""
    with suppress(OSError):
        data = path.read_bytes()
        return hashlib.sha256(data[:-32]).digest() == data[-32:]
    return False


def _run_compiler(deadline: float, *arguments: str | Path) -> None:
    command = [*compiler(), *map(str, arguments)]
    # The compiler starts programs of its own, which only a process group can stop together.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired as error:
            advice = "Name another with CXX, or allow more time with ELMO_COMPILE_SECONDS"
            raise BuildError(f"{command[0]} did not finish in time. {advice}") from error
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        errors = output.decode(errors="replace").strip().splitlines()
        raise BuildError(errors[0] if errors else f"{command[0]} failed")
