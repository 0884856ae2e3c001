"""Completes the wheel with the files that built-in models share, and with the CPU kernels.

The kernels are compiled for each instruction set of x86-64 or 64-bit ARM, on Linux with glibc and
on macOS. Elsewhere, or without a compiler, the wheel is pure Python. `ELMO_PREBUILD=0` asks for
that, and `ELMO_PREBUILD=1` makes it an error.
"""

import os
import platform
import re
import runpy
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_OLDEST_GLIBC = 17  # 2.17, as in manylinux2014
_OLDEST_MACOS = "11.0"


class BuildHook(BuildHookInterface):  # type: ignore[type-arg]
    _folder: "tempfile.TemporaryDirectory[str] | None" = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        _copy_linked_files(Path(self.root, "modeling_elmo/english-ner"))
        setting = os.environ.get("ELMO_PREBUILD", "")
        if setting not in ("", "0", "1"):
            raise ValueError(f"ELMO_PREBUILD is {setting!r}, but must be 0 or 1.")
        if version == "editable" or setting == "0":  # edited sources are compiled on first use
            return
        # Importing the package would need its dependencies.
        script = Path(self.root, "modeling_elmo/ops/cpu/build.py")
        kernels = SimpleNamespace(**runpy.run_path(str(script)))
        self._folder = tempfile.TemporaryDirectory()
        try:
            libraries = _build_all(kernels, Path(self._folder.name))
        except kernels.BuildError as error:
            if setting == "1":
                raise
            self.app.display_warning(f"The wheel has no prebuilt CPU kernels: {error}")
            return
        place = kernels.PREBUILT.relative_to(self.root)
        build_data["force_include"].update({str(lib): str(place / lib.name) for lib in libraries})
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{_platform_tag(libraries)}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._folder is not None:
            self._folder.cleanup()


def _copy_linked_files(folder: Path) -> None:
    """Git for Windows checks out a link as a text file that names its target, so replace that."""
    for path in folder.iterdir():
        target = f"../english/{path.name}"
        if path.stat().st_size == len(target) and path.read_bytes() == target.encode():
            shutil.copyfile(folder / target, path)


def _build_all(kernels: Any, folder: Path) -> list[Path]:
    sets = {"x86_64": kernels.X86_SETS, "aarch64": kernels.ARM_SETS, "arm64": kernels.ARM_SETS}
    has_system = sys.platform == "darwin" or platform.libc_ver()[0] == "glibc"
    if not (has_system and platform.machine() in sets):
        raise kernels.BuildError("they are for x86-64 and ARM, on Linux with glibc and on macOS")
    if sys.platform == "darwin":  # The compiler would otherwise ask for this machine's version.
        os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", _OLDEST_MACOS)
    if not kernels.has_compiler():
        raise kernels.BuildError(f"{kernels.compiler()[0]} was not found")

    def build(features: tuple[str, ...]) -> Path:
        path = folder / kernels.library_name(features)
        kernels.build(features, path)
        return path

    with ThreadPoolExecutor() as pool:
        return list(pool.map(build, sets[platform.machine()]))


def _platform_tag(libraries: list[Path]) -> str:
    """Name the oldest system that can load them. On Linux, their symbols' versions tell it."""
    if sys.platform == "darwin":
        major = os.environ["MACOSX_DEPLOYMENT_TARGET"].partition(".")[0]
        return f"macosx_{max(int(major), 11)}_0_{platform.machine()}"
    versions = re.findall(rb"GLIBC_2\.(\d+)", b"".join(map(Path.read_bytes, libraries)))
    return f"manylinux_2_{max([_OLDEST_GLIBC, *map(int, versions)])}_{platform.machine()}"
