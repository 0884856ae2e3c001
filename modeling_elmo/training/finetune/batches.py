"""Builds batches of labelled examples, and of raw text that a teacher has labelled."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, islice
from random import Random
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...console import progress_bar
from ...data.batching import count_positions, plan_batches, run_in_batches
from ...inference.tensors import encode_examples
from ...model.options import REGRESSION
from ...model.task_model import ElmoTaskModel
from ...model.tokenization import ElmoTokenizer
from ...tasks.base import Prediction, Task, Texts
from ...tasks.examples import Split
from ..teachers.labels import TeacherLabels
from ..teachers.task_teacher import LogitCache

Metrics = dict[str, float]

# Labelled examples are right, and from the task's own domain. So an epoch repeats them until they
# are this fraction of its words, but not so often that a few are learned by heart.
_LABELLED_FRACTION, _MAX_REPEATS = 1 / 3, 4


class Item(NamedTuple):
    """An example as one step reads it."""

    texts: Texts
    target: Any
    number: int = -1  # its place among the cached vectors, if there are any


class LabelledBatches:
    """Batches a split's examples. A frozen biLM's vectors can be cached, to compute them once."""

    def __init__(self, split: Split, tokenizer: ElmoTokenizer) -> None:
        self.split, self.task, self._tokenizer = split, split.task, tokenizer
        parts = [list(self.task.parts(texts)) for texts in split.texts]
        self._counts = list(map(len, parts))
        # Only an example that is scored can have several parts, so none needs a target of its own.
        self._items = [
            Item(texts, target)
            for own, target in zip(parts, split.targets, strict=True)
            for texts in own
        ]
        self.lengths = [count_positions(*item.texts) for item in self._items]
        self._file: IO[bytes] | None = None
        self._starts: list[int] = []  # each item's first position in the file
        self._shape = 0, 0  # (layers, width) of the cached vectors of one position

    def item(self, index: int, draw: Random | None = None) -> Item:
        """With `draw`, the task may give the example another form, unless it is cached."""
        found = self._augmented(index, draw) if draw and self._file is None else None
        return Item(*found or self._items[index][:2], index)

    def add_augmented(self, draw: Random) -> None:
        """Add other forms of some examples for good, so that their vectors can be cached too."""
        for index in range(len(self.split.examples)):
            if found := self._augmented(index, draw):
                self._items.append(Item(*found))
                self.lengths.append(count_positions(*found[0]))

    def _augmented(self, index: int, draw: Random) -> tuple[Texts, Any] | None:
        split, both = self.split, slice(index, index + 2)
        return self.task.augmented(split.examples[both], split.targets[both], split.rule, draw)

    def collate(self, items: Sequence[Item]) -> dict[str, Tensor]:
        """Build a training batch of these examples."""
        batch, targets, _ = zip(*items, strict=True)
        return self._inputs(items) | self.task.label_tensors(targets, batch)

    @torch.no_grad()
    def evaluate(self, model: ElmoTaskModel) -> Metrics:
        def predict(indices: list[int]) -> list[Prediction]:
            items = list(map(self.item, indices))
            output = model.eval()(**self._inputs(items, model.device))
            return self.task.decode(output, [item.texts for item in items])

        found = iter(run_in_batches(predict, self.lengths))
        return self.metrics([self.task.joined(islice(found, n)) for n in self._counts])

    def metrics(self, predictions: Sequence[Prediction]) -> Metrics:
        """Return the scores that training reports, and the ends of the confidence interval."""
        scores = self.split.score(predictions).scores
        ends = (name for name in scores if name.endswith(("_low", "_high")))
        return {name: scores[name] for name in (*self.task.metrics, *ends)}

    @torch.no_grad()
    def outputs(self, model: ElmoTaskModel, compute: Callable[..., Tensor]) -> Tensor:
        """Return [examples, ...] on the CPU, from a function of the model's inputs."""

        def run(indices: list[int]) -> Iterable[Tensor]:
            return compute(**self._inputs(list(map(self.item, indices)), model.device)).cpu()

        model.eval()
        return torch.stack(run_in_batches(run, self.lengths))

    def labels(self) -> Tensor:
        """Return a classifier's labels for all of the examples."""
        return self.task.label_tensors(self.split.targets, self.split.texts)["labels"]

    @torch.no_grad()
    def cache_vectors(self, model: ElmoTaskModel) -> None:
        """Write the biLM's layers, which may not fit in memory, to a file that `close` removes."""
        self._shape = model.config.num_hidden_layers + 1, model.config.hidden_size
        self._starts = [0, *accumulate(self.lengths)]
        file = tempfile.TemporaryFile()  # noqa: SIM115
        with progress_bar(None, "Embedding", len(self.lengths), leave=False) as bar:
            for indices in plan_batches(self.lengths):
                inputs = self._inputs(list(map(self.item, indices)), model.device)
                output = model.elmo(**inputs, output_hidden_states=True)
                layers = torch.stack(output.hidden_states, dim=2).float().cpu().numpy()
                for index, row in zip(indices, layers, strict=True):
                    file.seek(self._starts[index] * row[0].nbytes)
                    file.write(row[: self.lengths[index]].data)
                bar.update(len(indices))
        self._file = file

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _inputs(
        self, items: Sequence[Item], device: torch.device | str = "cpu"
    ) -> dict[str, Tensor]:
        inputs = _encode(self._tokenizer, [item.texts for item in items])
        if self._file is not None:
            inputs["layers"] = torch.zeros(*inputs["input_ids"].shape, *self._shape)
            for (*_, index), row in zip(items, inputs["layers"].numpy(), strict=True):
                self._file.seek(self._starts[index] * row[0].nbytes)
                self._file.readinto(row[: self.lengths[index]].data)  # type: ignore[attr-defined]
        return {name: tensor.to(device) for name, tensor in inputs.items()}


