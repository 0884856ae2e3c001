"""Keeps the kernels that were compiled on this machine, and builds them if no whole one is kept."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from huggingface_hub import cached_assets_path

from .build import BuildError, Features, build, compiler, has_compiler, is_whole, library_name

_COMPILE_SECONDS = 120.0  # It takes about ten.


def compiled_library(features: Features) -> Path:
    """Return the path of a whole library, or raise `BuildError`."""
    # Any compiler's build of these sources will do once the chosen compiler is missing.
    stem = library_name(features).removesuffix(".so")
    own = f"{stem}-{hashlib.sha256(repr(compiler()).encode()).hexdigest()[:8]}.so"
    for folder in _folders():
        if found := next(
            filter(is_whole, folder.glob(own if has_compiler() else f"{stem}-*")), None
        ):
            return found
        if _is_writable(folder):
            break
    else:
        raise BuildError("no folder can be written. Name one with ELMO_KERNEL_CACHE")
    if not has_compiler():
        advice = "Install it, or a wheel that was built with one"
        raise BuildError(f"the compiler {compiler()[0]} was not found. {advice}")
    build(features, folder / own, is_portable=False, seconds=_time_limit())
    return folder / own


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
