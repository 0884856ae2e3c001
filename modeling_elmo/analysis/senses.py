"""From a word's uses to groups, neighbours, and a flat map of each layer."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from ..embedding.batches import Vectors
from ..embedding.embedder import Embedder
from .uses import Use

# Paul Tol's and Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #332288 #999933 #882255 #777777"
_NEIGHBOURS, _CLUE_REACH, _CLUES = 5, 4, 4
_ROUNDING = 1e-4  # unit vectors that are closer than this are the same


@dataclass
class Sense:
    label: str
    colour: str
    members: list[int]  # uses, the most typical first


@dataclass
class LayerMap:
    title: str
    points: list[list[float]]  # for each use, x and y from -1 to 1
    neighbours: list[list[tuple[int, float]]]  # for each use, others with their cosines


@dataclass
class Chart:
    uses: list[Use]
    senses: list[Sense]
    layers: list[LayerMap]


def chart_uses(uses: list[Use], embedder: Embedder, num_senses: int | None) -> Chart:
    embedded = embedder.embed_lazily((use.words for use in uses), "all")
    own = [layers[:, use.place].copy() for use, layers in zip(uses, embedded, strict=True)]
    layers = [normalize(layer) for layer in np.stack(own, axis=1)]  # each [uses, width]
    # The paper finds that the top layer knows most about senses.
    groups = group(layers[-1], num_senses)
    senses = [
        Sense(f"{number} ({len(members)} uses): {_clues(uses, members)}", colour, members)
        for number, (members, colour) in enumerate(zip(groups, _COLOURS.split(), strict=False), 1)
    ]
    titles = ["Layer 0: the word alone", *(f"Layer {n}" for n in range(1, len(layers)))]
    maps = map(LayerMap, titles, map(_flatten, layers), map(_neighbours, layers))
    return Chart(uses, senses, list(maps))


def group(vectors: Vectors, count: int | None) -> list[list[int]]:
    """By k-means, the largest group first. By default the silhouette chooses how many."""
    distinct = _count_distinct(vectors)
    counts = [min(count, distinct)] if count else range(2, min(6, distinct, len(vectors) - 1) + 1)
    options = [KMeans(n, n_init=10, random_state=0).fit_predict(vectors) for n in counts or [1]]
    if len(options) > 1:
        options.sort(key=lambda labels: -silhouette_score(vectors, labels))
    groups = [np.flatnonzero(options[0] == label) for label in np.unique(options[0])]
    return [_typical_first(vectors, members) for members in sorted(groups, key=len, reverse=True)]


def _count_distinct(vectors: Vectors, most: int = 10) -> int:
    count = 0
    while len(vectors) and count < most:
        vectors = vectors[np.linalg.norm(vectors - vectors[0], axis=1) > _ROUNDING]
        count += 1
    return count


def _typical_first(vectors: Vectors, members: NDArray[np.intp]) -> list[int]:
    return members[np.argsort(-vectors[members] @ vectors[members].mean(axis=0))].tolist()


def _clues(uses: list[Use], members: list[int]) -> str:
    """The nearby words that are most at home in this group."""
    near = [
        {word.lower() for word in words[max(0, place - _CLUE_REACH) : place + _CLUE_REACH + 1]}
        - {words[place].lower()}
        for _, words, place in uses
    ]
    everywhere = Counter(word for words in near for word in words)
    here = Counter(word for member in members for word in near[member] if word.isalnum())

    def weight(word: str) -> float:
        return here[word] * math.log(here[word] * len(uses) / len(members) / (everywhere[word] + 1))

    return ", ".join(word[:20] for word in sorted(sorted(here), key=weight, reverse=True)[:_CLUES])


def _flatten(vectors: Vectors) -> list[list[float]]:
    """The first two principal components."""
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    points = (left * sizes)[:, :2].astype(float)
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    reach = np.abs(points).max()
    return np.round(points / reach if reach > _ROUNDING else 0 * points, 3).tolist()


def _neighbours(vectors: Vectors) -> list[list[tuple[int, float]]]:
    found = []
    for own, vector in enumerate(vectors):
        cosines = vectors @ vector
        nearest = [n for n in np.argsort(-cosines)[: _NEIGHBOURS + 1].tolist() if n != own]
        found.append([(n, round(float(cosines[n]), 3)) for n in nearest[:_NEIGHBOURS]])
    return found
