"""Showing users' text on a terminal."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Escape unprintable characters, since a terminal would obey a corpus's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def markdown_table(heads: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table whose cells are padded, so that it also reads well as plain text."""
    rows = [heads, ["---"] * len(heads), *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
