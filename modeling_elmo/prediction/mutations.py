"""Scores every substitution of one residue in a protein."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from ..data.formats.input_file import InputFile
from ..data.formats.records import place
from ..model.errors import InputError
from ..model.words import AMINO_ACIDS, UNK_ID
from .predictor import Predictor

MAX_RESIDUES = 2000  # Each mutant is read whole, so the time grows with the square of the length.


def read_proteins(file: InputFile) -> list[tuple[str, list[str]]]:
    """Return each protein's name and residues."""
    proteins = []
    for record, content in (pair for pair in file.single_texts() if pair[1]):
        name, line = record.fields["id"] if file.format == "fasta" else "", place(record.line)
        letters, where = "".join("".join(content).split()).upper(), f"{file.name}, {line}"
        if not (letters.isascii() and letters.isalpha()):
            raise InputError(f"{where}: this is not a protein. Give FASTA, or a sequence a line.")
        if len(letters) > MAX_RESIDUES:
            problem = (
                f"a scan takes at most {MAX_RESIDUES:,} residues, and this has {len(letters):,}."
            )
            raise InputError(f"{where}: {problem} Cut out the domain of interest.")
        proteins.append((name or line, list(letters)))
    if not proteins:
        raise InputError(f"{file.name} has no protein. Give FASTA, or a sequence a line.")
    file.report()
    return proteins


def check_knows_residues(predictor: Predictor) -> None:
    tokenizer = predictor.tokenizer
    unknown = [residue for residue in AMINO_ACIDS if tokenizer.look_up(residue) == UNK_ID]
    if unknown or tokenizer.word_splitting != "character":
        lack = f"cannot predict {', '.join(unknown)}" if unknown else "reads words, not residues"
        raise InputError(f"This model {lack}. Use one that was pretrained on FASTA files.")


def scan(predictor: Predictor, residues: Sequence[str]) -> NDArray[np.float64]:
    """Return each mutant's gain in log likelihood, in bits: [residues, 20, direction]."""
    changes = np.zeros((len(residues), len(AMINO_ACIDS), 2))
    cells = [
        cell for cell in np.ndindex(changes.shape[:2]) if residues[cell[0]] != AMINO_ACIDS[cell[1]]
    ]
    mutants = ([*residues[:n], AMINO_ACIDS[acid], *residues[n + 1 :]] for n, acid in cells)
    (own,) = predictor.score([residues])
    scores = tqdm(predictor.score_lazily(mutants), "Mutants", len(cells), disable=None, leave=False)
    for cell, found in zip(cells, scores, strict=True):
        changes[cell] = (
            own.forward_total - found.forward_total,
            own.backward_total - found.backward_total,
        )
    return changes
