"""Computes each word's surprisal, its negative log probability, in both directions."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from ..data.batching import BATCH_WORDS, plan_batches, read_ahead
from ..model.language_model import ElmoForLanguageModeling
from ..model.tokenization import ElmoTokenizer
from ..model.words import UNK_ID
from ..ops.cross_entropy import score_targets


@dataclass(frozen=True)
class Surprisals:
    """The surprisals, in bits, of a sentence that is read from the model's initial state.

    Attributes:
        forward: Each word's surprisal, given the words before it.
        backward: Each word's surprisal, given the words after it.
        forward_total: The sum of `forward`, plus the surprisal of the sentence's end.
        backward_total: The sum of `backward`, plus the surprisal of the sentence's start.
        unknown: Whether each word is outside the vocabulary, and so was scored as `<UNK>`.
    """

    words: list[str]
    forward: list[float]
    backward: list[float]
    forward_total: float
    backward_total: float
    unknown: list[bool]


def surprisals(
    model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer, sentences: Iterable[list[str]]
) -> Iterator[Surprisals]:
    for group in read_ahead(sentences, BATCH_WORDS):
        results: dict[int, Surprisals] = {}
        for rows in plan_batches([len(words) + 2 for words in group]):
            scored = _score(model, tokenizer, [group[row] for row in rows])
            results.update(zip(rows, scored, strict=True))
        yield from map(results.pop, range(len(group)))


@torch.no_grad()
def _score(
    model: ElmoForLanguageModeling, tokenizer: ElmoTokenizer, sentences: list[list[str]]
) -> list[Surprisals]:
    batch = tokenizer(
        sentences, is_split_into_words=True, padding=True, padding_side="right", return_tensors="pt"
    ).to(model.device)
    ids, pairs = batch["input_ids"], batch["attention_mask"][:, 1:].bool()
    top = model.elmo(**batch, output_hidden_states=True).hidden_states[-1]
    forward, backward = top.chunk(2, dim=2)  # each [batch, positions, projection_size]
    # Each pair of neighbouring words gives one target in each direction.
    losses = [
        score_targets(model.forward_softmax, forward[:, :-1][pairs], ids[:, 1:][pairs])[0],
        score_targets(model.backward_softmax, backward[:, 1:][pairs], ids[:, :-1][pairs])[0],
    ]
    all_bits = torch.stack(losses).cpu().double() / math.log(2)  # [2, targets]
    results, counts = [], [len(words) + 1 for words in sentences]
    for words, bits, row in zip(sentences, all_bits.split(counts, dim=1), ids, strict=True):
        forward_total, backward_total = bits.sum(dim=1).tolist()
        per_word = bits[0, :-1].tolist(), bits[1, 1:].tolist()
        unknown = (row[1 : len(words) + 1] == UNK_ID).tolist()
        results.append(Surprisals(words, *per_word, forward_total, backward_total, unknown))
    return results
