"""Chooses a source's words, and standardises their vectors."""

import heapq
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from torch import Tensor, nn
from transformers import AutoModel

from ...data.formats.text import check_readable
from ...data.formats.word_vectors import read_word_vectors
from ...hub.credits import Credit, source_credits
from ...hub.provenance import checksum_of
from ...hub.saved_models import load_config, load_model, load_tokenizer, public_name
from ...model.errors import InputError
from ...model.word_vectors import WordPieces
from .compression import principal_axes, quantize
from .spacy_models import find_spacy_model, read_spacy_vectors, spacy_credit

logger = logging.getLogger(__name__)

Counted = Iterable[tuple[Sequence[str], Any]]  # a text's distinct words and counts, in chunks

_HUB_COMPONENTS = 256
_FILE_EXTENSIONS = (".txt", ".vec", ".gz", ".bz2", ".xz", ".zst", ".zip", ".bin")
_FEW_COVERED = 0.5


@dataclass
class WordTable:
    name: str
    credits: list[Credit]
    checksum: str  # This is the source's, as processors differ in how they round the table.
    shape: dict[str, int]  # the value of the config's `word_vectors` or `head_word_vectors`
    weights: dict[str, Tensor]  # the state of a `WordVectors` of that shape
    pieces: WordPieces

    def check_coverage(self, counted: Counted, text_name: str) -> float:
        """Return the fraction of a text that has vectors, from chunks of words and counts."""
        covered = total = 0
        for words, counts in counted:
            covered += int(np.dot(self.pieces.rows(words)[:, 0] > 0, counts))
            total += int(np.sum(counts))
        if not covered:
            raise InputError(
                f"No word of {text_name} has a vector in {self.name}. Use vectors for its language."
            )
        if covered < _FEW_COVERED * total:
            logger.warning(f"Warning: only {covered / total:.0%} of the words are in {self.name}.")
        return covered / total


def check_source(source: str) -> None:
    """Raise if there is no such source. This is quick, and so can precede reading the text."""
    if _is_file(source):
        check_readable(Path(source))
    elif not find_spacy_model(source):
        load_config(source)


def import_word_vectors(
    source: str,
    max_words: int,
    counted: Counted = (),
    compact: bool = False,
    resumed: str | None = None,
) -> WordTable:
    """Read up to `max_words` words of a file or a spaCy model, or all the subwords of a Hub model.

    Args:
        counted: The user's text, whose commonest words are kept beside the language's.
        resumed: The table's checksum in a run that is being continued.
    """
    name = public_name(source)
    if _is_file(source):
        credits = source_credits(source, name, "word vectors")
        vectors, tokenizer = _from_file(Path(source), max_words, counted, resumed)
        size = vectors.shape[1]
    elif folder := find_spacy_model(source):
        credits = [spacy_credit(folder)]
        words, rows, table = read_spacy_vectors(folder)
        kept = _choose(words, _commonest(counted, max_words), max_words, len(words))
        vectors, tokenizer = torch.from_numpy(table[rows[kept]]), _lookup(words, kept)
        size = vectors.shape[1]
    else:
        vectors, tokenizer = _from_model(source)
        credits = source_credits(source, name, "word vectors")
        size = min(vectors.shape[1], _HUB_COMPONENTS)
    checksum = checksum_of([vectors], tokenizer.to_str() + "compact" * compact)
    # After centring, the zeros of an unknown word are the mean vector. Sources differ tenfold in
    # scale, and one learning rate has to suit them all.
    vectors = vectors - vectors.mean(dim=0)
    if size < vectors.shape[1]:
        vectors = vectors @ principal_axes(vectors, size)
    vectors /= vectors.std(correction=0).clamp(min=1e-12)
    weights, pieces = {"weight": nn.functional.pad(vectors, (0, 0, 1, 0))}, WordPieces(tokenizer)
    shape = {"rows": len(vectors) + 1, "size": size, "max_pieces": pieces.max_pieces}
    if compact:
        weights["weight"], weights["codes"] = quantize(weights["weight"])
        shape["code_bytes"] = weights["codes"].shape[1]
    return WordTable(name, credits, checksum, shape, weights, pieces)


def _is_file(source: str) -> bool:
    path = Path(source)
    return path.is_file() or (source.lower().endswith(_FILE_EXTENSIONS) and not path.is_dir())


def _commonest(counted: Counted, limit: int) -> list[str]:
    pairs = (pair for words, counts in counted for pair in zip(words, counts, strict=True))
    return [word for word, _ in heapq.nlargest(limit, pairs, key=lambda pair: pair[1])]


def _choose(words: list[str], users: list[str], limit: int, total: int) -> list[int]:
    """Return the numbers of the words to keep, taking the user's and the source's in turn.

    Both lists have their commonest words first. The result is in the source's order, so that a
    saved table does not show how common a word was in the user's text.
    """
    numbers = {word: number for number, word in enumerate(words)}
    found = (numbers.get(word, numbers.get(word.lower())) for word in users)
    turns = zip_longest(dict.fromkeys(n for n in found if n is not None), range(len(words)))
    kept = list(dict.fromkeys(n for turn in turns for n in turn if n is not None))[:limit]
    if len(kept) == limit < total:
        logger.info(
            f"Of {total:,} words with vectors, the {limit:,} that are commonest in the text and in "
            "the language are kept. For more, raise --max_word_vectors."
        )
    return sorted(kept)


def _lookup(words: list[str], kept: Sequence[int]) -> Tokenizer:
    vocabulary = {words[number]: row for row, number in enumerate(kept)}
    return Tokenizer(WordLevel(vocabulary, unk_token=words[kept[0]]))


def _from_file(
    path: Path, max_words: int, counted: Counted, resumed: str | None
) -> tuple[Tensor, Tokenizer]:
    users = _commonest(counted, max_words)
    words, table, total = read_word_vectors(path, max_words, {*users, *map(str.lower, users)})
    vectors = torch.from_numpy(table)
    if resumed and len(words) > max_words:  # A run that release 0.3.0 began has the first words.
        first, tokenizer = vectors[:max_words], _lookup(words, range(max_words))
        if checksum_of([first], tokenizer.to_str()) == resumed:
            return first, tokenizer
    kept = _choose(words, users, max_words, total)
    return vectors[kept] if len(kept) < len(words) else vectors, _lookup(words, kept)


def _from_model(name: str) -> tuple[Tensor, Tokenizer]:
    no_table = InputError(f"{name} has no subword embeddings. Name a text model, such as BERT.")
    config = load_config(name)
    if not hasattr(config, "vocab_size") or config.model_type == "elmo":
        raise no_table
    tokenizer = Tokenizer.from_str(load_tokenizer(name).backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    model, missing = load_model(name, AutoModel)
    table = model.get_input_embeddings()
    rows = max(tokenizer.get_vocab().values()) + 1
    if not isinstance(table, nn.Embedding) or len(table.weight) < rows:
        raise no_table
    if any(weight is table.weight and key in missing for key, weight in model.named_parameters()):
        raise no_table
    return table.weight.detach()[:rows], tokenizer