class DistillationBatches:
    """An epoch has the unlabelled examples numbered `raw`, and then the labelled ones."""

    def __init__(
        self,
        cache: LogitCache,
        raw: Sequence[int],
        labels: TeacherLabels,
        labelled: LabelledBatches | None,
        task: Task,
        tokenizer: ElmoTokenizer,
    ) -> None:
        self._cache, self._raw, self._labels, self._labelled = cache, raw, labels, labelled
        self.task, self._tokenizer = task, tokenizer
        counts = np.asarray(cache.texts.word_counts)[np.asarray(raw)]
        self.lengths: list[int] = (counts + 2 * cache.texts.texts_each).tolist()
        if labelled is not None:
            wanted = sum(self.lengths) * _LABELLED_FRACTION / (1 - _LABELLED_FRACTION)
            repeats = min(max(round(wanted / sum(labelled.lengths)), 1), _MAX_REPEATS)
            self.lengths += labelled.lengths * repeats

    def item(self, index: int, draw: Random | None = None) -> Item:
        if index >= len(self._raw):
            assert self._labelled is not None
            return self._labelled.item((index - len(self._raw)) % len(self._labelled.lengths), draw)
        index = self._raw[index]
        texts, logits = self._cache.texts.words(index), self._cache.read(index)
        # A text's probabilities say far more than its one label. A tagger has a label for every
        # word, and its CRF needs one path.
        if not (self.task.layout.labels_words or self.task.problem_type == REGRESSION):
            return Item(texts, self._labels.probabilities(logits, self.task.labels.names)[0])
        example = self._labels.example(index, [text.words for text in texts], logits)
        target, rule = self.task.target(example, texts), self._tokenizer.splitting_rule
        return Item(
            *(draw and self.task.augmented([example], [target], rule, draw)) or (texts, target)
        )

    def collate(self, items: Sequence[Item]) -> dict[str, Tensor]:
        batch, targets, _ = zip(*items, strict=True)
        return _encode(self._tokenizer, batch) | self.task.label_tensors(targets, batch)


def _encode(tokenizer: ElmoTokenizer, batch: Sequence[Texts]) -> dict[str, Tensor]:
    return encode_examples(tokenizer, [[text.words for text in texts] for texts in batch])
