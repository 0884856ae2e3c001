"""Stands in for the kernels' library, and runs each call in an ARM build under qemu-user.

Python and PyTorch stay on this processor. A call's structs and tensors are copied to memory that
the two processes share, with their addresses rewritten, and the tensors are copied back after it.
"""

import ctypes
import mmap
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import torch

CROSS_COMPILER, QEMU = "aarch64-linux-gnu-g++", "qemu-aarch64"
_BYTES, _CACHE_LINE = 2**28, 64
_CTYPES = ctypes.Structure, ctypes.Array


class EmulatedLibrary:
    def __init__(self, library, cpu):
        server, shared = library.with_name("server"), library.with_name("memory")
        source = Path(__file__).with_name("kernel_server.cpp")
        subprocess.run([CROSS_COMPILER, "-fopenmp", source, "-o", server], check=True)
        with shared.open("w+b") as file:
            file.truncate(_BYTES)
            self._memory = np.frombuffer(mmap.mmap(file.fileno(), _BYTES), np.uint8)
        command = [QEMU, "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", server, library, shared]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(
            [*command, str(_BYTES)], env={"OMP_WAIT_POLICY": "passive", "PATH": "/usr/bin"}, **pipes
        )
        self._base, self._storages, self.calls = int(self.process.stdout.readline()), {}, set()

    def watch_tensors(self, monkeypatch):
        """Python gives the kernels bare addresses, so note the storage that each one is in."""
        data_ptr, self._storages = torch.Tensor.data_ptr, {}

        def noted(tensor):
            storage = tensor.untyped_storage()
            if storage.nbytes():
                self._storages[storage.data_ptr(), storage.nbytes()] = storage
            return data_ptr(tensor)

        monkeypatch.setattr(torch.Tensor, "data_ptr", noted)

    def __getattr__(self, name):
        return partial(self._call, name)

    def _call(self, name, *arguments):
        structs = {(ctypes.addressof(x), ctypes.sizeof(x)) for x in _ctypes_in(arguments)}
        blocks = sorted([*structs, *self._storages], key=lambda block: -block[1])
        starts, sizes = np.array(blocks).T
        places, free = {}, 0

        def moved(address):
            nonlocal free
            inside = np.flatnonzero((starts <= address) & (address < starts + sizes))
            if not len(inside):
                return address
            if (block := blocks[inside[0]]) not in places:
                place = places[block] = free + (block[0] - free) % _CACHE_LINE
                free = place + block[1]
                copy = self._memory[place:free]
                copy[:] = _bytes_at(*block)
                if block in structs:
                    fields = copy[: len(copy) // 8 * 8].view(np.int64)
                    fields[:] = list(map(moved, fields.tolist()))
            return self._base + places[block] + address - block[0]

        numbers = [ctypes.addressof(x) if isinstance(x, _CTYPES) else x or 0 for x in arguments]
        print(name, *[*map(moved, numbers), *[0] * 6][:6], file=self.process.stdin, flush=True)
        result = self.process.stdout.readline()
        assert result, f"{name} crashed"
        for block in places.keys() - structs:
            _bytes_at(*block)[:] = self._memory[places[block] :][: block[1]]
        self.calls.add(name)
        return int(result)


def _ctypes_in(values):
    """Yield the structs and arrays among these, and all that ctypes keeps alive for them."""
    for value in values:
        if isinstance(value, _CTYPES):
            yield value
        kept = getattr(value, "_objects", value)
        if isinstance(kept, dict | tuple):
            yield from _ctypes_in(kept.values() if isinstance(kept, dict) else kept)


def _bytes_at(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)
