"""Writing HDF5 so that a full disk is an ordinary error.

The HDF5 library crashes when it closes a file that it has failed to write. So it is never told:
the failure is kept from it, and raised once it has closed the file.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


class _PatientFile(io.FileIO):
    """After a failure, it keeps the few remaining writes in memory, as HDF5 may read them back."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        view, start = memoryview(data).cast("B"), self.tell()
        try:
            while not self.failure and (done := self.tell() - start) < len(view):
                super().write(view[done:])
        except OSError as error:
            self.failure = error
        if self.failure:
            self._unwritten.append((start, bytes(view)))
            self.seek(start + len(view))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view) or 0
        for offset, data in self._unwritten:
            first, stop = max(offset, start), min(offset + len(data), start + len(view))
            if first < stop:
                view[first - start : stop - start] = data[first - offset : stop - offset]
        return len(view) if self.failure else count

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def new_hdf5(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Yield the file, and a check to call after each dataset, which raises if a write failed."""
    with _PatientFile(path) as raw:
        with h5py.File(raw, "w") as file:
            yield file, raw.check
        raw.check()
