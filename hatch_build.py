"""Puts the CPU kernels in the wheel, compiled for each instruction set.

Without x86-64, Linux, glibc or a compiler, the wheel is pure Python. `ELMO_PREBUILD=0` asks for
that, and `ELMO_PREBUILD=1` makes it an error.
"""

import os
import platform
import re
import runpy
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_OLDEST_GLIBC = 17  # 2.17, as in manylinux2014


class PrebuiltKernels(BuildHookInterface):  # type: ignore[type-arg]
    _folder: "tempfile.TemporaryDirectory[str] | None" = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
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
        build_data["tag"] = f"py3-none-manylinux_2_{_needed_glibc(libraries)}_x86_64"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._folder is not None:
            self._folder.cleanup()


def _build_all(kernels: Any, folder: Path) -> list[Path]:
    if sysconfig.get_platform() != "linux-x86_64" or platform.libc_ver()[0] != "glibc":
        raise kernels.BuildError("they are for x86-64 Linux with glibc")
    if not kernels.has_compiler():
        raise kernels.BuildError(f"{kernels.compiler()[0]} was not found")

    def build(features: tuple[str, ...]) -> Path:
        path = folder / kernels.library_name(features)
        kernels.build(features, path, is_portable=True)
        return path

    with ThreadPoolExecutor() as pool:
        return list(pool.map(build, kernels.INSTRUCTION_SETS))


def _needed_glibc(libraries: list[Path]) -> int:
    """The minor number of the newest version that any of their symbols names."""
    versions = re.findall(rb"GLIBC_2\.(\d+)", b"".join(map(Path.read_bytes, libraries)))
    return max([_OLDEST_GLIBC, *map(int, versions)])
