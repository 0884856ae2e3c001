"""Labelled proteins: FASTA, with labels in its headers or in another file, by id."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from ..formats.columns import ColumnError, Columns, plain
from ..formats.fasta import fasta_entries, header_field, required_field
from ..formats.input_file import InputFile
from ..formats.records import LineError, Record, errors_with_filename
from .examples import checked_label, checked_text

_ID_COLUMNS = ("id", "accession", "entry", "identifier", "protein_id", "protein", "name")


def labelled_proteins(
    entries: Sequence[Record], file: InputFile, labels_file: Path | None
) -> list[Record]:
    labels = _labels_by_id(labels_file, file) if labels_file else None
    found = []
    for entry in entries:
        residues, name = (
            checked_text(entry.texts[0], "the sequence", entry.line),
            entry.fields["id"],
        )
        if labels is None:
            label = _from_header(entry, file.columns.label)
        # A table has UniProt's sp|P12345|NAME under that, or under P12345.
        elif keys := [key for key in (name, *name.split("|")[1:2]) if key in labels]:
            label = labels[keys[0]]
        else:
            problem = f"{labels_file} has no label for {name[:60]!r}."
            raise LineError(entry.line, f"{problem} Add one, or remove the sequence.")
        tags = file.columns.task == "token" and residue_tags(label, len(residues), entry.line)
        found.append(entry._replace(label=tags or label))
    return found


def residue_tags(label: str, count: int, line: int) -> list[str]:
    """Read one letter for each residue, or else tags with commas or spaces between them."""
    separated = label.replace(",", " ").split()
    tags = separated if len(separated) == count else list("".join(separated))
    if len(tags) != count:
        problem = f"there are {count} residues, but not as many labels."
        raise LineError(line, f"{problem} Give each one, or use --task text for a whole protein's.")
    return [checked_label(tag, line) for tag in tags]


def _from_header(entry: Record, field: str | None) -> str:
    if field is not None:
        return required_field(entry, field, "--label_column")
    header = entry.fields["header"]
    if found := header_field(header, "label") or header_field(header, "target"):
        return found
    if len(words := header.split()) < 2:
        problem = "this header has no label after its id."
        raise LineError(entry.line, f"{problem} Set --label_column, or give --labels_file.")
    return words[1]


class _LabelsById(Columns):
    """The columns of a table in which a protein's id stands for its text."""

    def text_columns(self, names: Sequence[str]) -> list[str]:
        for key in _ID_COLUMNS:
            if found := [name for name in names if plain(name) == key]:
                return found[:1]
        raise ColumnError("no column is called id. Add a header such as id,label.")

    def label_column(self, names: Sequence[str], texts: Sequence[str]) -> str:
        others = [name for name in names if name not in texts]
        return (
            others[0] if len(others) == 1 and not self.label else super().label_column(names, texts)
        )

    def names_a_text(self, cells: Sequence[str]) -> bool:
        return any(plain(cell) in _ID_COLUMNS for cell in cells)

    def is_clearly_header(self, cells: Sequence[str]) -> bool:
        return self.names_a_text(cells) and len(cells) > 1


def _labels_by_id(path: Path, sequences: InputFile) -> dict[str, str]:
    wanted = sequences.columns
    columns = _LabelsById(wanted.task, (), wanted.label, is_labelled=True)
    lines = (file := InputFile(path, None, columns, sequences.encoding)).open()
    first = next((numbered for numbered in lines if numbered[1].strip()), (1, ""))
    lines = chain([first], lines)
    if first[1].startswith(">"):  # Its lines may hold any tags, and not only letters.
        entries = fasta_entries(lines)
        rows = ((e.line, e.fields["id"], " ".join(x for _, x in body)) for e, body in entries)
    else:
        rows = (
            (r.line, str(r.texts[0]).strip(), r.label) for r in file.read(lines) if not r.is_filler
        )
    labels: dict[str, str] = {}
    with errors_with_filename(path):
        for line, key, label in rows:
            label = checked_label(
                " ".join(map(str, label)) if isinstance(label, list) else label, line
            )
            if labels.setdefault(key, label) != label:
                raise LineError(line, f"{key[:60]!r} has another label above. Remove one.")
    return labels
