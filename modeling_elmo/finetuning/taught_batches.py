"""Training batches that mix a teacher's predictions on raw text with any labelled examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..distillation.task_teacher import LogitCache
from ..model.tokenization import ElmoTokenizer
from .batches import tokenize
from .classification import MULTI, SINGLE
from .task import Split, Task
from .teacher_labels import TeacherLabels

# Labelled examples are right, and from the task's own domain. So an epoch repeats them until they
# are this share of its words, but not so often that a few are learned by heart.
_LABELLED_SHARE, _MAX_REPEATS = 1 / 3, 4


class TaughtBatches:
    """An epoch has the raw examples numbered `taught`, and then the labelled ones."""

    def __init__(
        self,
        cache: LogitCache,
        taught: Sequence[int],
        labels: TeacherLabels,
        labelled: Split | None,
        task: Task,
        tokenizer: ElmoTokenizer,
    ) -> None:
        self._cache, self._taught, self._labels, self._labelled = cache, taught, labels, labelled
        self._task, self._tokenizer = task, tokenizer
        counts = np.asarray(cache.texts.word_counts)[np.asarray(taught)]
        self.lengths: list[int] = (counts + 2 * cache.texts.texts_each).tolist()
        if labelled is not None:
            wanted = sum(self.lengths) * _LABELLED_SHARE / (1 - _LABELLED_SHARE)
            repeats = min(max(round(wanted / sum(labelled.lengths)), 1), _MAX_REPEATS)
            self.lengths += labelled.lengths * repeats

    def collate(self, rows: Sequence[dict[str, int]]) -> dict[str, Tensor]:
        words, targets = zip(*(self._example(row["index"]) for row in rows), strict=True)
        return tokenize(self._tokenizer, words) | self._task.labels(targets, words)

    def _example(self, index: int) -> tuple[Any, Any]:
        if index >= len(self._taught):
            assert self._labelled is not None
            index = (index - len(self._taught)) % len(self._labelled.words)
            return self._labelled.words[index], self._labelled.targets[index]
        index = self._taught[index]
        words, logits = self._cache.texts.words(index), self._cache.read(index)
        if self._labels.problem_type in (SINGLE, MULTI):
            # A text's probabilities say far more than its one label. A tagger has a label for
            # every word, and its CRF needs one path.
            names = list(self._task.options["label2id"])
            return words, self._labels.probabilities(logits, names)[0].tolist()
        return words, self._task.target(self._labels.example(index, words, logits), "")
