"""The checkout's own virtual environment, set up with nothing but the standard library.

It lives in `.venv`, or where `ELMO_VENV` says.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TESTED_TORCH = "torch==2.13.0"


def prepare(extra: str = "") -> Path:
    """Install the checkout, with this extra, unless that is done already. Return its Python."""
    if sys.version_info < (3, 10):  # noqa: UP036 (this runs before pip can say so)
        sys.exit(f"This needs Python 3.10 or later, and this is {sys.version.split()[0]}.")
    folder = Path(os.environ.get("ELMO_VENV") or ROOT / ".venv").absolute()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = folder / f"installed-{extra or 'package'}.txt"
    if python.exists() and stamp.exists() and stamp.read_text() == wanted:
        return python

    print(f"Setting up {folder}. This happens once, and PyTorch is a large download.", flush=True)
    pip = [str(python), "-m", "pip"]
    is_usable = python.exists() and _succeeds([*pip, "--version"], quiet=True)
    if not is_usable and not _succeeds([sys.executable, "-m", "venv", str(folder)]):
        sys.exit(f"Python could not make {folder}. The cause is above.")
    if not _succeeds([str(python), "-c", "import torch"], quiet=True):
        # Where this release has no build, the next command picks one that has.
        _succeeds([*pip, "install", TESTED_TORCH])
    if not _succeeds([*pip, "install", "--editable", f"{ROOT}[{extra}]" if extra else str(ROOT)]):
        sys.exit("The install failed. The cause is above; run this again once it is mended.")
    stamp.write_text(wanted)
    return python


def _succeeds(command: "list[str]", quiet: bool = False) -> bool:
    return subprocess.run(command, capture_output=quiet).returncode == 0
