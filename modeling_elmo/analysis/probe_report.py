"""The probes' scores as a table and a plot."""

import re
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from ..terminal import markdown_table, printable
from .figures import row_of_plots
from .probes import TYPO_RATES, LayerScores


def table(scores: Sequence[LayerScores]) -> str:
    """Return the scores as a Markdown table, with a row for each layer of each model."""
    cells = list(map(_cells, scores))
    return markdown_table(list(cells[0]), (list(row.values()) for row in cells))


def _cells(scores: LayerScores) -> dict[str, str]:
    name = re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", printable(scores.model))
    cells = {"model": name, "layer": str(scores.layer)}
    if scores.sense_accuracy is not None:
        cells["senses"] = f"{scores.sense_accuracy:.3f}"
    for rate, accuracy in scores.tag_accuracy.items():
        if rate:
            cells[f"{rate:.0%} typos (cosine)"] = f"{accuracy:.3f} ({scores.cosine[rate]:.2f})"
        else:
            cells["tags"] = f"{accuracy:.3f}"
    return cells


def write_plot(scores: Sequence[LayerScores], path: Path) -> None:
    has_tags, has_senses = bool(scores[0].tag_accuracy), scores[0].sense_accuracy is not None
    titles = ["Tags: accuracy"] * has_tags + ["Senses: accuracy"] * has_senses
    titles += ["Tags: accuracy with typos", "Cosine to the vectors without"] * has_tags
    with row_of_plots(len(titles), path) as (figure, plots):
        legend = {}
        for number, model in enumerate(dict.fromkeys(layer.model for layer in scores)):
            layers, colour = [layer for layer in scores if layer.model == model], f"C{number}"
            curves = [[layer.tag_accuracy[0] for layer in layers]] if has_tags else []
            curves += [[layer.sense_accuracy or 0 for layer in layers]] if has_senses else []
            for plot, curve in zip(plots, curves, strict=False):
                (legend[model],) = plot.plot(curve, "o-", color=colour)
                plot.set(xlabel="layer", xticks=range(max(layer.layer for layer in scores) + 1))
            for layer, style in zip(layers if has_tags else (), cycle([":", "--", "-", "-."])):
                by_typo_rate = layer.tag_accuracy, layer.cosine
                for plot, values in zip(plots[-2:], by_typo_rate, strict=True):
                    (line,) = plot.plot(TYPO_RATES, list(values.values()), style, color=colour)
                    plot.set(xlabel="share of words mistyped", xticks=TYPO_RATES)
                legend.pop(model, None)
                legend[f"{model}, layer {layer.layer}"] = line
        for plot, title in zip(plots, titles, strict=True):
            plot.set(title=title)
        labels, columns = list(map(printable, legend)), len({layer.model for layer in scores})
        figure.legend(legend.values(), labels, loc="outside lower center", ncols=columns)
