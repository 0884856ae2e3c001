"""Reading protein sequences in FASTA format, with each residue as one word."""

import re
from collections.abc import Iterator

from .records import LineError, Record
from .text import NumberedLines

_NOT_A_RESIDUE = re.compile(r"[\s.*-]")  # an alignment's gaps, and the stop mark
_UNKNOWN = re.compile(r"[^A-Za-z]")


def read_fasta(lines: NumberedLines) -> Iterator[Record]:
    """Yield each sequence, in upper case."""
    for entry, body in fasta_entries(lines):
        residues: list[str] = []
        for number, line in body:
            letters = _NOT_A_RESIDUE.sub("", line)
            if unknown := _UNKNOWN.search(letters):
                raise LineError(number, f"{unknown[0]!r} is not a residue. Remove it.")
            residues.extend(letters.upper())
        yield entry._replace(texts=[residues])


def fasta_entries(lines: NumberedLines) -> Iterator[tuple[Record, list[tuple[int, str]]]]:
    """Yield each header, whose first word is its id, with the numbered lines below it."""
    entry: Record | None = None
    body: list[tuple[int, str]] = []
    for number, line in lines:
        line = line.strip()
        if not line or line.startswith(";"):
            continue
        if line.startswith(">"):
            if entry is not None:
                yield entry, body
            fields = {"id": "".join(line[1:].split()[:1]), "header": line[1:].strip()}
            entry, body = Record(number, (), fields), []
        elif entry is None:
            raise LineError(number, "FASTA begins with a header such as >P12345. Add one above.")
        else:
            body.append((number, line))
    if entry is not None:
        yield entry, body


def header_field(header: str, wanted: str) -> str | None:
    """Return the field with this number, between spaces and bars, or the value of `KEY=`."""
    if wanted.isdecimal():
        fields = re.findall(r"[^\s|]+", header)
        return fields[int(wanted) - 1] if 0 < int(wanted) <= len(fields) else None
    # A value may have spaces, as in UniProt's "OS=Homo sapiens OX=9606".
    pattern = rf"(?i)(?:^|[\s|]){re.escape(wanted)}=(.*?)\s*(?:\s\w+=|\||$)"
    return match[1] or None if (match := re.search(pattern, header)) else None


def required_field(entry: Record, wanted: str, flag: str) -> str:
    if (found := header_field(entry.fields["header"], wanted)) is None:
        problem = f"this header has no field {wanted}."
        raise LineError(entry.line, f"{problem} Give {flag} a number from 1, or a KEY of KEY=.")
    return found
