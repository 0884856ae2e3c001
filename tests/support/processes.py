"""Running Python in a process of its own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_python(*arguments, cwd=None, **environment):
    """Return the output, or fail with the error output."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=600,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-8000:]
    return result.stdout


def start_python(*arguments, **environment):
    """Its output and error output come through one pipe."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


def launcher(*flags):
    """The arguments of `accelerate launch` for two processes that meet at a free local port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return [
        *["-m", "accelerate.commands.launch", *(flags or ["--multi_gpu"]), "--num_processes=2"],
        *["--main_process_ip=127.0.0.1", f"--main_process_port={port}"],
    ]


def loopback():
    name = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return {"GLOO_SOCKET_IFNAME": name}


def launch_two(*arguments, **environment):
    """Two processes on the CPU, under `accelerate launch`."""
    return run_python(*launcher(), *arguments, **loopback(), **environment)
