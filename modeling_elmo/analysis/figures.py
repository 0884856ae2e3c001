"""A row of plots as a PNG."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure


@contextmanager
def row_of_plots(count: int, path: Path) -> Iterator[tuple[Figure, Any]]:
    with rc_context({"text.parse_math": False}):  # A "$" in a text must not start a formula.
        figure = Figure(figsize=(max(3.6 * count, 7), 4.6), dpi=110, layout="constrained")
        yield figure, figure.subplots(1, count, squeeze=False)[0]
        with warnings.catch_warnings():  # matplotlib warns of each character that the font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(path, format="png")
