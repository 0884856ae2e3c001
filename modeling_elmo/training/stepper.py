"""One step of truncated backpropagation, on this process's rows of the global batch.

More processes and more accumulation both just add rows. So without dropout, any way of sharing the
same rows takes the same steps.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..core.bilm import State
from ..core.language_model import ElmoForLanguageModeling
from ..data.windows import Window
from ..evaluation.window_scorer import Score, score_window
from .arguments import PretrainingArguments
from .optimizer import Optimizer
from .regularisers import WeightAverage, dropping_weights
from .sampled_softmax import LogUniformSampler
from .team import Team


class Stepper:
    def __init__(
        self,
        model: ElmoForLanguageModeling,
        target_counts: NDArray[np.int64],
        arguments: PretrainingArguments,
        team: Team,
    ) -> None:
        self.model, self._arguments, self._team = model, arguments, team
        batches = arguments.gradient_accumulation_steps
        batches = batches or team.accelerator.gradient_accumulation_steps
        rows = arguments.per_device_train_batch_size * batches
        self.all_rows = rows * team.size
        self.own_rows = range(team.rank * rows, (team.rank + 1) * rows)

        config, self._sampler = model.config, None
        tables: list[nn.Parameter] = []
        if config.softmax == "sampled":
            counts = target_counts.sum(axis=0)
            self._sampler = LogUniformSampler(counts, config.num_negatives, team.device)
            tables += model.softmaxes.parameters()
            if (embedding := model.elmo.token_encoder.word_embedding) is not None:
                embedding.sparse = True
                tables += embedding.parameters()
        self.optimizer = Optimizer(model, tables, arguments, team)
        self.average = WeightAverage(model)
        # The LSTMs' state between windows: [rows, direction, layers, width].
        shape = rows, 2, config.num_hidden_layers
        widths = config.projection_size, config.cell_size
        self._carried = State(*(torch.zeros(*shape, w, device=team.device) for w in widths))

    def take(self, window: Window, step: int, learning_rate: float) -> Tensor | None:
        """Return the window's sums over all processes, or None if the step was skipped."""
        arguments, team = self._arguments, self._team
        num_targets = int(team.sum(window.mask.sum()))
        # All chance follows from the step's number, so a checkpoint needs no generator's state.
        shared = np.random.default_rng([arguments.seed, step, 2**32 - 1])
        shared_seed, *own_seeds = shared.integers(2**32, size=1 + team.size).tolist()
        scores = self._sampled_scores(np.random.default_rng(shared_seed))
        torch.manual_seed(shared_seed)
        sums = torch.zeros(2, 3, device=team.device)
        self.model.train()
        with dropping_weights(self.model, arguments.weight_dropout):
            torch.manual_seed(own_seeds[team.rank])
            for first in range(0, len(self.own_rows), arguments.per_device_train_batch_size):
                rows = slice(first, first + arguments.per_device_train_batch_size)
                if (batch := window.rows(rows.start, rows.stop)).mask.any():
                    batch_sums = self._score(batch.to(team.device), rows, scores)
                    self.optimizer.backward(batch_sums[:, 0].sum() / num_targets)
                    sums += batch_sums.detach()
        if self.optimizer.step(learning_rate):
            return team.sum(sums)
        self.reset_rows()  # they may not be finite either
        return None

    def reset_rows(self) -> None:
        for part in self._carried:
            part.zero_()

    def state(self) -> dict[str, Tensor]:
        """Every process must call this, with the average in use."""
        gathered = self._team.accelerator.gather(self._carried._asdict())
        parts = {
            "carried": gathered,
            "optimizer": self.optimizer.state(),
            "average": self.average.state(),
        }
        return {f"{part}/{k}": v for part, values in parts.items() for k, v in values.items()}

    def load_state(self, state: Mapping[str, Tensor], keeps_rows: bool) -> None:
        def part(name: str) -> dict[str, Tensor]:
            prefix = f"{name}/"
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        self.optimizer.load_state(part("optimizer"))
        self.average.load_state(part("average"))
        if keeps_rows:
            for name, own in self._carried._asdict().items():
                own.copy_(part("carried")[name][self.own_rows.start : self.own_rows.stop])

    def _sampled_scores(self, generator: np.random.Generator) -> list[Score] | None:
        if self._sampler is None:
            return None
        negatives = self._sampler.draw(generator)
        softmaxes = self.model.forward_softmax, self.model.backward_softmax
        return [partial(negatives.score, softmax.output) for softmax in softmaxes]

    def _score(self, batch: Window, rows: slice, scores: list[Score] | None) -> Tensor:
        hidden, cell = self._carried
        starts = tuple(State(hidden[rows, d].clone(), cell[rows, d].clone()) for d in range(2))
        with self._team.accelerator.autocast():
            sums, ends = score_window(
                self.model, batch, starts, scores, self._arguments.word_dropout
            )
        for direction, end in enumerate(ends):
            assert end is not None
            hidden[rows, direction], cell[rows, direction] = end
        return sums
