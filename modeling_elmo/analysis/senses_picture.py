"""A chart of a word's uses as a PNG."""

from pathlib import Path

import numpy as np

from ..terminal import printable
from .figures import row_of_plots
from .senses import Chart


def write_picture(chart: Chart, title: str, path: Path) -> None:
    with row_of_plots(len(chart.layers), path) as (figure, plots):
        for plot, layer in zip(plots, chart.layers, strict=True):
            points = np.array(layer.points)
            dots = [
                plot.scatter(*points[sense.members].T, s=16, color=sense.colour, alpha=0.7)
                for sense in chart.senses
            ]
            plot.set(title=layer.title, xlim=(-1.1, 1.1), ylim=(-1.1, 1.1), xticks=[], yticks=[])
        figure.suptitle(printable(title))
        labels = [printable(sense.label) for sense in chart.senses]
        figure.legend(dots, labels, loc="outside lower center", ncols=2, frameon=False)
