"""Compiles the C++ kernels of `csrc/`.

The wheel's build runs this file by itself, so it imports only the standard library.
"""

import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

Features = tuple[str, ...]  # CPU features, as the compiler names them

_AVX2 = "avx2", "fma"
_AVX512 = *_AVX2, "avx512f", "avx512dq", "avx512bw", "avx512vl"
X86_SETS: dict[Features, str] = {
    _AVX2: "AVX2",
    (*_AVX2, "avxvnni"): "AVX2 with VNNI",
    _AVX512: "AVX-512",
    (*_AVX512, "avx512vnni"): "AVX-512 with VNNI",
    (*_AVX512, "avx512vnni", "avx512bf16"): "AVX-512 with VNNI and BF16",
}
ARM_SETS: dict[Features, str] = {("neon",): "NEON", ("neon", "dotprod"): "NEON with dot products"}
INSTRUCTION_SETS = X86_SETS | ARM_SETS
SYSTEMS = ("linux", "darwin")  # as in `sys.platform`

SOURCES = Path(__file__).with_name("csrc")
PREBUILT = SOURCES / "prebuilt"  # only in a wheel

_FLAGS = (
    *("-std=c++17", "-O2", "-fopenmp-simd", "-ffp-contract=fast", "-fPIC"),
    *("-fno-strict-aliasing", "-fno-exceptions", "-fvisibility=hidden"),
)


class BuildError(Exception):
    """There is no library. If the compiler failed, the message is its first line of output."""


def compiler() -> list[str]:
    usual = next(filter(shutil.which, ("g++", "clang++")), "g++")
    return shlex.split(os.environ.get("CXX") or "") or [usual]


def has_compiler() -> bool:
    return shutil.which(compiler()[0]) is not None


def library_name(features: Features) -> str:
    """Return a file name that hashes the sources and flags, so that a stale build is never used."""
    digest = hashlib.sha256(repr((_FLAGS, features)).encode())
    for source in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]):
        digest.update(hashlib.sha256(source.name.encode() + source.read_bytes()).digest())
    return f"{features[-1]}-{digest.hexdigest()[:32]}.so"


def build(features: Features, path: Path, seconds: float = 3600) -> None:
    """Compile the library to `path`. It needs only the C library, so a wheel carries no other."""
    if features in ARM_SETS:
        target = ["-march=armv8.2-a+dotprod" if "dotprod" in features else "-march=armv8-a"]
    else:
        target = [f"-m{feature}" for feature in features]
    libraries = ["-s", "-nodefaultlibs", "-lc", "-lgcc"] if sys.platform == "linux" else []
    source = SOURCES / "library.cpp"
    _run_compiler(seconds, *_FLAGS, *target, "-shared", source, *libraries, "-o", path)


def build_into_cache(features: Features, folder: Path, stem: str, seconds: float) -> Path:
    """Add the library to the folder atomically, under a name that ends in its checksum."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        build(features, built := Path(scratch, "library.so"), seconds)
        return built.replace(folder / f"{stem}-{_checksum(built)}.so")


def is_whole(path: Path) -> bool:
    """Check a cached library against its name. A damaged one can crash as it is loaded."""
    with suppress(OSError):
        return path.stem.endswith(_checksum(path))
    return False


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _run_compiler(seconds: float, *arguments: str | Path) -> None:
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
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as error:
            advice = "Name another with CXX, or allow more time with ELMO_COMPILE_SECONDS"
            raise BuildError(f"{command[0]} did not finish in time. {advice}") from error
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        errors = output.decode(errors="replace").strip().splitlines()
        raise BuildError(errors[0] if errors else f"{command[0]} failed")
