"""Writing a chart of a word's uses as one self-contained HTML file."""

import json
from dataclasses import asdict
from pathlib import Path

from .senses import Chart


def write_page(chart: Chart, title: str, path: Path) -> None:
    # The corpus reaches the page only as JSON with no "<" in it, and is shown only as text nodes.
    data = json.dumps({"title": title, **asdict(chart)}).replace("<", "\\u003c")
    template = Path(__file__).with_suffix(".html").read_text("utf-8")
    path.write_text(template.replace("CHART_AS_JSON", data), "utf-8")
