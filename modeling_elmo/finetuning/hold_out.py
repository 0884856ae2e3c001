"""Splits a tenth off the training examples, for validation."""

import math
import random
from collections import Counter, defaultdict
from typing import Any

from ..data.tasks.examples import Example
from ..model.errors import InputError
from .classification import as_number


def hold_out(
    source: object, examples: list[Example], stratify: bool = True
) -> tuple[list[Example], list[Example]]:
    """Split off the same tenth for any seed. Examples with one text or context stay together."""
    keys = [repr(example.texts[-1]) for example in examples]
    groups = defaultdict(list)
    for key, example in zip(keys, examples, strict=True):
        groups[key].append(example)
    if len(groups) < 2:
        raise too_few_texts(source)
    count, draw = math.ceil(len(groups) / 10), random.Random(0)
    if stratify:
        ordered = _by_stratum(groups, draw)
        count = min(count, len(ordered))
        chosen = {ordered[(2 * n + 1) * len(ordered) // (2 * count)] for n in range(count)}
    else:
        chosen = set(draw.sample(list(groups), count))
    pairs = list(zip(keys, examples, strict=True))
    return [e for key, e in pairs if key not in chosen], [e for key, e in pairs if key in chosen]


def _by_stratum(groups: dict[str, list[Example]], draw: random.Random) -> list[str]:
    """Sort the groups by their rarest label, so that every tenth has each label in proportion."""
    labels = {key: {x for e in group for x in _labels(e)} for key, group in groups.items()}
    counts = Counter(label for found in labels.values() for label in found)
    rarest = {
        key: min(found, key=lambda label: (counts[label], label), default=(0, ""))
        for key, found in labels.items()
    }
    # A class's only example is needed for training. Scores, which are all different, are not.
    keys = [key for key in groups if counts[rarest[key]] != 1]
    keys = keys if 2 * len(keys) > len(groups) else list(groups)
    draw.shuffle(keys)
    return sorted(keys, key=rarest.__getitem__)


def _labels(example: Example) -> list[tuple[float, str]]:
    """Return each label as a key that sorts numbers by their value. Answers are not labels."""
    found: Any = example.label if isinstance(example.label, list) else [example.label]
    return [(as_number(x) or 0, x) for x in found if isinstance(x, str)]


def too_few_texts(source: object) -> InputError:
    return InputError(f"{source} has too few texts to hold some out. Give --validation_file.")
