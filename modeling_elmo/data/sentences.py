"""What the reader of every file format gives."""

from typing import NamedTuple


class Sentence(NamedTuple):
    line: int  # where it starts in its file, from 1
    content: str | list[str]  # raw text, or given words
    id: str | None = None


class LineError(Exception):
    """A reader's complaint, with its cure. The caller adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
