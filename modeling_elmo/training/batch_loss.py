"""The model's part of a training step: what is compiled, and what several processes share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..model.bilm import State, read_packed
from ..model.language_model import ElmoForLanguageModeling
from ..model.lstm import read_directions
from .sampled_softmax import sampled_score
from .step_plan import Batch


class BatchLoss(nn.Module):
    def __init__(self, model: ElmoForLanguageModeling, word_dropout: float) -> None:
        """`word_dropout` is the share of distinct words whose vector is zero, wherever they are."""
        super().__init__()
        self.model, self.word_dropout = model, word_dropout
        self.vocab_size = model.config.vocab_size
        self.read_directions: Callable[..., Any] = read_directions

    def forward(
        self, batch: Batch, state: State, table_rows: list[list[Tensor]]
    ) -> tuple[Tensor, State]:
        """Return the sums that `MetricSums` adds, and the next state.

        Args:
            state: [2, rows, layers, width].
            table_rows: For each sparse table, the rows that the batch reads of each weight in it.
        """
        elmo, softmaxes = self.model.elmo, self.model.softmaxes
        word_vectors = table_rows[-1][0] if len(table_rows) > len(softmaxes) else None
        vectors = elmo.token_encoder(batch.input_ids, batch.char_ids, word_vectors)
        if self.word_dropout:
            kept = torch.dropout(vectors.new_ones(len(vectors), 1), self.word_dropout, True)
            vectors = vectors * kept

        stacks = elmo.bilm.forward_stack, elmo.bilm.backward_stack
        drop = partial(stacks[0].drop, texts=batch.texts, num_texts=batch.batch_sizes[0])
        more = drop, batch.resets.bool(), self.read_directions
        layers, ends = read_packed(stacks, vectors, batch.rows, state, batch.batch_sizes, *more)

        scores = []
        tops = layers[-1].flatten(0, 1).chunk(len(softmaxes))  # a shared softmax takes both at once
        for n, (top, targets) in enumerate(zip(tops, batch.targets, strict=True)):
            softmax: Any = softmaxes[n]
            if targets.candidates is not None:
                weights, biases = table_rows[n]
                found = sampled_score(
                    top, weights, biases[:, 0], targets.candidates, self.vocab_size
                )
            elif targets.members:
                found = softmax.score(top, targets.ids, targets.members)
            else:
                found = softmax.score(top, targets.ids)
            scores.append(torch.stack([*found, torch.ones_like(found[0])], dim=1))
        by_word = torch.cat(scores).view(2, -1, 3)  # the loss, whether it was a hit, and 1
        sums = torch.where(batch.is_real[:, None].bool(), by_word, 0).sum(dim=1)
        return sums, State(*(torch.stack(parts, 2).detach() for parts in zip(*ends, strict=True)))
