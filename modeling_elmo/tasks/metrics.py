"""Standard metrics for tagging, classification and question answering, each from 0 to 1."""

import math
import re
import string
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

Labelled = Iterable[tuple[Any, str]]  # Each is a place, such as an example's number, and its class.

_Z = 1.96  # 95% of a normal distribution is within this many standard deviations.


def accuracy(predicted: Sequence[Any], expected: Sequence[Any]) -> float:
    return fmean(ours == theirs for ours, theirs in zip(predicted, expected, strict=True))


def f1(predicted: Iterable[Any], expected: Iterable[Any]) -> float:
    """Return the F1 score of the overlap between two multisets."""
    ours, theirs = Counter(predicted), Counter(expected)
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def set_scores(predicted: Iterable[Any], expected: Iterable[Any]) -> dict[str, float]:
    """Return the precision, recall and F1 of a set. One whose denominator is zero is 0."""
    ours, theirs = set(predicted), set(expected)
    right = len(ours & theirs)
    return {
        "precision": right / max(1, len(ours)),
        "recall": right / max(1, len(theirs)),
        "f1": f1(ours, theirs),
    }


def scores_by_class(predicted: Labelled, expected: Labelled) -> dict[str, dict[str, float]]:
    """Return `set_scores` and the expected count, `support`, of each class that occurs."""
    places: dict[str, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    for side, pairs in enumerate((predicted, expected)):
        for place, name in pairs:
            places[name][side].append(place)
    return {
        name: {**set_scores(ours, theirs), "support": len(set(theirs))}
        for name, (ours, theirs) in sorted(places.items())
    }


def sorted_labels(names: Collection[str]) -> list[str]:
    are_numbers = all(name.isdecimal() for name in names)  # Then the shorter one is the lower.
    return sorted(names, key=lambda name: (are_numbers and len(name), name))


def class_scores(
    predicted: Sequence[str], expected: Sequence[str], names: Sequence[str]
) -> dict[str, float]:
    """Return the second class's scores if there are two, or else the means of those that occur."""
    found = scores_by_class(enumerate(predicted), enumerate(expected))
    neither = set_scores((), ())
    scored = [found.get(sorted_labels(names)[1], neither)] if len(names) == 2 else found.values()
    return {key: fmean(scores[key] for scores in scored) for key in neither}


def class_report(
    predicted: Sequence[str], expected: Sequence[str], names: Sequence[str], majority: str | None
) -> dict[str, Any]:
    """Return all scores of single labels. `majority` is the commonest in training, if known."""
    baseline = {"majority_accuracy": expected.count(majority) / len(expected)} if majority else {}
    return {
        "accuracy": accuracy(predicted, expected),
        **class_scores(predicted, expected, names),
        **baseline,
        "per_class": scores_by_class(enumerate(predicted), enumerate(expected)),
    }


def wilson_interval(fraction: float, count: int) -> tuple[float, float]:
    """Return the 95% interval of a fraction of `count` cases. It has a width even at 0 and 1."""
    z2 = _Z**2
    spread = _Z * math.sqrt(count * fraction * (1 - fraction) + z2 / 4)
    low, high = ((count * fraction + z2 / 2 + x) / (count + z2) for x in (-spread, spread))
    return max(low, 0.0), min(high, 1.0)


def correlation_interval(pearson: float, count: int) -> tuple[float, float]:
    """Return the 95% interval of a correlation, by Fisher's transformation."""
    if count <= 3:
        return -1.0, 1.0
    centre, spread = math.atanh(pearson * (1 - 1e-9)), _Z / math.sqrt(count - 3)
    return math.tanh(centre - spread), math.tanh(centre + spread)


def regression_scores(predicted: Sequence[float], expected: Sequence[float]) -> dict[str, float]:
    ours, theirs = np.array(predicted), np.array(expected)
    mse = float(np.square(ours - theirs).mean())
    return {
        "mse": mse,
        "r2": 1 - mse / (float(theirs.var()) or 1.0),
        "pearson": float(np.corrcoef(ours, theirs)[0, 1]) if ours.std() * theirs.std() else 0.0,
    }


def answer_scores(predicted: str, accepted: Sequence[str]) -> tuple[float, float]:
    """Return SQuAD's exact match and word F1, against the closest accepted answer."""
    ours, options = _answer_words(predicted), [_answer_words(text) for text in accepted or [""]]
    is_exact = ours in options
    return float(is_exact), 1.0 if is_exact else max(f1(ours, words) for words in options)


def _answer_words(text: str) -> list[str]:
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()
