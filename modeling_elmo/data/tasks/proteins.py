"""Labelled proteins: FASTA, with labels in its headers or in another file, by id."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ..formats.fasta import FastaEntry, fasta_entries
from ..formats.sentences import LineError, errors_with_filename
from ..formats.tables import ColumnError, read_table
from ..formats.text import NumberedLines, read_lines
from .columns import TaskColumns
from .examples import Example, checked_label, checked_text

_ID_COLUMNS = ("id", "accession", "entry", "identifier", "protein_id", "protein", "name")


def read_labelled_fasta(
    lines: NumberedLines, columns: TaskColumns, labels_file: Path | None
) -> Iterator[Example]:
    labels = _labels_by_id(labels_file, columns) if labels_file else None
    for entry in fasta_entries(lines):
        residues = checked_text(entry.residues(), "the sequence", entry.line)
        if labels is None:
            label = _from_header(entry, columns.label)
        # A table has UniProt's sp|P12345|NAME under that, or under P12345.
        elif found := [key for key in (entry.id, *entry.id.split("|")[1:2]) if key in labels]:
            label = labels[found[0]]
        else:
            problem = f"{labels_file} has no label for {entry.id[:60]!r}."
            raise LineError(entry.line, f"{problem} Add one, or remove the sequence.")
        if columns.task == "token":
            yield Example(entry.line, [residues], residue_tags(label, len(residues), entry.line))
        else:
            yield Example(entry.line, [residues], checked_label(label, entry.line))


def residue_tags(label: str, count: int, line: int) -> list[str]:
    """Read one letter for each residue, or else tags with commas or spaces between them."""
    separated = label.replace(",", " ").split()
    tags = separated if len(separated) == count else list("".join(separated))
    if len(tags) != count:
        problem = f"there are {count} residues, but not as many labels."
        raise LineError(line, f"{problem} Give each one, or use --task text for a whole protein's.")
    return [checked_label(tag, line) for tag in tags]


def _from_header(entry: FastaEntry, field: str | None) -> str:
    if field is not None:
        return entry.required_field(field, "--label_column")
    if found := entry.field("label") or entry.field("target"):
        return found
    if len(words := entry.header.split()) < 2:
        problem = "this header has no label after its id."
        raise LineError(entry.line, f"{problem} Set --label_column, or give --labels_file.")
    return words[1]


def _labels_by_id(path: Path, columns: TaskColumns) -> dict[str, str]:
    def pick(names: list[str]) -> list[str]:
        lower = [name.strip().lower() for name in names]
        if (key := next((key for key in _ID_COLUMNS if key in lower), None)) is None:
            raise ColumnError("no column is called id. Add a header such as id,label.")
        others = [name for name in names if name != names[lower.index(key)]]
        is_clear = len(others) == 1 and not columns.label
        return [names[lower.index(key)], *(others if is_clear else columns.label_column(others))]

    labels: dict[str, str] = {}
    lines = read_lines(path)
    lines = chain([first := next(lines, (1, ""))], lines)
    with errors_with_filename(path):
        if first[1].startswith(">"):
            entries = fasta_entries(lines)
            rows = ((e.line, e.id, " ".join(text for _, text in e.body)) for e in entries)
        else:
            rows = ((n, str(a).strip(), str(b)) for n, (a, b) in read_table(lines, pick, ","))
        for line, key, label in rows:
            checked_label(label, line)
            if labels.setdefault(key, label) != label:
                raise LineError(line, f"{key[:60]!r} has another label above. Remove one.")
    return labels
