"""A mutation scan as rows of a table, and as a heat map."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..model.words import AMINO_ACIDS
from ..terminal import printable
from .figures import row_of_plots

COLUMNS = ("id", "position", "wild_type", "mutant", "change", "forward", "backward")
_MOST_LETTERED = 80  # A longer protein's axis has numbers alone.


def table_rows(
    name: str, residues: Sequence[str], changes: NDArray[np.float64]
) -> Iterator[list[object]]:
    for place, acid in np.ndindex(changes.shape[:2]):
        bits = changes[place, acid].mean(), *changes[place, acid]
        yield [name, place + 1, residues[place], AMINO_ACIDS[acid], *(f"{x:.4f}" for x in bits)]


def write_heat_map(
    name: str, residues: Sequence[str], changes: NDArray[np.float64], path: Path
) -> None:
    means, count = changes.mean(axis=2).T, len(residues)
    limit = np.abs(means).max() or 1
    with row_of_plots(1, path) as (figure, (axes,)):
        figure.set_size_inches(min(max(7, 2 + count / 7), 24), 4.6)
        edges = 0.5, count + 0.5, len(AMINO_ACIDS) - 0.5, -0.5
        image = axes.imshow(
            means,
            "RdBu",
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            extent=edges,
            interpolation="nearest",
        )
        own = [(n, AMINO_ACIDS.index(x)) for n, x in enumerate(residues, 1) if x in AMINO_ACIDS]
        axes.plot(*zip(*own, strict=True), "k.", markersize=2)
        axes.set_yticks(range(len(AMINO_ACIDS)), AMINO_ACIDS)
        if count <= _MOST_LETTERED:
            axes.secondary_xaxis("top").set_xticks(range(1, count + 1), residues, size=8)
        axes.set(
            title=printable(name)[:80], xlabel="position (a dot is the wild type)", ylabel="mutant"
        )
        figure.colorbar(image, label="change in log likelihood, bits")
