"""Reading protein sequences in FASTA format, with each residue as one word."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .sentences import LineError, Sentence
from .text import NumberedLines

_NOT_A_RESIDUE = re.compile(r"[\s.*-]")  # an alignment's gaps, and the stop mark
_UNKNOWN = re.compile(r"[^A-Za-z]")


class FastaEntry(NamedTuple):
    line: int
    header: str  # without the ">"
    body: list[tuple[int, str]]  # its numbered lines

    @property
    def id(self) -> str:
        return self.header.split()[0]

    def residues(self) -> list[str]:
        """Return the sequence in upper case."""
        residues: list[str] = []
        for number, line in self.body:
            letters = _NOT_A_RESIDUE.sub("", line)
            if unknown := _UNKNOWN.search(letters):
                raise LineError(number, f"{unknown[0]!r} is not a residue. Remove it.")
            residues.extend(letters.upper())
        return residues

    def field(self, wanted: str) -> str | None:
        """Return the field with this number, between spaces and bars, or the value of `KEY=`."""
        if wanted.isdecimal():
            fields = re.findall(r"[^\s|]+", self.header)
            return fields[int(wanted) - 1] if 0 < int(wanted) <= len(fields) else None
        # A value may have spaces, as in UniProt's "OS=Homo sapiens OX=9606".
        pattern = rf"(?i)(?:^|[\s|]){re.escape(wanted)}=(.*?)\s*(?:\s\w+=|\||$)"
        return match[1] or None if (match := re.search(pattern, self.header)) else None

    def required_field(self, wanted: str, flag: str) -> str:
        if (found := self.field(wanted)) is None:
            problem = f"this header has no field {wanted}."
            raise LineError(self.line, f"{problem} Give {flag} a number from 1, or a KEY of KEY=.")
        return found


def fasta_entries(lines: NumberedLines) -> Iterator[FastaEntry]:
    entry: FastaEntry | None = None
    for number, line in lines:
        line = line.strip()
        if not line or line.startswith(";"):
            continue
        if line.startswith(">"):
            if entry is not None:
                yield entry
            if not (header := line[1:].strip()):
                raise LineError(number, "this header has no id. Give it one.")
            entry = FastaEntry(number, header, [])
        elif entry is None:
            raise LineError(number, "FASTA begins with a header such as >P12345. Add one above.")
        else:
            entry.body.append((number, line))
    if entry is not None:
        yield entry


def read_fasta(lines: NumberedLines, id_field: str | None = None) -> Iterator[Sentence]:
    """Yield each sequence. By default its id is the first word of its header."""
    for entry in fasta_entries(lines):
        key = entry.id if id_field is None else entry.required_field(id_field, "--id_column")
        yield Sentence(entry.line, entry.residues(), key)
