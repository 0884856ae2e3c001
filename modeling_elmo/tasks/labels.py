"""Checks the labels of examples, and numbers them."""

import math
from collections.abc import Iterable, Sequence
from unicodedata import normalize

from ..data.formats.records import LineError
from ..data.labelled.examples import Example, checked_label
from .metrics import sorted_labels


def check_case(labels: Iterable[tuple[str, int]]) -> None:
    """Reject (label, line) pairs whose labels differ only in case, width or a last full stop."""
    spellings: dict[str, str] = {}
    for name, line in labels:
        folded = normalize("NFKC", name).casefold().removesuffix(".")
        if (other := spellings.setdefault(folded, name)) != name:
            problem = f"the label {name[:60]!r} is {other[:60]!r} elsewhere. Spell them alike."
            raise LineError(line, problem)


class LabelEncoder:
    """Numbers the labels: first those of `ordered`, and then the others in sorted order."""

    def __init__(self, names: Sequence[str], ordered: Sequence[str] = ()) -> None:
        self.names = list(dict.fromkeys([*ordered, *sorted_labels(set(names))]))
        self._numbers = {name: number for number, name in enumerate(self.names)}
        # Files are read in composed Unicode, which a model's own labels may not be in.
        self._composed = {normalize("NFC", name): n for name, n in self._numbers.items()}

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def encode(self, name: str, line: int) -> int:
        if name not in self._numbers and name in self._composed:
            return self._composed[name]
        if name not in self._numbers:
            known = ", ".join(repr(known[:20]) for known in self.names[:8])
            raise LineError(
                line,
                f"the label {name[:60]!r} is not among the model's ({known}"
                f"{', ...' * (len(self.names) > 8)}). Fix it, or train on examples of it.",
            )
        return self._numbers[name]

    def checked(self, name: str, line: int) -> str:
        """Return the name as the model spells it, or raise if it has no such label."""
        return self.names[self.encode(name, line)]


def have_fractions(names: set[str]) -> bool:
    """Whether the labels are mostly numbers, and not all whole ones, which would be classes."""
    numbers = [number for number in map(as_number, names) if number is not None]
    return 2 * len(numbers) > len(names) and not all(number.is_integer() for number in numbers)


def only_label(example: Example) -> str:
    if isinstance(example.label, list):
        raise LineError(example.line, "this is a list of labels, where one is wanted. Fix it.")
    return checked_label(example.label, example.line)


def numeric_label(example: Example) -> float:
    if (value := as_number(label := only_label(example))) is None:
        raise LineError(example.line, f"the label {label[:60]!r} is not a number. Fix it.")
    return value


def all_labels(example: Example) -> list[str]:
    names = example.label.split(",") if isinstance(example.label, str) else example.label
    return [name.strip() for name in names if name.strip()]


def as_number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
