"""Reading protein sequences in FASTA format, with each residue as one word."""

import re
from collections.abc import Iterator

from .sentences import LineError, Sentence
from .text import NumberedLines

_NOT_A_RESIDUE = re.compile(r"[\s.*-]")  # an alignment's gaps, and the stop mark
_UNKNOWN = re.compile(r"[^A-Za-z]")


def read_fasta(lines: NumberedLines) -> Iterator[Sentence]:
    """Yield each sequence in upper case, with the first word of its header as its id."""
    sequence: Sentence | None = None
    residues: list[str] = []
    for number, line in lines:
        line = line.strip()
        if not line or line.startswith(";"):
            continue
        if line.startswith(">"):
            if sequence is not None:
                yield sequence
            if not (header := line[1:].split()):
                raise LineError(number, "this header has no id. Give it one.")
            residues = []
            sequence = Sentence(number, residues, header[0])
            continue
        if sequence is None:
            raise LineError(number, "FASTA begins with a header such as >P12345. Add one above.")
        letters = _NOT_A_RESIDUE.sub("", line)
        if unknown := _UNKNOWN.search(letters):
            raise LineError(number, f"{unknown[0]!r} is not a residue. Remove it.")
        residues.extend(letters.upper())
    if sequence is not None:
        yield sequence
