"""A fine-tuned Hub model, whose predictions on raw text are computed once and kept on disk."""

from bisect import bisect_right
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification

from ..data.tasks.unlabelled import UnlabelledTexts
from ..hub.other_models import load_config
from ..model.errors import InputError
from .cache_folder import CacheFolder
from .teacher import Teacher

_FORMAT_VERSION = 1  # Increase this if the same teacher and text would give other files.
PART_WORDS = 16_384


def load_task_config(name: str, task: str) -> Any:
    """Return the teacher's config, which has its labels, without fetching its weights."""
    config = load_config(name)
    kind = "ForTokenClassification" if task == "token" else "ForSequenceClassification"
    if not any(found.endswith(kind) for found in config.architectures or ()):
        raise InputError(
            f"{name} is not a fine-tuned model for --task {task}, whose class would end in {kind}. "
            "Choose one that is, or give a plain encoder as --word_vectors."
        )
    return config


class TaskTeacher(Teacher):
    def __init__(self, name: str, tags_words: bool) -> None:
        self.tags_words = tags_words
        auto = AutoModelForTokenClassification if tags_words else AutoModelForSequenceClassification
        super().__init__(name, auto)
        self.num_labels: int = self.model.config.num_labels

    def logits(self, examples: list[list[Any]]) -> Tensor:
        """Return [words, labels] for a tagger, or else [examples, labels].

        A tagger is trained on each word's first piece. A long text has the mean of its windows.
        """
        # A raw text is passed as one word, so that the teacher splits it in its own way.
        columns = [
            [[text] if isinstance(text, str) else text for text in texts]
            for texts in zip(*examples, strict=True)
        ]
        if self.tags_words:
            return torch.cat(self._read_words(columns[0], self._compute, self.num_labels, True))
        sums, counts = torch.zeros(len(examples), self.num_labels), torch.zeros(len(examples), 1)
        for example, word_ids, logits in self._read_windows(columns, self._compute):
            sums[example] += len(word_ids) * logits
            counts[example] += len(word_ids)
        return sums / counts.clamp(min=1)

    def _compute(self, **inputs: Tensor) -> Tensor:
        return self.model(**inputs).logits


class LogitCache:
    """Each part has the float32 logits of consecutive examples, a row for each word or example."""

    def __init__(self, teacher: TaskTeacher, texts: UnlabelledTexts, cache: Path | None) -> None:
        self._teacher, self.texts, self.name = teacher, texts, teacher.name
        self._width = teacher.num_labels
        words = np.concatenate([[0], np.cumsum(texts.word_counts)])
        self._first_rows = words if teacher.tags_words else np.arange(len(words))
        # These are each part's first example, and then the number of examples.
        self._bounds = [*np.unique(words[:-1] // PART_WORDS, True)[1].tolist(), len(texts)]
        key = [teacher.checksum, texts.digest, self._bounds, _FORMAT_VERSION]
        self.identity = teacher.checksum, texts.digest
        self._folder = CacheFolder(cache, key)
        self._folder.check_room(4 * self._width * int(self._first_rows[-1]))

    def fill(self, device: torch.device) -> None:
        """Compute what is missing, and free the teacher."""
        parts = range(len(self._bounds) - 1)
        self._teacher.to(device)
        self._folder.fill(parts, self._compute_part, self.name)
        del self._teacher

    def read(self, index: int) -> NDArray[np.float32]:
        """Return an example's logits: [words, labels] from a tagger, or else [1, labels]."""
        part = bisect_right(self._bounds, index) - 1
        first, start, stop = self._first_rows[[self._bounds[part], index, index + 1]]
        logits = np.empty((stop - start, self._width), np.float32)
        self._folder.read_into(logits, part, 4 * self._width * (start - first))
        return logits

    def _compute_part(self, part: int) -> bytes:
        examples = list(map(self.texts.texts, range(*self._bounds[part : part + 2])))
        return self._teacher.logits(examples).numpy().tobytes()
