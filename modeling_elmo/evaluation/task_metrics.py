"""Standard metrics for tagging, classification and question answering, each from 0 to 1."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

_ENTITY_TAG = re.compile(r"([BIESLU])-(.+)")


def accuracy(predicted: Sequence[Any], expected: Sequence[Any]) -> float:
    return fmean(ours == theirs for ours, theirs in zip(predicted, expected, strict=True))


def f1(predicted: Iterable[Any], expected: Iterable[Any]) -> float:
    """Return the F1 score of the overlap between two multisets."""
    ours, theirs = Counter(predicted), Counter(expected)
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def class_f1(predicted: Sequence[str], expected: Sequence[str], names: Sequence[str]) -> float:
    """Return the second class's F1 if there are two, or else the macro F1 of those that occur."""

    def places(labels: Sequence[str], name: str) -> list[int]:
        return [place for place, label in enumerate(labels) if label == name]

    scored = names[1:] if len(names) == 2 else sorted({*predicted, *expected})
    return fmean(f1(places(predicted, name), places(expected, name)) for name in scored)


def are_entity_tags(names: Sequence[str]) -> bool:
    return any(name.startswith(("B-", "I-")) for name in names)


def entities(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """Return each entity's start, end and type. As in conlleval, a stray I tag starts an entity."""
    found: list[tuple[int, int, str]] = []
    open_kind = None
    for place, tag in enumerate(tags):
        part, kind = match.groups() if (match := _ENTITY_TAG.fullmatch(tag)) else ("O", None)
        if kind is not None:
            start = found.pop()[0] if part in "IEL" and kind == open_kind else place
            found.append((start, place + 1, kind))
        open_kind = kind if part in "BI" else None
    return found


def entity_f1(predicted: Sequence[Sequence[str]], expected: Sequence[Sequence[str]]) -> float:
    ours, theirs = (
        [(row, entity) for row, tags in enumerate(sentences) for entity in entities(tags)]
        for sentences in (predicted, expected)
    )
    return f1(ours, theirs)


def answer_scores(predicted: str, accepted: Sequence[str]) -> tuple[float, float]:
    """Return SQuAD's exact match and word F1, against the closest accepted answer."""
    ours, options = _answer_words(predicted), [_answer_words(text) for text in accepted or [""]]
    is_exact = ours in options
    return float(is_exact), 1.0 if is_exact else max(f1(ours, words) for words in options)


def _answer_words(text: str) -> list[str]:
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()
