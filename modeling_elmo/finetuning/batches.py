"""Batches a split's examples, and caches a frozen biLM's vectors to compute them only once."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import IO, Any

import torch
from torch import Tensor
from tqdm import tqdm

from ..data.batching import plan_batches
from ..model.task_model import ElmoTaskModel
from ..model.tokenization import ElmoTokenizer
from .task import Metrics, Split, Task, Words


def tokenize(tokenizer: ElmoTokenizer, examples: Sequence[Words]) -> dict[str, Tensor]:
    options: Any = {"padding": True, "padding_side": "right", "return_tensors": "pt"}
    texts: Any = map(list, zip(*examples, strict=True))
    return dict(tokenizer(*texts, is_split_into_words=True, **options))


class Batches:
    def __init__(self, split: Split, task: Task, tokenizer: ElmoTokenizer) -> None:
        self.split, self.lengths = split, split.lengths
        self._task, self._tokenizer = task, tokenizer
        self._file: IO[bytes] | None = None
        self._starts = [0, *accumulate(self.lengths)]  # each example's first position in the file
        self._shape = 0, 0  # (layers, width) of the cached vectors of one position

    def collate(self, rows: Sequence[dict[str, int]]) -> dict[str, Tensor]:
        """Build a training batch for `Trainer`. Each row holds the index of an example."""
        indices = [row["index"] for row in rows]
        targets = [self.split.targets[index] for index in indices]
        return self._inputs(indices) | self._task.labels(targets, self._words(indices))

    @torch.no_grad()
    def evaluate(self, model: ElmoTaskModel) -> Metrics:
        predictions: dict[int, Any] = {}
        for indices, inputs in self._by_length(model.device):
            predicted = self._task.predictions(model.eval()(**inputs), self._words(indices))
            predictions.update(zip(indices, predicted, strict=True))
        in_order = [predictions[n] for n in range(len(predictions))]
        return self._task.compute_metrics(in_order, self.split)

    @torch.no_grad()
    def cache_vectors(self, model: ElmoTaskModel) -> None:
        """Write the biLM's layers, which may not fit in memory, to a file that `close` removes."""
        self._shape = model.config.num_hidden_layers + 1, model.config.hidden_size
        file = tempfile.TemporaryFile()  # noqa: SIM115
        with tqdm(desc="Embedding", total=len(self.lengths), disable=None, leave=False) as bar:
            for indices, inputs in self._by_length(model.device):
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

    def _words(self, indices: Sequence[int]) -> list[Any]:
        return [self.split.words[index] for index in indices]

    def _inputs(self, indices: Sequence[int]) -> dict[str, Tensor]:
        inputs = tokenize(self._tokenizer, self._words(indices))
        if self._file is not None:
            inputs["layers"] = torch.zeros(*inputs["input_ids"].shape, *self._shape)
            for index, row in zip(indices, inputs["layers"].numpy(), strict=True):
                self._file.seek(self._starts[index] * row[0].nbytes)
                self._file.readinto(row[: self.lengths[index]].data)  # type: ignore[attr-defined]
        return inputs

    def _by_length(self, device: torch.device) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        for indices in plan_batches(self.lengths):
            yield indices, {name: x.to(device) for name, x in self._inputs(indices).items()}
