"""Showing users' text on a terminal."""


def printable(text: str) -> str:
    """A corpus may hold control codes, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
