"""Simple classifiers on each layer's frozen vectors."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from tqdm import tqdm

from ..data.tasks.examples import Example
from ..data.tasks.word_in_context import FOLDS, SensePair
from ..embedding.batches import Vectors
from ..embedding.embedder import Embedder
from ..model.errors import InputError
from .typos import with_typos

TYPO_RATES = (0.0, 0.1, 0.2, 0.4)


@dataclass
class LayerScores:
    model: str
    layer: int
    sense_accuracy: float | None = None
    # These map a typo rate to the probe's accuracy, and to the mean cosine with the clean vectors.
    tag_accuracy: dict[float, float] = field(default_factory=dict)
    cosine: dict[float, float] = field(default_factory=dict)


def probe_tags(
    embedder: Embedder,
    training: Sequence[Example],
    test: Sequence[Example],
    max_words: int,
    scores: Sequence[LayerScores],
) -> None:
    """Train a tag probe per layer on clean text, and fill in `scores` for each typo rate."""
    shuffled = random.Random(0).sample(training, len(training))
    before = accumulate((len(example.label) for example in shuffled), initial=0)
    sample = [e for e, words in zip(shuffled, before, strict=False) if words < max_words]
    tags = [tag for example in sample for tag in example.label]
    if len(set(tags)) < 2:
        raise InputError("The probe would see just one tag. Give it more words, or other tags.")
    known, test_tags = set(tags), [tag for example in test for tag in example.label]
    if 2 * sum(tag in known for tag in test_tags) < len(test_tags):
        raise InputError("Most tags of --test_file are not in --train_file. Give two of one kind.")
    layers = _embed_words(embedder, [example.texts[0] for example in sample])
    probes = [_probe().fit(x, tags) for x in tqdm(layers, "Probing", disable=None, leave=False)]
    del layers

    sentences = [example.texts[0] for example in test]
    clean = _embed_words(embedder, sentences)
    for rate in TYPO_RATES:
        noisy = _embed_words(embedder, with_typos(sentences, rate)) if rate else clean
        for layer, probe, vectors, clean_vectors in zip(scores, probes, noisy, clean, strict=True):
            layer.tag_accuracy[rate] = float(probe.score(vectors, test_tags))
            layer.cosine[rate] = float(_cosines(vectors, clean_vectors).mean())


def probe_senses(
    embedder: Embedder, pairs: Sequence[SensePair], scores: Sequence[LayerScores]
) -> None:
    """Fill in `scores` with the accuracy of a threshold on the cosine of a word's two vectors."""
    sentences = (words for pair in pairs for words in pair.sentences)
    positions = [position for pair in pairs for position in pair.positions]
    embedded = zip(embedder.embed_lazily(sentences, "all"), positions, strict=True)
    layers = np.stack([vectors[:, position].copy() for vectors, position in embedded], axis=1)
    answers = [pair.is_same for pair in pairs]
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    for layer, vectors in zip(scores, layers, strict=True):
        cosines = _cosines(vectors[0::2], vectors[1::2]).round(5)[:, None]
        layer.sense_accuracy = float(cross_val_score(_probe(), cosines, answers, cv=folds).mean())


def _probe() -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000, tol=1e-3))


def _embed_words(embedder: Embedder, sentences: Sequence[Sequence[str]]) -> Vectors:
    """Return the vectors of all the sentences' words as [layers, words, width]."""
    return np.concatenate(embedder.embed(sentences, "all"), axis=1)


def _cosines(first: Vectors, second: Vectors) -> Vectors:
    return (normalize(first) * normalize(second)).sum(axis=1)
