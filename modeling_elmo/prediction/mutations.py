"""Scores every substitution of one residue in a protein."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from ..data.formats.sentence_files import SentenceFile
from ..model.errors import InputError
from ..model.words import AMINO_ACIDS, UNK_ID
from .predictor import Predictor

MAX_RESIDUES = 2000  # Each mutant is read whole, so the time grows with the square of the length.


def read_proteins(file: SentenceFile) -> list[tuple[str, list[str]]]:
    """Return each protein's name and residues."""
    proteins = []
    for line, content, name in (sentence for sentence in file if sentence.content):
        letters, where = "".join("".join(content).split()).upper(), f"{file.name}, line {line}"
        if not (letters.isascii() and letters.isalpha()):
            raise InputError(f"{where}: this is not a protein. Give FASTA, or a sequence a line.")
        if len(letters) > MAX_RESIDUES:
            problem = (
                f"a scan takes at most {MAX_RESIDUES:,} residues, and this has {len(letters):,}."
            )
            raise InputError(f"{where}: {problem} Cut out the domain of interest.")
        proteins.append((name or f"line {line}", list(letters)))
    if not proteins:
        raise InputError(f"{file.name} has no protein. Give FASTA, or a sequence a line.")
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
    places = [
        place
        for place in np.ndindex(changes.shape[:2])
        if residues[place[0]] != AMINO_ACIDS[place[1]]
    ]
    mutants = ([*residues[:n], AMINO_ACIDS[acid], *residues[n + 1 :]] for n, acid in places)
    (own,) = predictor.score([residues])
    scores = tqdm(
        predictor.score_lazily(mutants), "Mutants", len(places), disable=None, leave=False
    )
    for place, found in zip(places, scores, strict=True):
        changes[place] = (
            own.forward_total - found.forward_total,
            own.backward_total - found.backward_total,
        )
    return changes
