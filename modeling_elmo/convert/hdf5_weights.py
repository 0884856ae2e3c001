"""Reading tensors from an HDF5 file that someone else made."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import torch
from torch import Tensor

from ..core.errors import InputError


class Hdf5Weights:
    """Hands out each tensor once, so that options and weights are compared both ways."""

    def __init__(self, file: h5py.File, path: Path, options_path: Path) -> None:
        self._path = path
        self._options_path = options_path
        # This visits only what the file holds itself, and follows no link to another file.
        names: list[str] = []
        file.visit(names.append)
        self._unread = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def take(self, name: str, *shape: int) -> Tensor:
        """The tensor `name` in float32. Its shape is checked before anything is read."""
        if name not in self._unread:
            raise self._disagreement(f"it has no {name}")
        dataset = self._unread.pop(name)
        if dataset.shape != shape:
            raise self._disagreement(f"{name} has shape {dataset.shape}, not {shape}")
        if dataset.external or dataset.is_virtual or dataset.dtype.kind != "f":
            raise InputError(
                f"{self._path}: {name} is not an array of floats stored in the file itself. "
                "Use the weights as bilm-tf wrote them."
            )
        tensor = torch.from_numpy(dataset[...].astype("float32", copy=False))
        if not tensor.isfinite().all():
            raise InputError(f"{self._path}: {name} holds NaN or infinity. Use another checkpoint.")
        return tensor

    def check_all_taken(self) -> None:
        if self._unread:
            raise self._disagreement(f"the options have no place for {min(self._unread)}")

    def _disagreement(self, cause: str) -> InputError:
        return InputError(
            f"{self._path} disagrees with {self._options_path.name}: {cause}. Use the files that "
            "were published together."
        )


@contextmanager
def open_weights(path: Path, options_path: Path) -> Iterator[Hdf5Weights]:
    try:
        with h5py.File(path, "r") as file:
            yield Hdf5Weights(file, path, options_path)
    except OSError as error:
        raise InputError(
            f"{path} is cut off or is not an HDF5 file. Download it again. ({error})"
        ) from error
