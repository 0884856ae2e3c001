"""What fine-tuning asks of a task, and the examples of one file made ready for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from ..data.formats.sentences import LineError, errors_with_filename
from ..data.tasks.examples import Example
from ..model.task_model import ElmoTaskModel
from ..model.words import split_words

Words = list[list[str]]  # of an example's one or two texts
Figures = dict[str, float]


class Task(Protocol):
    """Made from the training examples, whose labels it knows."""

    model_class: type[ElmoTaskModel]
    options: dict[str, Any]  # for the config
    main_figure: str  # the highest one marks the best epoch

    def target(self, example: Example, rule: str) -> Any:
        """What is to be learned. It raises `LineError` for a label that cannot be."""

    def labels(self, targets: Sequence[Any], words: Sequence[Words]) -> dict[str, Tensor]:
        """The model's arguments for a batch that is padded on the right."""

    def predictions(self, output: Any, words: Sequence[Words]) -> list[Any]: ...

    def figures(self, predictions: Sequence[Any], split: "Split") -> Figures: ...


@dataclass
class Split:
    path: Path
    examples: list[Example]
    rule: str
    words: list[Words]
    targets: list[Any]

    @classmethod
    def of(cls, path: Path, examples: list[Example], task: Task, rule: str) -> "Split":
        with errors_with_filename(path):
            targets = [task.target(example, rule) for example in examples]
        words = [
            [split_words(text, rule) if isinstance(text, str) else text for text in example.texts]
            for example in examples
        ]
        return cls(path, examples, rule, words, targets)

    @property
    def lengths(self) -> list[int]:
        """Each example's positions, with its markers."""
        return [sum(len(text) + 2 for text in texts) for texts in self.words]


def check_case(labels: Iterable[tuple[str, int]]) -> None:
    """Of labels with their lines. Two that differ only in case are most likely one."""
    spellings: dict[str, str] = {}
    for name, line in labels:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            problem = f"the label {name[:60]!r} is {other[:60]!r} elsewhere. Spell them alike."
            raise LineError(line, problem)


class Labels:
    """The training file's labels, numbered in order."""

    def __init__(self, names: Sequence[str]) -> None:
        # By length first, whole numbers come in their own order.
        are_numbers = all(name.isdecimal() for name in names)
        self.names = sorted(set(names), key=lambda name: (are_numbers and len(name), name))
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self.options = {"id2label": dict(enumerate(self.names)), "label2id": self._numbers}

    def number(self, name: str, line: int) -> int:
        if name not in self._numbers:
            known = ", ".join(repr(known[:20]) for known in self.names[:8])
            raise LineError(
                line,
                f"the label {name[:60]!r} is not among the training file's ({known}"
                f"{', ...' * (len(self.names) > 8)}). Mend it, or add examples of it there.",
            )
        return self._numbers[name]
